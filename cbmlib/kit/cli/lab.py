"""Starting JupyterLab at the mask explorer, with no call to the network."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.support.project import SHIPPED, project_folder

NOTEBOOK = "notebooks/explore_masks.ipynb"
_WIDGET = "application/vnd.jupyter.widget-view+json"


def main(argv: Sequence[str] = ()) -> None:
    """Serve the working folder until interrupted. `argv` holds further flags for JupyterLab."""
    require_extra("lab")
    root = project_folder()
    notebook = root / NOTEBOOK
    if not notebook.is_file():
        try:
            notebook.parent.mkdir(exist_ok=True)
            shutil.copyfile(SHIPPED / NOTEBOOK, notebook)
        except OSError as error:
            raise UserError(
                f"{notebook}: {error.strerror}; start in a folder that you can write to"
            ) from None
        print(f"Copied the explorer to {notebook}", flush=True)
    # Or a kernel that the user has registered could shadow this environment's.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    # The explorer keeps the picture on show here, for `save_stills`. The folder goes when the server ends.
    stills = TemporaryDirectory(prefix="cbm-stills-")
    os.environ["CBM_STILLS"] = stills.name
    from jupyterlab.labapp import LabApp

    LabApp.launch_instance(
        [
            f"--ServerApp.root_dir={root}",
            f"--LabApp.default_url=/doc/tree/{NOTEBOOK}",  # The simple interface leaves it the whole width.
            f"--LabApp.app_settings_dir={Path(__file__).with_name('lab_settings')}",
            "--ContentsManager.pre_save_hook=cbmlib.kit.cli.lab.save_stills",
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
            "--allow-root",
            *argv,
        ]
    )


def save_stills(model: dict[str, Any], **_: object) -> None:
    """Save a widget that has a picture as that picture. Under a new kernel, the widget would be an error."""
    if model.get("type") != "notebook":
        return
    for cell in model["content"]["cells"]:
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                name = str(output["data"].pop(_WIDGET, {}).get("model_id"))
                with suppress(OSError, ValueError):  # Then the opening picture stays.
                    output["data"] |= json.loads(Path(os.environ["CBM_STILLS"], Path(name).name).read_text())


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except UserError as refusal:
        sys.exit(f"error: {refusal}")
