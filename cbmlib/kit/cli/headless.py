"""Executing a notebook with papermill, with its printed output on the terminal."""

import json
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
import papermill
import psutil
from papermill.parameterize import parameterize_notebook

from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text

_SECONDS_TO_STOP = 1.5
# At its usual threshold, the garbage collector takes a quarter of the time that the imports need.
_KERNEL = """
import gc, warnings
gc.set_threshold(100_000)
warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\\n"
import ipykernel.kernelapp as app
app.launch_new_instance()
"""


class NotebookCrashed(UserError):
    """It ended on something other than a message for the user."""


class MakeIsGone(KeyboardInterrupt):
    """make was killed, so nobody waits for any output."""


def execute_notebook(source: Path, executed: Path, parameters: dict[str, Any]) -> None:
    """Run `source` and save it as `executed`, also when it fails."""
    errors: list[Exception] = []
    ended = threading.Event()
    with tempfile.TemporaryDirectory(prefix="cbm") as folder:
        # A copy, because papermill reads braces in a path as a template.
        copy = Path(folder) / "notebook.ipynb"
        nbformat.write(_with_parameters(source, parameters), copy)
        _use_this_interpreter(Path(folder))

        def work() -> None:
            try:
                streams = {"stdout_file": sys.stdout, "stderr_file": sys.stderr}
                papermill.execute_notebook(
                    copy,
                    copy,
                    kernel_name="python3",
                    progress_bar=False,
                    request_save_on_cell_execute=False,
                    shutdown_kernel="immediate",
                    **streams,
                )
            except Exception as error:
                errors.append(error)
            finally:
                ended.set()

        # Off the main thread, where papermill's own signal handlers would wait for the cell.
        threading.Thread(target=work, daemon=True).start()
        try:
            while not ended.wait(0.2):
                if _make_is_gone():
                    raise MakeIsGone
        except KeyboardInterrupt:
            _stop_kernel(ended)
            raise
        write_text(executed, copy.read_text("utf-8"))
    for error in errors:
        if not isinstance(error, papermill.PapermillExecutionError):
            raise NotebookCrashed(
                f"the kernel of {source.name} ended early ({error}); the same command resumes it"
            )
        if error.ename in ("UserError", *(kind.__name__ for kind in UserError.__subclasses__())):
            raise UserError(error.evalue)
        raise NotebookCrashed(f"{error.ename}: {error.evalue} (the traceback is in {executed})")


def _with_parameters(source: Path, parameters: dict[str, Any]) -> Any:
    """Inject `parameters` here: papermill's own reading of the cell stumbles over any = in a value."""
    try:
        notebook = nbformat.read(source, as_version=4)
    except (ValueError, nbformat.ValidationError) as error:
        raise UserError(
            f"{source} is not a whole notebook ({error}); remove it, and run `cbm copy`"
        ) from None
    notebook.metadata.setdefault("papermill", {})
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in notebook.cells:
        cell.metadata.setdefault("tags", [])
    tagged = [cell for cell in code if "parameters" in cell.metadata.tags]
    if len(tagged) != 1:
        raise UserError(
            f"{source} has {len(tagged) or 'no'} cells tagged 'parameters', so it would ignore the flags; "
            "give that tag to the one cell that sets `profile`, or remove the file and run `cbm copy`"
        )
    later = "\n".join(cell.source for cell in code[code.index(tagged[0]) + 1 :])
    for name, value in parameters.items():
        if value and "globals()" not in later and not re.search(rf"\b{name}\b", later):
            print(f"note: {source.name} does not use {name}", flush=True)
    return parameterize_notebook(notebook, parameters, kernel_name="python3", language="python")


def _use_this_interpreter(folder: Path) -> None:
    """Put a kernel of our own in front of any `python3` that the user has registered."""
    command = [sys.executable, "-P", "-c", _KERNEL, "--log-level=ERROR", "-f", "{connection_file}"]
    environment = {"CBM_HEADLESS": "1", "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
    environment["CBM_TERMINAL"] = str(shutil.get_terminal_size().columns) if sys.stdout.isatty() else ""
    spec = {"argv": command, "display_name": "Python 3", "language": "python", "env": environment}
    write_text(folder / "kernels" / "python3" / "kernel.json", json.dumps(spec))
    os.environ["JUPYTER_PATH"] = str(folder)


def _make_is_gone() -> bool:
    # make cannot pass on a kill -9, so the Makefile tells us who it is.
    return os.environ.get("CBM_MAKE_PID", str(os.getppid())) != str(os.getppid())


def _stop_kernel(ended: threading.Event) -> None:
    """Interrupt the kernel, so that it cancels its cluster jobs, and then end whatever is left."""
    descendants = psutil.Process().children(recursive=True)
    for kernel in psutil.Process().children():
        with suppress(psutil.Error):
            kernel.send_signal(signal.SIGINT)
    ended.wait(_SECONDS_TO_STOP)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
