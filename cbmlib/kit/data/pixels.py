"""The flat file that holds a set's decoded samples, one after another."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cbmlib.kit.data.copies import thumbnail
from cbmlib.kit.data.inspection import Inspection
from cbmlib.kit.data.parallel import map_in_order
from cbmlib.kit.data.scale import Levels, black_and_white
from cbmlib.kit.data.soundness import Examined
from cbmlib.kit.data.source import Item, Listing
from cbmlib.kit.support.errors import UserError


@dataclass(kw_only=True, eq=False)
class Sample(Examined):
    item: Item
    row: int  # its place in the file
    group: str = ""  # the samples of one group stay in one split


class PixelFile:
    def __init__(self, path: Path, listing: Listing, name: str, as_distributed: bool) -> None:
        self.path = path
        self.listing = listing
        self.name = name
        self.as_distributed = as_distributed
        self.shape: tuple[int, ...] = ()  # of one sample
        self.dtype = ""
        self._sample_bytes = 0

    def decode_all(self) -> list[Sample]:
        """Write every item of the listing. One that cannot be read gets its fault, and leaves a gap."""
        samples = [
            Sample(name=item.name, split=item.split, item=item, row=row)
            for row, item in enumerate(self.listing.items)
        ]
        self.path.touch()
        self._write(samples, {}, f"Decoding {Path(self.name).name}")
        return samples

    def rescale(self, samples: Sequence[Sample], levels: Levels) -> None:
        """Write those pictures of over 8 bits again that `levels` gives another scale."""
        changed = []
        for sample in samples:
            span, used = sample.inspection.span, sample.inspection.levels
            if span and black_and_white(span, used) != black_and_white(span, levels):
                changed.append(sample)
        if changed:
            self._write(changed, levels, f"Decoding {Path(self.name).name} at its own scale")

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
        def load(sample: Sample) -> np.ndarray | None:
            item = sample.item
            sample.inspection = Inspection(levels, lenient=self.as_distributed)
            try:
                return np.ascontiguousarray(item.load(sample.inspection) if item.inspects else item.load())
            except UserError:  # A fault of the whole set.
                raise
            except (ValueError, OSError) as error:
                sample.fault = getattr(error, "strerror", None) or str(error)
                return None

        loaded = map_in_order(load, samples, label, self.listing.in_one_file)
        with self.path.open("r+b") as file:
            for sample, pixels in zip(samples, loaded, strict=True):
                if pixels is None:
                    continue
                if not self.shape:
                    self._take_form_of(pixels)
                file.seek(sample.row * pixels.nbytes)
                file.write(pixels.data)
                sample.digest = hashlib.sha256(pixels.data).hexdigest()[:16]
                if not self.as_distributed and not self.listing.volume_form:
                    sample.thumbnail = thumbnail(Image.fromarray(pixels))

    def _take_form_of(self, pixels: np.ndarray) -> None:
        self.shape, self.dtype, self._sample_bytes = pixels.shape, pixels.dtype.str, pixels.nbytes
        needed, room = len(self.listing.items) * pixels.nbytes, shutil.disk_usage(self.path).free
        if needed > room:
            raise UserError(
                f"{self.name}: decoded it takes {needed / 1e9:,.1f} GB, and the cache's disk has "
                f"{room / 1e9:,.1f} GB free; lower side or volume_shape, or set CBM_CACHE to a larger disk"
            )
