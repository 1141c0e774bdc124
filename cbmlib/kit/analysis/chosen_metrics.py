"""Which metrics an experiment reports, and which of them its verdicts rest on."""

from cbmlib.kit.analysis.published import is_the_papers
from cbmlib.kit.analysis.scores import runs_with_unequal_classes
from cbmlib.kit.experiments.results import Results


def reported_metrics(results: Results) -> list[str]:
    """Return the experiment's metrics, and balanced accuracy where plain accuracy could mislead."""
    metrics = list(results.metrics)
    if _needs_balancing(results) and "balanced_accuracy" not in metrics:
        metrics.append("balanced_accuracy")
    return metrics


def deciding_metrics(results: Results) -> list[str]:
    """Return the metrics of the claims on the experiment; without claims, the one that its answer uses."""
    first = results.metrics[0]
    claimed = [
        claim.metric or first
        for claim in results.design.request.own.all_claims().values()
        if results.design.experiment.name in claim.experiments
    ]
    if claimed:
        return list(dict.fromkeys(claimed))
    return ["balanced_accuracy"] if first == "accuracy" and _needs_balancing(results) else [first]


def _needs_balancing(results: Results) -> bool:
    """The paper's tables keep their form."""
    return bool(runs_with_unequal_classes(results)) and not is_the_papers(results.design)
