"""A worker process: jobs arrive on standard input and events leave on standard output, as JSON."""

import gc
import json
import os
import queue
import signal
import sys
import threading
import warnings


def main() -> None:
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What libraries print goes to the log.
    lines: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_read_until_orphaned, args=(lines,), daemon=True).start()

    gc.set_threshold(100_000)  # Fewer collections make the imports that follow faster.
    from cbmlib.kit.executors.job import Job, execute
    from cbmlib.kit.store.folder import Store

    def send(**event: object) -> None:
        print(json.dumps(event), file=events)

    def forward(
        message: Warning | str, category: type[Warning], filename: str, *_: object, **__: object
    ) -> None:
        print(f"{filename}: {message}", file=sys.stderr)
        # Libraries' warnings stay in the log.
        if filename.startswith(os.path.dirname(os.path.dirname(__file__))):
            send(warning=str(message))

    warnings.showwarning = forward
    store = None
    while True:
        job = Job.model_validate_json(lines.get())
        store = store or Store(job.store)
        status, error = execute(job, store, lambda epoch: send(epoch=epoch))
        send(status=status, error=error)


def _read_until_orphaned(lines: "queue.Queue[bytes]") -> None:
    # Unbuffered: a child forked while this thread held sys.stdin's lock would hang.
    with open(os.dup(0), "rb", buffering=0) as pipe:
        for line in pipe:
            lines.put(line)
    # The pipe closes however the parent ends, kill -9 included. Our own children go with us.
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


if __name__ == "__main__":
    main()
