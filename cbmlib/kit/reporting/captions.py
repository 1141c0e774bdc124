"""What every measured figure carries: profile, protocol, seeds, hardware and substitutes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.design import Condition, Design
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.models import LABELS


class Metric(NamedTuple):
    label: str
    digits: int = 2


METRICS = {
    "accuracy": Metric("Accuracy (%)"),
    "top5": Metric("Top-5 (%)"),
    "auc": Metric("AUC (%)"),
    "ece": Metric("ECE (%)"),
    "nll": Metric("NLL", 3),
    "sensitivity": Metric("Sensitivity (%)"),
    "specificity": Metric("Specificity (%)"),
    "map50": Metric("mAP@0.5 (ultralytics)", 3),
    "map50_voc": Metric("mAP@0.5 (VOC protocol)", 3),
}


def listed(items: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, items)))


def pair_label(cell: Condition) -> str:
    return f"{cell.model_label}, {cell.dataset.label}"


def arms_label(arms: dict[str, ConditionResult]) -> str:
    """Return the model and data set that a group of `Results.by_pair` shares."""
    return pair_label(next(iter(arms.values())).cell)


def settings_text(tree: dict[str, Any]) -> str:
    """Return `tree` as dotted names and values, with file paths left out."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
    return ", ".join(
        name if name in ("weights", "similarity_file") else f"{name}={value}" for name, value in flat.items()
    )


def provenance(results: Results) -> str:
    design, records = results.design, results.records
    profile = design.request.profile
    parts = [f"Profile {profile.name}. {profile.note}"]
    if records:
        counts = sorted({r.details["train_samples"] for r in records if "train_samples" in r.details})
        samples = " or ".join(f"{count:,}" for count in counts)
        parts.append(
            f"Measured with seeds {listed(sorted(r.run.seed for r in records))} on "
            f"{listed(sorted(r.hardware for r in records))} in {listed(r.run.precision for r in records)}: "
            f"{listed(r.run.recipe.epochs for r in records)} epochs, {samples} training samples."
        )
        parts += sorted({f"{r.details['protocol']}." for r in records if r.details.get("protocol")})
    scratch = [
        c.model_label
        for c in design.cells
        if c.recipe.model in ("cvt13", "vit", "yolov5s") and not c.recipe.pretrained
    ]
    parts += [f"Trained from scratch, unlike in the paper: {listed(scratch)}."] if scratch else []
    parts += _substitutions(design)
    if design.request.settings:
        parts.append(f"Changed settings: {settings_text(design.request.settings)}.")
    return " ".join(parts)


def _substitutions(design: Design) -> list[str]:
    def label(name: str) -> str:
        return CATALOG[name].label if name in CATALOG else LABELS.get(name, name)

    used = {name: cell for cell in design.cells for name in cell.pair}
    papers = (*design.experiment.models, *design.experiment.datasets)
    notes, left_out = [], []
    for substitute, originals in design.stands_in_for.items():
        absent = listed(label(name) for name in originals if name not in used)
        if absent and substitute in used and substitute not in papers:
            scratch = (
                " from scratch" if substitute in LABELS and not used[substitute].recipe.pretrained else ""
            )
            notes.append(f"{label(substitute)}{scratch} stands in for {absent}.")
        elif absent:
            left_out.append(absent)
    return [*notes, f"Not run here: {listed(left_out)}."] if left_out else notes
