"""The run store: a folder with one JSON record a run. Folders merge by copying."""

import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cbmlib.kit.store.record import FORMAT, Record, Run
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.work = folder / "work"
        self._read: dict[tuple[Path, int, int], Record | None] = {}

    def records(self) -> dict[str, Record]:
        """Return every run's record by key. A finished record outranks a failure."""
        found: dict[str, Record] = {}
        for path in [*sorted(self.work.glob("*.failed.json")), *sorted(self.folder.glob("*.json"))]:
            # Keyed by content and not by file name, so that migrated records are still found.
            if not path.name.startswith(".") and (record := self._record_at(path)):
                found[record.run.key] = record
        return found

    def finished(self) -> dict[str, Record]:
        return {key: record for key, record in self.records().items() if record.error is None}

    def save(self, record: Record) -> None:
        key = record.run.key
        if record.error is not None:
            write_text(self._failure(key), record.model_dump_json())
        else:
            write_text(self.folder / f"{key}.json", record.model_dump_json() + "\n")
            self.tidy(record.run)

    def checkpoint(self, run: Run) -> Path:
        return self.work / run.key / "checkpoint.pt"

    def tidy(self, run: Run) -> None:
        """Remove what a finished run no longer needs."""
        shutil.rmtree(self.checkpoint(run).parent, ignore_errors=True)
        self.forget_failure(run)

    def tidy_finished(self) -> None:
        """Catch up on runs whose process was killed between writing the record and tidying."""
        for record in self.finished().values():
            if self.checkpoint(record.run).parent.exists():
                self.tidy(record.run)

    def forget_failure(self, run: Run) -> None:
        with suppress(OSError):
            self._failure(run.key).unlink()

    @contextmanager
    def claim(self, run: Run) -> Iterator[bool]:
        """Yield whether `run` is ours to train. The system frees a dead process's lock."""
        self.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work / f"{run.key}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
        try:
            if lock.is_locked:
                for leftover in [
                    *self.folder.glob(f"{run.key}.*.partial"),
                    *self.work.glob(f"{run.key}/*.partial"),
                ]:
                    leftover.unlink()
            yield lock.is_locked
        finally:
            lock.release()

    def _failure(self, key: str) -> Path:
        return self.work / f"{key}.failed.json"

    def _record_at(self, path: Path) -> Record | None:
        try:
            status = path.stat()
            version = (path, status.st_mtime_ns, status.st_size)
            if version not in self._read:
                self._read[version] = read_record(path)
        except FileNotFoundError:  # Another process has just retried this failed run.
            return None
        return self._read[version]


def read_record(path: Path) -> Record | None:
    """Return the record at `path`, or None with a warning if it is damaged."""
    try:
        values = json.loads(path.read_bytes())
        if values["format"] <= FORMAT:
            return Record.model_validate(values)
    except (ValueError, KeyError, TypeError):
        warnings.warn(f"the record {path.name} is damaged; its run counts as missing", stacklevel=2)
        return None
    raise UserError(f"{path} has format {values['format']}, from a later cbmlib; upgrade to read it")
