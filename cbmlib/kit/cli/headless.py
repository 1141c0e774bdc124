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

from cbmlib.kit.experiments.request import CLOCK_STARTED
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text
from cbmlib.kit.support.project import SHIPPED, earlier_notebook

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


def execute_notebook(
    source: Path, executed: Path, parameters: dict[str, Any], clock_started: float | None = None
) -> None:
    """Run `source` and save it as `executed`, also when it fails after accepting its parameters."""
    errors: list[Exception] = []
    ended = threading.Event()
    notebook = _with_parameters(source, parameters)
    with tempfile.TemporaryDirectory(prefix="cbm") as folder:
        # A copy, because papermill reads braces in a path as a template.
        copy = Path(folder) / "notebook.ipynb"
        nbformat.write(notebook, copy)
        _use_this_interpreter(Path(folder), clock_started)

        def work() -> None:
            try:
                papermill.execute_notebook(
                    copy,
                    copy,
                    kernel_name="python3",
                    progress_bar=False,
                    request_save_on_cell_execute=False,
                    shutdown_kernel="immediate",
                    stdout_file=sys.stdout,
                    stderr_file=sys.stderr,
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
        if not errors or not _refuses_its_parameters(errors[0], notebook):
            write_text(executed, copy.read_text("utf-8"))
    if errors:
        raise _for_the_user(errors[0], source, executed)


def _for_the_user(error: Exception, source: Path, executed: Path) -> UserError:
    if not isinstance(error, papermill.PapermillExecutionError):
        return NotebookCrashed(
            f"the kernel of {source.name} ended early ({error}); the same command resumes it"
        )
    if _is_a_message(error):
        return UserError(error.evalue)
    return NotebookCrashed(f"{error.ename}: {error.evalue} (the traceback is in {executed})")


def _is_a_message(error: Exception) -> bool:
    names = ["UserError", *(kind.__name__ for kind in UserError.__subclasses__())]
    return isinstance(error, papermill.PapermillExecutionError) and error.ename in names


def _refuses_its_parameters(error: Any, notebook: Any) -> bool:
    """The cell below the parameters checks them. A mistyped flag must not cost the last executed notebook."""
    return (
        _is_a_message(error) and "injected-parameters" in notebook.cells[error.cell_index - 1].metadata.tags
    )


def _with_parameters(source: Path, parameters: dict[str, Any]) -> Any:
    """Inject `parameters` here: papermill's own reading of the cell stumbles over any = in a value."""
    notebook = _read(source)
    declared = _declared(notebook, source)
    shipped = SHIPPED / "notebooks" / source.name
    if shipped.is_file() and shipped != source:
        needed = _declared(_read(shipped), shipped) & parameters.keys()
        if not needed <= declared:
            raise earlier_notebook(source)
    if unused := [name for name, value in parameters.items() if value and name not in declared]:
        print(f"note: {source.name} does not use {', '.join(unused)}", flush=True)
    injected = {name: value for name, value in parameters.items() if name in declared}
    return parameterize_notebook(notebook, injected, kernel_name="python3", language="python")


def _read(source: Path) -> Any:
    try:
        notebook = nbformat.read(source, as_version=4)
    except (ValueError, nbformat.ValidationError) as error:
        raise UserError(
            f"{source} is not a whole notebook ({error}); remove it, and run `cbm copy`"
        ) from None
    notebook.metadata.setdefault("papermill", {})
    for cell in notebook.cells:
        cell.metadata.setdefault("tags", [])
    return notebook


def _declared(notebook: Any, source: Path) -> set[str]:
    """Return the names that the notebook's parameters cell sets."""
    tagged = [cell for cell in notebook.cells if "parameters" in cell.metadata.tags]
    if len(tagged) != 1:
        raise UserError(
            f"{source} has {len(tagged) or 'no'} cells tagged 'parameters', so it would ignore the flags; "
            "give that tag to the one cell that sets `profile`, or remove the file and run `cbm copy`"
        )
    return set(re.findall(r"^(\w+)\s*[:=]", tagged[0].source, re.MULTILINE))


def _use_this_interpreter(folder: Path, clock_started: float | None) -> None:
    """Put a kernel of our own in front of any `python3` that the user has registered."""
    command = [sys.executable, "-P", "-c", _KERNEL, "--log-level=ERROR", "-f", "{connection_file}"]
    environment = {
        "CBM_HEADLESS": "1",
        "CBM_TERMINAL": str(shutil.get_terminal_size().columns) if sys.stdout.isatty() else "",
        CLOCK_STARTED: str(clock_started or ""),
        "PYDEVD_DISABLE_FILE_VALIDATION": "1",
    }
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
