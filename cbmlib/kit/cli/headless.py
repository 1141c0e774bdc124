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

import papermill
import psutil

from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text

_SECONDS_TO_STOP = 1.5
# At its usual threshold, the garbage collector takes a quarter of the time that the imports need.
_KERNEL = "import gc; gc.set_threshold(100_000); import ipykernel.kernelapp as app; app.launch_new_instance()"


def execute_notebook(source: Path, executed: Path, parameters: dict[str, Any]) -> None:
    """Run `source` and save it as `executed`, also when it fails."""
    errors: list[Exception] = []
    ended = threading.Event()
    with tempfile.TemporaryDirectory(prefix="cbm") as folder:
        # A copy, because papermill reads braces in a path as a template.
        copy = Path(shutil.copyfile(source, Path(folder) / "notebook.ipynb"))
        _use_this_interpreter(Path(folder))

        def work() -> None:
            try:
                streams = {"stdout_file": sys.stdout, "stderr_file": sys.stderr}
                papermill.execute_notebook(
                    copy,
                    copy,
                    parameters,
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
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            _stop_kernel(ended)
            raise
        write_text(executed, copy.read_text("utf-8"))
    for error in errors:
        if not isinstance(error, papermill.PapermillExecutionError):
            raise UserError(f"the kernel of {source.name} ended early ({error}); the same command resumes it")
        if error.ename == "UserError":
            raise UserError(error.evalue)
        raise UserError(f"{error.ename}: {error.evalue} (the traceback is in {executed})")


def _use_this_interpreter(folder: Path) -> None:
    """Put a kernel of our own in front of any `python3` that the user has registered."""
    command = [sys.executable, "-P", "-c", _KERNEL, "--log-level=ERROR", "-f", "{connection_file}"]
    environment = {"CBM_HEADLESS": "1", "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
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
