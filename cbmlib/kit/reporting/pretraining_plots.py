"""Pre-training's masks and reconstructions through the epochs, from the records."""

import textwrap

import numpy as np
from PIL import Image

from cbmlib.kit.experiments.results import Results
from cbmlib.kit.pretraining.pictures import PHOTOGRAPHS, Pictures, photographs
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import provenance
from cbmlib.kit.reporting.style import bare, panels, styled

_GAP = 1 / 16  # of a picture's height
_GREY = 128
_LARGEST_SIDE = 224


@styled()
def reconstructions_figure(results: Results) -> Plot:
    """Draw, for each arm of the first model and data set, what its first finished seed hid and restored."""
    name = f"{results.design.experiment.name}_reconstructions"
    records = {
        result.condition.arm.label: result.finished[min(result.finished)]
        for result in next(iter(results.by_pair().values())).values()
        if result.finished and result.condition.regimes
    }
    shown = {label: Pictures.unpack(record.details["pictures"]) for label, record in records.items()}
    if not shown:
        figure, axes = panels(1, 1, (5.5, 1))
        axes[0, 0].text(0.5, 0.5, "missing: no pre-training run has finished", ha="center", color="0.5")
        bare(axes[0, 0])
        return Plot(name, figure)

    caption = (
        "Each pair shows what the encoder saw, and the photograph with the hidden patches as the decoder "
        f"restored them. The photographs are samples that no run trained on. {provenance(results)}"
    )
    columns = 1 + max(len(pictures.epochs) for pictures in shown.values())
    figure, axes = panels(len(shown), columns, (1.4, 1.9), caption)
    # A pair with its gap is this much wider than an original, so all photographs come out alike.
    axes[0, 0].get_gridspec().set_width_ratios([1] + [2 + _GAP] * (columns - 1))
    for row, (label, pictures) in zip(axes, shown.items(), strict=True):
        run, grid = records[label].run, pictures.hidden.shape[-1]
        originals = photographs(min(run.recipe.side, _LARGEST_SIDE // grid * grid))
        row[0].imshow(_joined(list(originals), 0), interpolation="nearest")
        row[0].set_ylabel(textwrap.fill(f"{label}, seed {run.seed}", 20), fontsize=8)
        for column, epoch in enumerate(pictures.epochs):
            pairs = [
                _seen_and_restored(
                    originals[n], pictures.hidden[n, column], pictures.reconstructions[n, column]
                )
                for n in range(len(PHOTOGRAPHS))
            ]
            row[1 + column].imshow(_joined(pairs, 0), interpolation="nearest")
            row[1 + column].set_title(f"Epoch {epoch}")
        for axis in row:
            bare(axis)
    return Plot(name, figure)


def _seen_and_restored(original: np.ndarray, hidden: np.ndarray, restored: np.ndarray) -> np.ndarray:
    side = len(original)
    covered = np.kron(hidden, np.ones((side // len(hidden),) * 2, bool))[..., None]
    restored = np.asarray(Image.fromarray(restored).resize((side, side), Image.Resampling.BICUBIC))
    return _joined([np.where(covered, np.uint8(_GREY), original), np.where(covered, restored, original)], 1)


def _joined(pictures: list[np.ndarray], axis: int) -> np.ndarray:
    """Set the pictures in a column (axis 0) or a row, with white between them."""
    gap = np.full_like(pictures[0], 255).take(range(max(1, int(len(pictures[0]) * _GAP))), axis)
    return np.concatenate([part for picture in pictures for part in (gap, picture)][1:], axis)
