"""Fetching and unpacking an archive, so that half of either is never taken for the whole."""

import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, cast

from cbmlib.kit.data.source import MissingInput
from cbmlib.kit.support.bars import ProgressBar, progress_bar, say
from cbmlib.kit.support.files import file_digest, locked


class Archive(NamedTuple):
    url: str
    md5: str
    megabytes: float = 0  # to download, in millions of bytes

    def path_in(self, folder: Path) -> Path:
        return folder / self.url.partition("?")[0].rsplit("/", 1)[1]


def fetch(archive: Archive, folder: Path) -> Path:
    """Return the archive in `folder`, downloading it if it is missing or incomplete."""
    from huggingface_hub.errors import HTTPError  # type: ignore[attr-defined]

    path = archive.path_in(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / f".{path.name}.lock"):
            if not _is_whole(archive, path):
                again = f"{path.name} is incomplete; fetching it again"
                say(again if path.exists() else f"Downloading {archive.url}")
                _download(archive, path.with_name(f"{path.name}.partial")).replace(path)
    except (OSError, HTTPError) as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise MissingInput(
            f"could not download {archive.url} ({reason}); run the command again to go on, "
            f"or fetch it by hand and put it at {path}"
        ) from None
    return path


def _is_whole(archive: Archive, path: Path) -> bool:
    return path.is_file() and file_digest(path, "md5") == archive.md5


def _download(archive: Archive, partial: Path) -> Path:
    """Go on from what `partial` holds, and start afresh once if that proves to be something else."""
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.file_download import http_get

    def bar(total: int | None, initial: int, **_: object) -> ProgressBar:
        return progress_bar(total, f"Downloading {partial.stem}", "B", initial)

    for _ in range(2):
        try:
            with partial.open("ab") as file:
                # These are the only headers: no token of the Hub's goes to another host.
                headers = {"Accept-Encoding": "identity"}
                http_get(
                    archive.url, file, resume_size=file.tell(), headers=headers, tqdm_class=cast(Any, bar)
                )
        except HfHubHTTPError as error:
            if error.response.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
        finally:
            if partial.exists() and not partial.stat().st_size:
                partial.unlink()
        if _is_whole(archive, partial):
            return partial
        partial.unlink(missing_ok=True)
    raise OSError("the file arrived incomplete or changed")


def install(archives: tuple[Archive, ...], target: Path) -> None:
    """Create `target`, the top folder of `archives`, which are kept beside it."""
    folder = target.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / f".{target.name}.lock"):
            if target.exists():
                return
            for leftover in folder.glob(f".{target.name}.unpacking*"):
                shutil.rmtree(leftover)
            paths = [fetch(archive, folder) for archive in archives]
            with tempfile.TemporaryDirectory(prefix=f".{target.name}.unpacking", dir=folder) as staging:
                for path in paths:
                    _unpack(path, Path(staging))
                (Path(staging) / target.name).rename(target)
    except OSError as error:
        urls = " and ".join(archive.url for archive in archives)
        raise MissingInput(f"could not create {target} ({error}); unpack {urls} there, or set DATA") from None


def _unpack(path: Path, folder: Path) -> None:
    with path.open("rb") as file, progress_bar(path.stat().st_size, f"Unpacking {path.name}", "B") as bar:

        def counted(members: Iterable[Any]) -> Iterator[Any]:
            counted_bytes = 0
            for member in members:
                yield member
                bar.update(file.tell() - counted_bytes)
                counted_bytes = file.tell()

        if path.suffix == ".zip":
            with zipfile.ZipFile(file) as bundle:
                bundle.extractall(folder, counted(bundle.infolist()))
        else:
            with tarfile.open(fileobj=file) as tape:
                tape.extractall(folder, counted(tape), filter="data")
