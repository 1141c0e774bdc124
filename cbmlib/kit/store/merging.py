"""Sharing finished runs: a zip of one's own records, and adding other people's to a results folder."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from cbmlib.kit.store.folder import KEY, Store, parse_record, read_record
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import atomic_write

MAX_RECORD_BYTES, MAX_TOTAL_BYTES, MAX_RECORDS = 32_000_000, 1_000_000_000, 100_000
_PROFILE = re.compile(r"\w[\w .+-]{0,99}")  # It becomes a folder's name.


class _File(NamedTuple):
    name: PurePath  # only ever shown: where a record goes follows from its checked content
    size: int
    open: Callable[[], IO[Any]]


def zip_records(results: Path, profile: str) -> Path:
    """Write the profile's finished records into RESULTS/PROFILE_records.zip, and return that path."""
    path = results / f"{profile}_records.zip"
    with atomic_write(path) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for key, record in Store(results / profile / "runs").finished().items():
            archive.writestr(f"{profile}/runs/{key}.json", record.model_dump_json() + "\n")
    return path


def merge(paths: Sequence[Path], results: Path) -> list[str]:
    """Add the finished records of results folders, or zips of them. Return what happened, in lines."""
    with ExitStack() as stack:
        # All are listed first, so that a wrong path stops the command before it adds anything.
        sources = [(path, _files_named_by_key(path, stack)) for path in paths]
        return [line for path, files in sources for line in _merge_one(path, files, results)]


def _files_named_by_key(path: Path, stack: ExitStack) -> list[_File]:
    if path.is_dir():
        found = filter(Path.is_file, sorted(path.resolve().rglob("*.json")))
        files = [_File(file, file.stat().st_size, partial(file.open, "rb")) for file in found]
    else:
        try:
            archive = stack.enter_context(ZipFile(path))
        except (OSError, BadZipFile):
            raise UserError(f"{path} is neither a folder nor a whole zip; check the path") from None
        # zipfile cannot bound what the other methods unpack to.
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in archive.infolist()):
            raise UserError(f"{path} is compressed in an unusual way; unpack it, and merge the folder")
        files = [
            _File(
                PurePath(member.filename.replace("\\", "/")), member.file_size, partial(archive.open, member)
            )
            for member in archive.infolist()
        ]
    files = [file for file in files if file.name.suffix == ".json" and KEY.fullmatch(file.name.stem)]
    if len(files) > MAX_RECORDS or sum(file.size for file in files) > MAX_TOTAL_BYTES:
        limit = f"{MAX_RECORDS:,} records or {MAX_TOTAL_BYTES:,} bytes"
        raise UserError(f"{path} is past the limit of {limit}; merge it in parts")
    return files


def _merge_one(path: Path, files: list[_File], results: Path) -> list[str]:
    homes = {_home(file) for file in files if file.name.parent.name == "runs"}
    outcomes, refusals = Counter[str](), []
    for file in files:
        try:
            outcomes[_add(file, homes, results)] += 1
        except UserError as error:
            outcomes["left out"] += 1
            refusals.append(f"  left out: {error}")
    summary = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    return [f"{path}: {summary or 'no records; give a results folder, or a zip of one'}", *refusals]


def _home(file: _File) -> PurePath:
    """Return RESULTS, of RESULTS/PROFILE/runs/KEY.json."""
    return file.name.parent.parent.parent


def _add(file: _File, homes: set[PurePath], results: Path) -> str:
    """Return what became of `file`, or raise UserError with the reason to leave it out."""
    if file.name.parent.name == "robustness":
        return "left out as robustness scores (copy that folder by hand)"
    content, name = _content(file), file.name.name
    record = parse_record(content, file.name)
    if not record.is_finished:
        return "left out as unfinished"
    if not homes.isdisjoint(_home(file).parents):  # Someone has kept these runs apart.
        return f"left out in {_home(file)}, a results folder of its own"
    if not (record.metrics and record.history and _PROFILE.fullmatch(record.profile)):
        raise UserError(f"the record {name} lacks its scores, its history or a profile's name")
    target = results / record.profile / "runs" / name
    if not target.exists():
        with atomic_write(target) as copy:
            copy.write(content)
        return f"added to {target.parent}"
    if read_record(target) != record:
        raise UserError(f"{record.run.title} has another record here, which stays: {target}")
    return "already here"


def _content(file: _File) -> bytes:
    if file.size > MAX_RECORD_BYTES:
        raise UserError(f"the record {file.name.name} is larger than the limit of {MAX_RECORD_BYTES:,} bytes")
    try:
        with file.open() as stream:
            return bytes(stream.read(file.size))
    except (OSError, EOFError, BadZipFile, RuntimeError, zlib.error):  # RuntimeError: it has a password.
        raise UserError(f"the record {file.name.name} cannot be read; get it again") from None
