"""Pre-training's masks and reconstructions through the epochs, from the records."""

import textwrap

import numpy as np
from PIL import Image

from cbmlib.kit.experiments.results import Results
from cbmlib.kit.pretraining.pictures import Pictures, photographs
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import provenance
from cbmlib.kit.reporting.sheet import say
from cbmlib.kit.reporting.style import bare, panels, styled

_GAP = 1 / 16  # of a picture's height
_GREY = 128
_LARGEST_SIDE = 224
_TITLE = "What pre-training hid and restored"


@styled()
def reconstructions_figure(results: Results) -> Plot:
    """Draw, for each arm of the first model and data set, what its first finished seed hid and restored."""
    name = f"{results.design.experiment.name}_reconstructions"
    records = {}
    for result in next(iter(results.by_pair().values())).values():
        if result.finished and result.condition.regimes:
            records[result.condition.arm.label] = result.finished[min(result.finished)]
    if not records:
        figure, [[axis]] = panels(1, 1, (5.5, 1))
        say(axis, "missing: no pre-training run has finished")
        bare(axis)
        return Plot(name, figure, title=_TITLE)

    pictures = {label: Pictures.unpack(record.details["pictures"]) for label, record in records.items()}
    epochs = max(len(some.epochs) for some in pictures.values())
    figure, axes = panels(len(records), 1 + epochs, (1.4, 1.9))
    # A pair with its gap is this much wider than an original, so all photographs come out alike.
    axes[0, 0].get_gridspec().set_width_ratios([1] + [2 + _GAP] * epochs)
    for row, (label, record) in zip(axes, records.items(), strict=True):
        _draw_arm(row, pictures[label], record.run.recipe.side)
        row[0].set_ylabel(textwrap.fill(f"{label}, seed {record.run.seed}", 20), fontsize=8)
    description = (
        "Each pair shows what the encoder saw, and the photograph with the hidden patches as the decoder "
        "restored them. The photographs are samples that no run trained on."
    )
    return Plot(name, figure, description, _TITLE, provenance(results))


def _draw_arm(row: np.ndarray, pictures: Pictures, side: int) -> None:
    grid = pictures.hidden.shape[-1]
    originals = photographs(min(side, _LARGEST_SIDE // grid * grid))
    row[0].imshow(_joined(list(originals), 0), interpolation="nearest")
    for column, epoch in enumerate(pictures.epochs):
        pairs = [
            _seen_and_restored(original, pictures.hidden[n, column], pictures.reconstructions[n, column])
            for n, original in enumerate(originals)
        ]
        row[1 + column].imshow(_joined(pairs, 0), interpolation="nearest")
        row[1 + column].set_title(f"Epoch {epoch}")
    for axis in row:
        bare(axis)


def _seen_and_restored(original: np.ndarray, hidden: np.ndarray, restored: np.ndarray) -> np.ndarray:
    side = len(original)
    patch = side // len(hidden)
    covered = hidden.astype(bool).repeat(patch, axis=0).repeat(patch, axis=1)[..., None]
    restored = np.asarray(Image.fromarray(restored).resize((side, side), Image.Resampling.BICUBIC))
    seen = np.where(covered, np.uint8(_GREY), original)
    return _joined([seen, np.where(covered, restored, original)], 1)


def _joined(pictures: list[np.ndarray], axis: int) -> np.ndarray:
    """Set the pictures in a column (axis 0) or a row, with white between them."""
    gap_shape = list(pictures[0].shape)
    gap_shape[axis] = max(1, int(len(pictures[0]) * _GAP))
    gap = np.full(gap_shape, 255, pictures[0].dtype)
    parts = [pictures[0]]
    for picture in pictures[1:]:
        parts += [gap, picture]
    return np.concatenate(parts, axis)
