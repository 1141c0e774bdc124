"""Warning of data so sparse that CBM, which hides the salient patches first, leaves only background."""

import math

from cbmlib.kit.classification.kind import read_images
from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.regimes.cbm import CBM
from cbmlib.masking import hidden_count
from cbmlib.saliency import patch_saliency

_SAMPLES = 32
_NEARLY_ALL_EDGES = 0.99  # Resizing and JPEG leave faint ones in a flat background.


def erasure_warning(condition: Condition, dataset: Dataset) -> str | None:
    """Return a warning if the arm's highest ratio can hide the whole subject of most training samples.

    It is no error: whoever names `cbm` asks for the paper's method, if only to measure its harm.
    """
    spec = next((regime for regime in condition.regimes if regime.name == CBM.name), None)
    if spec is None:
        return None
    options = CBM.Options.parse(spec.all_options)
    if options.saliency == "uniform" or options.replacement or options.saliency_cap < _NEARLY_ALL_EDGES:
        return None
    ratio = max(options.ratios(condition.recipe.epochs))
    training = dataset.splits_for(condition.recipe)[0]
    positions = range(0, len(training), math.ceil(len(training) / _SAMPLES))
    erased = 0
    for position in positions:  # One at a time, since a scan is large.
        image = read_images(training, [position], condition.recipe.side)
        saliency = patch_saliency(image, options.grid, mode=options.saliency)[0]
        hidden = hidden_count(len(saliency), ratio)
        if saliency.topk(hidden).values.sum() >= _NEARLY_ALL_EDGES:
            erased += 1
    if erased <= len(positions) / 2:
        return None
    return (
        f"warning: {condition.arm.label} hides up to {hidden} of {len(saliency)} patches, which hold "
        f"nearly every edge in {erased} of {len(positions)} training samples tried. It then trains on "
        "background alone. We advise no masking on such data; the regime 'recommended' does less harm"
    )
