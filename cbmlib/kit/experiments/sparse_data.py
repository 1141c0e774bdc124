"""Warning of data so sparse that CBM, which hides the salient patches first, leaves only background."""

import math

from cbmlib.kit.classification.kind import read_images
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.regimes.cbm import CBM
from cbmlib.masking import hidden_count, patch_saliency

_SAMPLES = 32
_NEARLY_ALL_EDGES = 0.99  # Resizing and JPEG leave faint ones in a flat background.


def erasure_warning(condition: Condition, dataset: Dataset) -> str | None:
    """Return a warning if the arm's highest ratio can hide the whole subject of most training samples."""
    spec = next((regime for regime in condition.regimes if regime.name == CBM.name), None)
    options = spec and CBM.Options.parse(spec.all_options)
    if not options or options.saliency == "uniform" or options.replacement:
        return None
    split, ratio = dataset.splits_for(condition.recipe)[0], max(options.ratios(condition.recipe.epochs))
    positions = range(0, len(split), math.ceil(len(split) / _SAMPLES))
    erased = 0
    for position in positions:  # One at a time, since a scan is large.
        image = read_images(split, [position], condition.recipe.side)
        (saliency,) = patch_saliency(image, options.grid, mode=options.saliency)
        hidden = hidden_count(len(saliency), ratio)
        erased += bool(saliency.topk(hidden).values.sum() >= _NEARLY_ALL_EDGES)
    if 2 * erased <= len(positions):
        return None
    return (
        f"warning: {condition.arm.label} hides up to {hidden} of {len(saliency)} patches, "
        "which hold nearly every "
        f"edge in {erased} of {len(positions)} training samples tried. It then trains on background alone; "
        "lower cbm.max_ratio, or set cbm.saliency=uniform"
    )
