"""Executing a notebook with papermill, with its printed output on the terminal."""

import json
import os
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
from cbmlib.kit.notebooks import damaged, notebook_parameters
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text

_SECONDS_TO_STOP = 1.5
# At its usual threshold, the garbage collector takes a quarter of the time that the imports need.
_KERNEL = """
import gc, warnings
gc.set_threshold(100_000)
warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\\n"
from ipykernel.kernelapp import IPKernelApp
class Kernel(IPKernelApp):
    def load_config_file(self, *arguments, **keywords):
        pass  # A host's settings, such as Colab's, need the host's packages.
Kernel.launch_instance()
"""


class NotebookCrashed(UserError):
    """It ended on something other than a message for the user."""


class MakeIsGone(KeyboardInterrupt):
    """make was killed, so nobody waits for any output."""


def execute_notebook(
    source: Path, executed: Path, parameters: dict[str, Any], clock_started: float | None = None
) -> None:
    """Run `source` and save it as `executed`, also when it fails."""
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
        write_text(executed, copy.read_text("utf-8"))
    if errors:
        raise _for_the_user(errors[0], source, executed)


def _for_the_user(error: Exception, source: Path, executed: Path) -> UserError:
    if not isinstance(error, papermill.PapermillExecutionError):
        return NotebookCrashed(
            f"the kernel of {source.name} ended early ({error}); the same command resumes it"
        )
    if error.ename in ["UserError", *(kind.__name__ for kind in UserError.__subclasses__())]:
        return UserError(error.evalue)
    return NotebookCrashed(f"{error.ename}: {error.evalue} (the traceback is in {executed})")


def _with_parameters(source: Path, options: dict[str, Any]) -> Any:
    """Inject the options here: papermill's own reading of the cell stumbles over any = in a value."""
    parameters = notebook_parameters(source, options)
    return parameterize_notebook(_read(source), parameters, kernel_name="python3", language="python")


def _read(source: Path) -> Any:
    try:
        notebook = nbformat.reads(source.read_bytes(), as_version=4)
    except Exception as error:  # nbformat has no one class for its errors.
        raise damaged(source, error) from None
    notebook.metadata.setdefault("papermill", {})
    for cell in notebook.cells:
        cell.metadata.setdefault("tags", [])
    return notebook


def _use_this_interpreter(folder: Path, clock_started: float | None) -> None:
    """Put a kernel of our own in front of any `python3` that the user has registered."""
    command = [sys.executable, "-P", "-c", _KERNEL, "--log-level=ERROR", "-f", "{connection_file}"]
    environment = {
        "CBM_HEADLESS": "1",
        "CBM_TERMINAL": str(shutil.get_terminal_size().columns) if sys.stdout.isatty() else "",
        CLOCK_STARTED: str(clock_started or ""),
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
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
