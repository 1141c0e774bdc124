"""The run store: a folder with one JSON record a run."""

import re
import shutil
import uuid
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from pydantic_core import from_json

from cbmlib.kit.store.record import FORMAT, PausedRecord, Record, Run
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import locked, write_text

KEY = re.compile(r"[0-9a-f]{20}")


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
        if path.exists() and self._record_at(path) is None:
            (self.work / "set_aside").mkdir(parents=True, exist_ok=True)
            path.rename(self.work / "set_aside" / f"{key}.{uuid.uuid4().hex[:8]}.json")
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
        with locked(self.work / f"{run.key}.lock", wait=False) as ours:
            if ours:
                for pattern in ("{}.*.partial", "paused/{}.*.partial", "work/{}/*.partial"):
                    for leftover in self.folder.glob(pattern.format(run.key)):
                        leftover.unlink()
            yield ours

    def running(self) -> set[str]:
        """Return the keys of the runs that some process has claimed."""
        held = set()
        for path in self.work.glob("*.lock"):
            # Another user's lock cannot be tested.
            with suppress(PermissionError), locked(path, wait=False) as free:
                if not free:
                    held.add(path.stem)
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


class LaterFormat(UserError):
    """Unlike a damaged record, this one must not be trained again and replaced."""


def read_record(path: Path) -> Record | None:
    """Return the record at `path`, or None with a warning if it is damaged or contradicts itself."""
    try:
        return parse_record(path.read_bytes(), path)
    except LaterFormat:
        raise
    except UserError as error:
        warnings.warn(f"{error}; its run counts as missing", stacklevel=2)
        return None


def parse_record(content: bytes, path: PurePath) -> Record:
    """Return the record in `content`, or raise UserError with the reason not to believe it."""
    try:
        values = from_json(content)
        is_later = values["format"] > FORMAT
        if not is_later:
            record = (PausedRecord if "status" in values else Record).model_validate(values)
            is_misnamed = KEY.fullmatch(path.stem) and path.stem != record.run.key
            fault = (
                f"its settings are those of run {record.run.key}" if is_misnamed else record.contradiction()
            )
    except (ValueError, KeyError, TypeError, ZeroDivisionError, zlib.error):
        raise UserError(f"the record {path.name} is damaged") from None
    if is_later:
        raise LaterFormat(f"{path} has format {values['format']}, from a later cbmlib; upgrade to read it")
    if fault:
        raise UserError(f"the record {path.name} is not believed: {fault}")
    return record.with_classes(record.classes)
