"""What an experiment exports that needs no data, and writing it."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import matplotlib

from cbmlib.kit.analysis.comparisons import with_baselines
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting import plots, tables
from cbmlib.kit.reporting.answer import plain_answer
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.class_tables import classes_table, confusion_table
from cbmlib.kit.reporting.display import announce
from cbmlib.kit.reporting.interval_plots import differences_plot
from cbmlib.kit.reporting.pretraining_plots import reconstructions_figure
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.support.files import digest_of, write_text
from cbmlib.kit.support.project import kit_file

# Their figures show the data's own pictures, so their notebooks draw them.
GALLERIES = ("figure6", "figure7")


def exhibits(results: Results) -> list[Table | Plot]:
    """Return an experiment's tables, the results first, and then its plots."""
    return [*exhibited_tables(results), *exhibited_plots(results)]


def write_exhibits(results: Results) -> list[Table | Plot]:
    """Save `exhibits`, and for a user's own data the plain answer, in the request's output folder."""
    design, found = results.design, save_exhibits(results)
    files = [f"{design.experiment.name}_answer.txt"] * _answers_for_own_data(results)
    for name in files:
        write_text(design.request.output / name, plain_answer(results) + "\n")
    announce(design.request.output, found, *files)
    return found


def save_exhibits(results: Results) -> list[Table | Plot]:
    """Tables go first, since they are what an interrupted command must leave."""
    folder, found = results.design.request.output, exhibited_tables(results)
    for table in found:
        table.save(folder)
    drawn = exhibited_plots(results)
    for plot in drawn:
        plot.save(folder, stamp(plot, [results]))
    return [*found, *drawn]


def exhibited_tables(results: Results) -> list[Table]:
    found = [tables.results_table(results)]
    if results.design.experiment.name in GALLERIES or _is_a_search(results):
        return found
    found += [tables.tests_table(results)] if len(results.conditions) > len(results.by_pair()) else []
    if _answers_for_own_data(results):
        return [*found, classes_table(results), confusion_table(results)]
    return [*found, classes_table(results)] if results.design.conditions[0].kind.has_boxes else found


def exhibited_plots(results: Results) -> list[Plot]:
    experiment = results.design.experiment
    if experiment.name in GALLERIES:
        return []
    swept = (
        len(
            {
                repr(condition.arm.sweep_point)
                for condition in results.design.conditions
                if condition.arm.sweep_point
            }
        )
        > 1
    )
    if _is_a_search(results):
        return [plots.sweep_plot(results)]
    found = [] if experiment.sweep else [plots.learning_curves(results)]
    found += (
        [plots.sweep_plot(results)]
        if experiment.sweep or swept and not results.design.request.winners
        else []
    )
    found += [differences_plot(results)] if with_baselines(results) else []
    if experiment.name == "pspd":  # Its released file name.
        found.append(plots.pacing_plot(results))
    elif plots.applied_panels(results):
        found.append(plots.applied_plot(results))
    if results.design.conditions[0].kind.pretrains and results.records:
        found.append(reconstructions_figure(results))
    return [*found, plots.confusion_plot(results)] if _answers_for_own_data(results) else found


def stamp(plot: Plot, experiments: Iterable[Results]) -> str:
    """Return a digest of all that `plot` is drawn from, so that an unchanged one is not rendered again."""
    sources = [
        [
            result.condition.pair,
            result.condition.dataset.label,
            result.condition.arm.model_dump(mode="json"),
            [result.condition.planned_seeds, list(result.runs), results.metrics],
            [
                [r.run.key, r.date, r.metrics, r.history[-1:]]
                for r in (result.finished | result.paused).values()
            ],
        ]
        for results in experiments
        for result in results.conditions
    ]
    texts = [text.get_text() for axis in plot.figure.axes for text in (*axis.texts, axis.xaxis.label)]
    published = kit_file("params/published.yaml").read_bytes().hex()
    return digest_of([plot.name, plot.title, plot.caption, texts, sources, published, _drawing_code()])


@cache
def _drawing_code() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return digest_of([matplotlib.__version__, *(path.read_text(encoding="utf-8") for path in files)])


def _is_a_search(results: Results) -> bool:
    return bool(results.design.experiment.search) or results.design.experiment.name.endswith("_search")


def _answers_for_own_data(results: Results) -> bool:
    design = results.design
    return not (design.experiment.datasets or _is_a_search(results) or design.conditions[0].kind.has_boxes)
