"""Naming the extra that a missing optional library belongs to. Standard library only."""

import shlex
import sys
from importlib.util import find_spec

from cbmlib.kit.support.errors import UserError

_MODULES = {
    "kit": "numpy pydantic yaml PIL chardet huggingface_hub ipykernel jinja2 joblib lazy_loader "
    "markdown_it matplotlib pandas papermill psutil safetensors scipy sklearn statsmodels tabulate timm "
    "torchvision tqdm transformers",
    "volumes": "monai nibabel",
    "detection": "ultralytics",
    "lab": "jupyterlab ipywidgets anywidget",
    "tensorboard": "tensorboard",
    "slurm": "submitit",
}
# make never activates its environment, so a bare `pip` may be another Python's.
PIP_INSTALL = f"{shlex.quote(sys.executable)} -m pip install"


def require_extra(extra: str) -> None:
    missing = [module for module in _MODULES[extra].split() if find_spec(module) is None]
    if missing:
        raise UserError(
            f"this needs the extra cbmlib[{extra}] ({missing[0]} is missing); install it from where you "
            f"got cbmlib, for example {PIP_INSTALL} '.[{extra}]' in a clone"
        )
