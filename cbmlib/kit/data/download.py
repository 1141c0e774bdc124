"""Fetching and unpacking an archive, so that half of either is never taken for the whole."""

import http.client
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from cbmlib.kit.data.source import MissingInput
from cbmlib.kit.support.files import atomic_write, file_digest

_ATTEMPTS = 2
_TIMEOUT_SECONDS = 60


class Archive(NamedTuple):
    url: str
    md5: str
    megabytes: float = 0  # to download, in millions of bytes

    def path_in(self, folder: Path) -> Path:
        return folder / self.url.partition("?")[0].rsplit("/", 1)[1]


def fetch(archive: Archive, folder: Path) -> Path:
    """Return the archive in `folder`, downloading it if it is missing or incomplete."""
    path = archive.path_in(folder)
    if path.is_file() and file_digest(path, "md5") == archive.md5:
        return path
    print(
        f"{path.name} is incomplete; fetching it again" if path.exists() else f"Downloading {archive.url}",
        flush=True,
    )
    for _ in range(_ATTEMPTS):
        try:
            with (
                urllib.request.urlopen(archive.url, timeout=_TIMEOUT_SECONDS) as response,
                atomic_write(path) as file,
            ):
                shutil.copyfileobj(response, file)
                file.flush()
                if file_digest(Path(file.name), "md5") != archive.md5:
                    raise OSError("the file arrived incomplete or changed")
            return path
        except (OSError, http.client.HTTPException) as error:
            reason = error
    raise MissingInput(f"could not download {archive.url} ({reason}); fetch it by hand and put it at {path}")


def install(archives: tuple[Archive, ...], target: Path) -> None:
    """Create `target`, the top folder of `archives`, which are kept beside it."""
    folder = target.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{target.name}.lock"):
            if target.exists():
                return
            for leftover in folder.glob(f".{target.name}.unpacking*"):
                shutil.rmtree(leftover)
            for archive in archives:
                for leftover in folder.glob(f"{archive.path_in(folder).name}.*.partial"):
                    leftover.unlink()
            paths = [fetch(archive, folder) for archive in archives]
            with tempfile.TemporaryDirectory(prefix=f".{target.name}.unpacking", dir=folder) as staging:
                for path in paths:
                    _unpack(path, Path(staging))
                (Path(staging) / target.name).rename(target)
    except OSError as error:
        urls = " and ".join(archive.url for archive in archives)
        raise MissingInput(f"could not create {target} ({error}); unpack {urls} there, or set DATA") from None


def _unpack(path: Path, folder: Path) -> None:
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as bundle:
            bundle.extractall(folder)
    else:
        with tarfile.open(path) as tape:
            tape.extractall(folder, filter="data")
