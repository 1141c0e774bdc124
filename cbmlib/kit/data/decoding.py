"""Decoding a listing's samples on all cores into one flat file, and noting what tells them apart."""

import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed
from PIL import Image

from cbmlib.kit.data.copies import SKETCH_SIDE
from cbmlib.kit.data.images import to_square
from cbmlib.kit.data.inspection import Inspection, digest_of_array
from cbmlib.kit.data.scale import Levels, black_and_white, common_levels
from cbmlib.kit.data.source import Item, Listing
from cbmlib.kit.support.bars import progress_bar
from cbmlib.kit.support.errors import UserError

_TRIAL_JOBS = 16
_WORTH_A_THREAD_SECONDS = 0.001
_MOST_THREADS = 16  # Each holds a whole picture or scan in memory.


@dataclass(eq=False)
class Sample:
    """One item, and what reading it has shown."""

    item: Item
    row: int  # its place in the listing and in the file
    split: str
    subject: str
    inspection: Inspection = field(default_factory=Inspection)
    size: tuple[int, int] = (0, 0)  # of a picture
    is_plain: bool = False  # It has a few flat tones, as a mask has.
    digest: str = ""  # of the pixels that are stored
    content: str = ""  # of the pixels at their own size
    lot: str = ""  # of the pixels at a fixed size. Splits are drawn by it, so no setting changes them.
    original: str = ""  # the `content` that it shares with its copies
    group: str = ""  # the samples of one group stay in one split
    fault: str = ""  # why it cannot be read
    left_out_as: str = ""  # reads on from a number, as "training copies of test pictures" does

    @property
    def label(self) -> object:
        """Its class; for detection, the classes of its boxes."""
        return self.item.label, *sorted({box.label for box in self.inspection.boxes})


def kept(samples: Sequence[Sample], *splits: str) -> list[Sample]:
    """Return the samples that are in use, of `splits` if any are named."""
    return [s for s in samples if not s.fault and not s.left_out_as and (not splits or s.split in splits)]


def grouped(samples: Sequence[Sample], key: Callable[[Sample], object]) -> list[list[Sample]]:
    groups: dict[object, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(key(sample), []).append(sample)
    return list(groups.values())


class Decoder:
    def __init__(self, path: Path, listing: Listing, name: str, lenient: bool) -> None:
        """Write every item to `path`. One that cannot be read gets its fault, and leaves a gap."""
        self.path, self.listing, self.name, self.lenient = path, listing, name, lenient
        self.shape: tuple[int, ...] = ()  # of one sample
        self.dtype, self._sample_bytes = "", 0
        self.samples = [Sample(item, row, item.split, item.subject) for row, item in enumerate(listing.items)]
        with tempfile.TemporaryFile(dir=path.parent) as file:  # They may not all fit in memory.
            shape = (len(self.samples) + 1, SKETCH_SIDE, SKETCH_SIDE, 3)
            self.sketches = np.memmap(file, np.uint8, "w+", shape=shape)
        path.touch()
        self._write(self.samples, {}, f"Decoding {Path(name).name}")

    def scale_by(self, samples: Sequence[Sample]) -> Levels:
        """Return the scale of `samples`, and write those pictures of over 8 bits again that it changes."""
        levels, changed = common_levels(sample.inspection.span for sample in samples), []
        for sample in kept(self.samples):
            span, used = sample.inspection.span, sample.inspection.levels
            if span and black_and_white(span, used) != black_and_white(span, levels):
                changed.append(sample)
        self._write(changed, levels, f"Decoding {Path(self.name).name} at its own scale")
        return levels

    def keep_only(self, samples: Sequence[Sample]) -> None:
        """Move `samples` up over the gaps between them."""
        with self.path.open("r+b") as file:
            for place, sample in enumerate(samples):
                if place != sample.row:
                    file.seek(sample.row * self._sample_bytes)
                    pixels = file.read(self._sample_bytes)
                    file.seek(place * self._sample_bytes)
                    file.write(pixels)
            file.truncate(len(samples) * self._sample_bytes)

    def _write(self, samples: Sequence[Sample], levels: Levels, label: str) -> None:
        loaded = map_in_order(lambda s: self._read(s, levels), samples, label, self.listing.in_one_file)
        with self.path.open("r+b") as file:
            for sample, pixels in zip(samples, loaded, strict=True):
                if pixels is not None and self.listing.form:
                    if not self.shape:
                        self._take_form_of(pixels)
                    file.seek(sample.row * pixels.nbytes)
                    file.write(np.ascontiguousarray(pixels).data)

    def _read(self, sample: Sample, levels: Levels) -> np.ndarray | None:
        sample.inspection = Inspection(levels, lenient=self.lenient)
        try:
            loaded = sample.item.load(sample.inspection)
        except UserError:  # A fault of the whole set.
            raise
        except (ValueError, OSError) as error:
            sample.fault = getattr(error, "strerror", None) or str(error)
            return None
        if isinstance(loaded, np.ndarray):
            sample.content = sample.lot = sample.inspection.voxels
            sample.digest = digest_of_array(loaded)
            return loaded
        side = self.listing.form
        self.sketches[sample.row] = sketch = to_square(loaded, SKETCH_SIDE)
        pixels = to_square(loaded, side) if isinstance(side, int) and side != SKETCH_SIDE else sketch
        sample.size, sample.content = loaded.size, digest_of_array(np.asarray(loaded))
        sample.lot = sample.content if max(loaded.size) < SKETCH_SIDE else digest_of_array(sketch)
        sample.digest = digest_of_array(pixels) if side else sample.content
        sample.is_plain = not self.lenient and _is_plain(loaded)
        return pixels

    def _take_form_of(self, pixels: np.ndarray) -> None:
        self.shape, self.dtype, self._sample_bytes = pixels.shape, pixels.dtype.str, pixels.nbytes
        needed, room = len(self.samples) * pixels.nbytes, shutil.disk_usage(self.path).free
        if needed > room:
            raise UserError(
                f"{self.name}: decoded it takes {needed / 1e9:,.1f} GB, and the cache's disk has "
                f"{room / 1e9:,.1f} GB free; lower side or volume_shape, or set CBM_CACHE to a larger disk"
            )


def _is_plain(picture: Image.Image) -> bool:
    """Say whether it has a few colours only, or is black and white but for the noise of JPEG."""
    some = picture.resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.NEAREST)
    greys = some.convert("L").histogram()
    return bool(some.getcolors(8)) or (sum(greys[24:-24]) < 0.03 * sum(greys) and any(greys[-24:]))


def map_in_order(work: Callable[..., Any], jobs: Sequence[Any], label: str, serial: bool) -> Iterator[Any]:
    """Yield `work(job)` for each job.

    Threads do the work, since the decoders let go of the interpreter. Unlike processes, they need not
    import torch again, and cannot outlive a command that is killed.
    """
    # The readers silence Pillow's warnings, and threads would restore each other's filters wrongly.
    with progress_bar(len(jobs), label, "files") as bar, warnings.catch_warnings(action="ignore"):
        quickest = float("inf")
        for job in jobs[:_TRIAL_JOBS]:
            started = time.thread_time()
            result = work(job)
            quickest = min(quickest, time.thread_time() - started)
            bar.update()
            yield result

        rest = jobs[_TRIAL_JOBS:]
        if serial or quickest < _WORTH_A_THREAD_SECONDS:  # Over tiny files, threads only take turns.
            results = map(work, rest)
        else:
            threads = Parallel(min(cpu_count(), _MOST_THREADS), backend="threading", return_as="generator")
            results = threads(delayed(work)(job) for job in rest)
        for result in results:
            bar.update()
            yield result
