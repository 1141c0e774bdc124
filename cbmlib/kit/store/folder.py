"""The run store: a folder with one JSON record a run. Folders merge by copying."""

import re
import shutil
import uuid
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic_core import from_json

from cbmlib.kit.store.record import FORMAT, PausedRecord, Record, Run
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.work = folder / "work"
        self._read: dict[Path, tuple[tuple[int, int], Record | None]] = {}

    def records(self) -> dict[str, Record]:
        """Return every finished or failed run's record by key. A finished record outranks a failure."""
        found = self._by_key([*sorted(self.work.glob("*.failed.json")), *sorted(self.folder.glob("*.json"))])
        return {key: record for key, record in found.items() if not isinstance(record, PausedRecord)}

    def finished(self) -> dict[str, Record]:
        return {key: record for key, record in self.records().items() if record.is_finished}

    def paused(self) -> dict[str, PausedRecord]:
        found = self._by_key(sorted(self.folder.glob("paused/*.json")))
        return {key: record for key, record in found.items() if isinstance(record, PausedRecord)}

    def everything(self) -> list[Record]:
        return [*self.paused().values(), *self.records().values()]

    def is_finished(self, run: Run) -> bool:
        record = self._record_at(self.folder / f"{run.key}.json")
        return record is not None and record.is_finished

    def paused_record(self, run: Run) -> Record | None:
        return self._record_at(self._pause(run.key))

    def save(self, record: Record) -> None:
        key, text = record.run.key, record.model_dump_json() + "\n"
        if record.error is not None:
            write_text(self._failure(key), text)
            return
        path = self.folder / f"{key}.json" if record.is_finished else self._pause(key)
        earlier = self._record_at(path)
        if earlier is None and path.exists():
            (self.work / "set_aside").mkdir(parents=True, exist_ok=True)
            path.rename(self.work / "set_aside" / f"{key}.{uuid.uuid4().hex[:8]}.json")
        # A paused record that came without its checkpoint stays until the new try has caught up.
        if record.is_finished or earlier is None or len(record.history) >= len(earlier.history):
            write_text(path, text, durable=record.is_finished)
        if record.is_finished:
            self.tidy(record.run)

    def checkpoint(self, run: Run) -> Path:
        return self.work / run.key / "checkpoint.pt"

    def checkpoints(self) -> dict[str, Path]:
        return {path.parent.name: path for path in self.work.glob("*/checkpoint.pt")}

    def tidy(self, run: Run) -> None:
        """Remove what a finished run no longer needs."""
        shutil.rmtree(self.checkpoint(run).parent, ignore_errors=True)
        self._pause(run.key).unlink(missing_ok=True)
        self.forget_failure(run)

    def tidy_finished(self) -> None:
        """Catch up on runs whose process was killed between writing the record and tidying."""
        begun = self.checkpoints().keys() | self.paused().keys()
        for key, record in self.finished().items():
            if key in begun:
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
                for pattern in ("{}.*.partial", "paused/{}.*.partial", "work/{}/*.partial"):
                    for leftover in self.folder.glob(pattern.format(run.key)):
                        leftover.unlink()
            yield lock.is_locked
        finally:
            lock.release()

    def running(self) -> set[str]:
        """Return the keys of the runs that some process has claimed."""
        held = set()
        for path in self.work.glob("*.lock"):
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                held.add(path.stem)
            except PermissionError:  # Another user's lock cannot be tested.
                pass
        return held

    def _failure(self, key: str) -> Path:
        return self.work / f"{key}.failed.json"

    def _pause(self, key: str) -> Path:
        return self.folder / "paused" / f"{key}.json"

    def _by_key(self, paths: Iterable[Path]) -> dict[str, Record]:
        records = (self._record_at(path) for path in paths if not path.name.startswith("."))
        return {record.run.key: record for record in records if record}

    def _record_at(self, path: Path) -> Record | None:
        try:
            status = path.stat()
            version = (status.st_mtime_ns, status.st_size)
            if path not in self._read or self._read[path][0] != version:
                self._read[path] = version, read_record(path)
        except FileNotFoundError:  # Another process has just retried or finished this run.
            return None
        return self._read[path][1]


def read_record(path: Path) -> Record | None:
    """Return the record at `path`, or None with a warning if it is damaged or contradicts itself."""
    try:
        values = from_json(path.read_bytes())
        is_later = values["format"] > FORMAT
        if not is_later:
            kind = PausedRecord if "status" in values else Record
            record = kind.model_validate(values)
            fault = _misnamed(path, record) or record.contradiction()
    except (ValueError, KeyError, TypeError, ZeroDivisionError, zlib.error):
        warnings.warn(f"the record {path.name} is damaged; its run counts as missing", stacklevel=2)
        return None
    if is_later:
        raise UserError(f"{path} has format {values['format']}, from a later cbmlib; upgrade to read it")
    if fault:
        warnings.warn(
            f"the record {path.name} is not believed: {fault}; its run counts as missing", stacklevel=2
        )
        return None
    return record.with_classes(record.classes)


def _misnamed(path: Path, record: Record) -> str | None:
    is_a_key = re.fullmatch(r"[0-9a-f]{20}", path.stem)
    if is_a_key and path.stem != record.run.key:
        return f"its settings are those of run {record.run.key}"
    return None
