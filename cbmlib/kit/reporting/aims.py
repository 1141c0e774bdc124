"""The table and the plot of an experiment's aims, as in `make recommended`."""

from cbmlib.kit.analysis.aims import Aim, aims
from cbmlib.kit.analysis.comparisons import Comparison, compare, planned_seeds
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import provenance
from cbmlib.kit.reporting.cells import measured_text
from cbmlib.kit.reporting.intervals import interval_sheet
from cbmlib.kit.reporting.text_table import Table


def aims_table(results: Results) -> Table:
    rows = []
    for aim in aims(results):
        first, second, metric = aim.comparison.first, aim.comparison.second, aim.case.metric
        assert first and second
        means = [measured_text(first, metric), measured_text(second, metric)]
        rows.append([aim.case.label, _aim_text(aim), *means, aim.comparison.text(), aim.verdict])
    return Table(
        f"{results.design.experiment.name}_aims",
        "The aims, which were fixed before the runs",
        "Measured on the test set at the last epoch. A difference is paired by seed, with its 95% interval. "
        "An aim with a margin is judged by the mean difference, so read its interval too.",
        header=["Case", "Aim", "Ours", "The other", "Difference", "Verdict"],
        rows=rows,
        provenance=provenance(results),
    )


def aims_plot(results: Results) -> Plot:
    """Return, for each case, every arm minus the one that the aim is measured against."""
    groups = {}
    for aim in aims(results):
        comparison = aim.comparison
        assert comparison.second
        against = f"{metric_named(aim.case.metric).phrase} against {_short_label(comparison)}"
        groups[f"{aim.case.label}, {against}: {aim.verdict}"] = _rows(aim, results)
    return interval_sheet(groups).plot(
        results.design.experiment.name,
        "Each case's differences, with their 95% intervals",
        "Paired by seed. A heading says whether our arm has met its aim.",
        provenance(results),
    )


def aim_sentences(results: Results) -> list[str]:
    lines = []
    for aim in aims(results):
        measured = f" ({aim.comparison.text()})" if aim.comparison.difference else ""
        lines.append(f"{aim.case.label}, {_aim_text(aim)}: {aim.verdict}{measured}.")
    return lines


def _aim_text(aim: Aim) -> str:
    metric, other, margin = metric_named(aim.case.metric), _short_label(aim.comparison), aim.case.margin
    if margin is None:
        return f"{metric.phrase} above {other}, with an interval above zero"
    if margin == 0:
        return f"{metric.phrase} not below {other}"
    return f"{metric.phrase} no more than {margin:g} below {other}"


def _short_label(comparison: Comparison) -> str:
    """The case's own label says the rest, such as "crop and flip"."""
    assert comparison.second
    return comparison.second.condition.arm.label.partition(",")[0]


def _rows(aim: Aim, results: Results) -> list[tuple[str, Comparison]]:
    against = aim.comparison.second
    assert against
    arms = results.by_pair()[against.condition.pair]
    published = Published(results.design)
    rows = []
    for name in aim.case.arms:
        if name in arms and name != aim.case.against:
            seeds = planned_seeds(arms[name], against)
            comparison = compare(arms[name], against, aim.case.metric, published, seeds)
            if comparison.difference:
                rows.append((arms[name].condition.arm.label.partition(",")[0], comparison))
    return rows
