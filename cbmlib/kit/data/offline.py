"""Data that needs no download: scikit-learn's digits, generated volumes, sample photographs."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cbmlib.kit.data.images import from_array
from cbmlib.kit.data.inspection import Inspection, VolumeForm
from cbmlib.kit.data.source import Item, Listing, Source
from cbmlib.kit.data.volumes import standardise

SYNTHETIC_VOLUMES = 240


def digits() -> Source:
    """1,797 handwritten digits of 8x8 pixels (Alpaydin and Kaynak, 1998)."""

    def read() -> Listing:
        from sklearn.datasets import load_digits

        bunch = load_digits()
        pixels = np.rint(bunch.images * (255 / 16)).astype(np.uint8)
        names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
        items = [
            Item(f"digit {row}", int(label), "", partial(from_array, pixels[row]))
            for row, label in enumerate(bunch.target)
        ]
        return Listing([str(digit) for digit in range(10)], items, names, form=8)

    return Source("digits", 1, read)


def synthetic_volumes(shape: tuple[int, int, int]) -> Source:
    """Noisy ellipsoids whose central cavity tends to be larger in the second class."""
    items = [
        Item(f"synthetic {index}", index % 2, "", partial(_ellipsoid, index, shape))
        for index in range(SYNTHETIC_VOLUMES)
    ]
    listing = Listing(["small cavity", "large cavity"], items, form=VolumeForm(shape))
    return Source(f"synthetic_volumes {shape}", 1, lambda: listing)


def sample_photographs() -> dict[str, Path]:
    """Return the photographs that matplotlib and scikit-learn ship; see docs/library.md for credit."""
    shipped = {
        "Grace Hopper": ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
        "Flower": ("sklearn", "datasets/images/flower.jpg"),
        "Temple": ("sklearn", "datasets/images/china.jpg"),
    }
    photographs = {}
    for name, (package, file) in shipped.items():
        spec = find_spec(package)
        if spec and spec.origin:
            photographs[name] = Path(spec.origin).parent / file
    return photographs


def _ellipsoid(index: int, shape: tuple[int, int, int], inspection: Inspection) -> np.ndarray:
    random = np.random.default_rng(index)
    points = np.stack(np.meshgrid(*[np.linspace(-1, 1, side) for side in shape], indexing="ij"), axis=-1)
    centre, half_axes = random.uniform(-0.1, 0.1, 3), random.uniform(0.75, 0.9, 3)
    radius = np.linalg.norm((points - centre) / half_axes, axis=-1)
    cavity = random.normal(0.35 + 0.15 * (index % 2), 0.05)
    is_tissue = (radius < 1) & (radius > cavity)
    return standardise(is_tissue + random.normal(0, 0.2, shape), VolumeForm(shape), inspection)
