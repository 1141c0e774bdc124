"""Files that lie among the samples and cannot be read as samples."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

MOST_DROPPED = 0.2  # the share of a folder's samples that may be passed over without asking

_NOTE_SUFFIXES = ".txt .md .json .xml .csv .tsv .xlsx .yaml .yml .ini .db .cache .log .html .py .ipynb"
_NOTE_NAMES = ("readme", "license", "licence")


def strays(files: Iterable[Path], samples: Iterable[Path]) -> list[Path]:
    """Return the files that may be samples in another format, such as HEIC or DICOM.

    Notes are not, nor is a file with a sample's name, such as the RAW beside a JPEG.
    """
    sample_names = {sample.with_suffix("") for sample in samples}
    return [
        file
        for file in files
        if file.with_suffix("") not in sample_names
        and file.suffix.lower() not in _NOTE_SUFFIXES.split()
        and file.stem.lower() not in _NOTE_NAMES
    ]


def too_many_strays(folder: str, files: list[Path], images: list[Path]) -> list[str]:
    """Return a problem if much of a folder is in formats that cannot be read."""
    unread = strays(files, images) if files else []
    total = len(unread) + len(images)
    if len(unread) <= MOST_DROPPED * total:
        return []
    return [
        f"{folder}: {len(unread):,} of its {total:,} files cannot be read ({_by_format(unread)}), "
        f"such as {unread[0].name}; convert them to JPEG or PNG"
    ]


def ignored_note(paths: list[Path], root: Path, reason: str) -> list[str]:
    """Return a warning that counts `paths` by their format, if there are any."""
    if not paths:
        return []
    example = paths[0].relative_to(root) if paths[0].is_relative_to(root) else paths[0]
    return [f"{len(paths):,} files {reason} and are ignored ({_by_format(paths)}), such as {example}"]


def _by_format(paths: list[Path]) -> str:
    formats = Counter(path.suffix.lower() or "without suffix" for path in paths).most_common(5)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in formats)
