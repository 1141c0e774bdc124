"""Which tables and plots an experiment exports without its data, and writing them."""

from cbmlib.kit.analysis.aims import aims
from cbmlib.kit.analysis.calibration import reliability
from cbmlib.kit.analysis.comparisons import with_baselines
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.aims import aims_plot, aims_table
from cbmlib.kit.reporting.answer import plain_answer
from cbmlib.kit.reporting.applied_plots import applied_panels, applied_plot, pacing_plot
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.class_plots import confusion_plot, reliability_plot
from cbmlib.kit.reporting.class_tables import classes_table, confusion_table
from cbmlib.kit.reporting.display import announce
from cbmlib.kit.reporting.plots import differences_plot, learning_curves, sweep_plot
from cbmlib.kit.reporting.pretraining_plots import reconstructions_figure
from cbmlib.kit.reporting.robustness import accuracy_table, robustness_plots, robustness_tables
from cbmlib.kit.reporting.stamp import stamp
from cbmlib.kit.reporting.tables import differences_table, results_table, tests_table
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.robustness.stored import is_robustness
from cbmlib.kit.support.files import write_text


def write_exhibits(results: Results) -> list[Table | Plot]:
    """Save the tables, the results first, then the plots, and for a user's own data the plain answer."""
    folder = results.design.request.output
    # Tables go first, since they are what an interrupted command must leave.
    tables = exhibited_tables(results)
    for table in tables:
        table.save(folder)
    plots = exhibited_plots(results)
    for plot in plots:
        plot.save(folder, stamp(plot, [results]))
    other_files = []
    if _has_a_plain_answer(results.design):
        other_files.append(f"{results.design.experiment.name}_answer.txt")
        write_text(folder / other_files[0], plain_answer(results) + "\n")
    announce(folder, [*tables, *plots], *other_files)
    return [*tables, *plots]


def main_table(results: Results) -> Table:
    return accuracy_table(results) if is_robustness(results.design) else results_table(results)


def exhibited_tables(results: Results) -> list[Table]:
    design = results.design
    if is_robustness(design):
        return robustness_tables(results)
    tables = [results_table(results)]
    if is_gallery(design) or design.is_search:
        return tables
    if aims(results):
        return [*tables, aims_table(results)]
    if with_baselines(results):
        tables.append(differences_table(results))
    if any(len(arms) > 1 for arms in results.by_pair().values()):
        tables.append(tests_table(results))
    if _has_a_plain_answer(design):
        tables += [classes_table(results), confusion_table(results)]
    elif design.conditions[0].kind.has_boxes:
        tables.append(classes_table(results))
    return tables


def exhibited_plots(results: Results) -> list[Plot]:
    design = results.design
    if is_gallery(design):
        return []
    if design.is_search:
        return [sweep_plot(results)]
    if is_robustness(design):
        return robustness_plots(results)
    if aims(results):
        return [aims_plot(results)]
    plots = []
    if not design.experiment.sweep:
        plots.append(learning_curves(results))
    if design.experiment.sweep or _has_several_points(design):
        plots.append(sweep_plot(results))
    if with_baselines(results):
        plots.append(differences_plot(results))
    if design.experiment.name == "pspd" and not design.is_own:
        plots.append(pacing_plot(results))
    elif applied_panels(results):
        plots.append(applied_plot(results))
    if any("pictures" in record.details for record in results.records):
        plots.append(reconstructions_figure(results))
    if "ece" in results.metrics and any(map(reliability, results.conditions)):
        plots.append(reliability_plot(results))
    if _has_a_plain_answer(design):
        plots.append(confusion_plot(results))
    return plots


def is_gallery(design: Design) -> bool:
    """Say whether its figure shows the data's own pictures, so that only its notebook can draw it."""
    return design.experiment.name in ("figure6", "figure7") and not design.is_own


def _has_several_points(design: Design) -> bool:
    points = {repr(c.arm.sweep_point) for c in design.conditions if c.arm.sweep_point}
    return len(points) > 1 and not design.request.winners


def _has_a_plain_answer(design: Design) -> bool:
    """An experiment that names no data set asks about the user's own."""
    return not design.experiment.datasets and not design.is_search and not design.conditions[0].kind.has_boxes
