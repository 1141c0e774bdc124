"""Naming the extra that a missing optional library belongs to. Standard library only."""

from importlib.util import find_spec

from cbmlib.kit.support.errors import UserError

_MODULES = {
    "kit": (
        "numpy",
        "pydantic",
        "yaml",
        "PIL",
        "psutil",
        "papermill",
        "ipykernel",
        "pandas",
        "matplotlib",
        "sklearn",
        "chardet",
        "tqdm",
        "joblib",
        "lazy_loader",
        "statsmodels",
        "tabulate",
    ),
    "volumes": ("monai", "nibabel"),
    "detection": ("ultralytics",),
    "lab": ("jupyterlab", "ipywidgets", "anywidget"),
    "tensorboard": ("tensorboard",),
    "slurm": ("submitit",),
}


def require_extra(extra: str) -> None:
    missing = [module for module in _MODULES[extra] if find_spec(module) is None]
    if missing:
        raise UserError(
            f"this needs the extra cbmlib[{extra}] ({missing[0]} is missing); install it from where you "
            f"got cbmlib, for example pip install '.[{extra}]' in a clone"
        )
