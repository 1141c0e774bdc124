"""The report: every claim, table and figure of a profile, from its records alone."""

import time
from dataclasses import replace
from pathlib import Path

from cbmlib.kit.analysis.claims import Judgement, judge
from cbmlib.kit.analysis.gathering import gather_other_scale, has_runs, only_begun
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting import report_texts
from cbmlib.kit.reporting.aims import aim_sentences
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import listed
from cbmlib.kit.reporting.exhibits import exhibited_plots, exhibited_tables, is_gallery
from cbmlib.kit.reporting.method_plots import method_figure, schedules_figure
from cbmlib.kit.reporting.page import Block, Contents, Fold, Heading, Items, Picture, SideBySide
from cbmlib.kit.reporting.page_html import as_html
from cbmlib.kit.reporting.page_markdown import as_markdown
from cbmlib.kit.reporting.photograph import read_photograph
from cbmlib.kit.reporting.plots import learning_curves
from cbmlib.kit.reporting.remedies import make_command
from cbmlib.kit.reporting.settings_tables import hyperparameter_table
from cbmlib.kit.reporting.stamp import stamp
from cbmlib.kit.reporting.tables import results_table
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.reporting.verdict_plots import claims_plot, findings_plot
from cbmlib.kit.reporting.verdicts import (
    RULE,
    claim_text,
    claims_table,
    comparisons_table,
    evidence,
    main_findings,
)
from cbmlib.kit.support.files import write_text

# A time limit is kept to within about 15 seconds. Past this much of them, no further plot is rendered.
_GRACE_SECONDS = 4


def write_report(request: Request, experiments: list[Results]) -> list[Path]:
    """Write the tables and plots, `report.md`, and the self-contained `report.html`."""
    folder = request.output
    title = f"Does CBM hold? Report of the {request.profile.name} profile"
    blocks = _Report(request, experiments, gather_other_scale(request)).blocks()
    write_text(folder / "report.md", as_markdown(title, blocks))
    write_text(folder / "report.html", as_html(title, blocks, folder))
    return [folder / "report.html", folder / "report.md"]


class _Report:
    """Makes the page's blocks, and saves each table and plot on the way."""

    def __init__(self, request: Request, experiments: list[Results], other_scale: list[Results]) -> None:
        self.request = request
        self.folder = request.output
        self.experiments = experiments
        self.other_scale = other_scale if any(map(has_runs, other_scale)) else []
        self.scales = [some for some in (self.experiments, self.other_scale) if some]
        self._plots_skipped = False
        self._keys_shown: set[str] = set()

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [report_texts.INTRODUCTION, *self._opening(), Contents(), *self._verdicts()]
        at_other_scale = {results.design.experiment.name: results for results in self.other_scale}
        for results in self.experiments:
            experiment = results.design.experiment
            section = self._section(results)
            if experiment.name in at_other_scale:
                section += self._other_scale_section(at_other_scale[experiment.name])
            if section:
                blocks += [Heading(experiment.name, experiment.title), *section]
        blocks += [*self._not_run(), *self._methods()]
        if self._plots_skipped:
            command = make_command("report", self.request)
            blocks.insert(1, f"The time limit left some plots out; `{command}` draws them.")
        return blocks

    def _opening(self) -> list[Block]:
        at_full_size = self.experiments if self.request.profile.name == "paper" else self.other_scale
        limits = [
            report_texts.scale(self.experiments),
            report_texts.caveat(self.experiments),
            report_texts.at_the_papers_size(at_full_size),
            *report_texts.tallies(self.experiments),
        ]
        findings = main_findings(self.experiments)
        if not findings:
            return [Items(limits)]
        plot = self._picture(findings_plot(self.experiments), self.experiments)
        return [SideBySide([plot, [Items(limits), _verdicts_table("Main findings", findings)]])]

    def _verdicts(self) -> list[Block]:
        claims_table(*self.experiments).save(self.folder)
        plot = self._picture(claims_plot(*self.scales), [*self.experiments, *self.other_scale])
        tables: list[Block] = []
        details: list[Block] = [RULE]
        for experiments in self.scales:
            judged = [judgement for judgement in judge(experiments) if judgement.begun]
            if judged:
                tables.append(_verdicts_table(f"Claims in the {judged[0].profile.name} profile", judged))
            details += [comparisons_table(judgement) for judgement in judged if len(judgement.begun) > 1]
        return [
            Heading("verdicts", "Every verdict"),
            Fold("The claims that have runs", [SideBySide([tables, plot])]),
            Fold("How a verdict is reached, and each comparison", details),
        ]

    def _section(self, results: Results) -> list[Block]:
        experiment = results.design.experiment
        if is_gallery(results.design):
            if not (self.folder / f"{experiment.name}.png").is_file():
                return []
            return [Fold("The figure", [Picture(experiment.name, experiment.title)], only_if_narrow=True)]
        has_quotes = bool(Published(results.design).quoted())
        if has_quotes or has_runs(results):
            for table in exhibited_tables(results):
                table.save(self.folder)
        if not self._is_news(results) and not has_quotes:
            return []

        tables = exhibited_tables(only_begun(results))
        tables.sort(key=lambda table: not table.name.endswith("_aims"))  # Aims say more than every score.
        first_table, *more_tables = tables
        main: list[Block] = [replace(first_table, title="")]  # The heading has said it.
        if not has_runs(results):
            return [Fold("The table", main, only_if_narrow=True)]
        plots = exhibited_plots(results)
        if not experiment.sweep:  # A sweep's first plot is its figure. Otherwise the differences say most.
            plots.sort(key=lambda plot: not plot.name.endswith("_differences"))
        pictures = self._pictures(plots, [results])
        return [
            *_verdict_items(results),
            Fold("The table and the plot", [SideBySide([*main, *pictures[:1]])], only_if_narrow=True),
            Fold("More plots, and the tests", [SideBySide(pictures[1:]), *more_tables]),
        ]

    def _other_scale_section(self, results: Results) -> list[Block]:
        if is_gallery(results.design) or not self._is_news(results):
            return []
        profile = results.design.request.profile.name
        table = replace(results_table(only_begun(results)), title=f"In the {profile} profile")
        curves = learning_curves(results)
        curves = replace(curves, name=f"{profile}_{curves.name}", title=f"{curves.title}, {profile} profile")
        both = SideBySide([table, *self._pictures([curves], [results])])
        return [Fold(f"The runs of the {profile} profile", [both], only_if_narrow=True)]

    def _is_news(self, results: Results) -> bool:
        """An unfinished experiment gets no section for runs that earlier ones show, unless it is judged."""
        keys = {record.run.key for record in (*results.records, *results.paused_records)}
        has_new_runs = bool(keys - self._keys_shown)
        self._keys_shown |= keys
        has_failures = any(result.errors for result in results.conditions)
        is_whole = all(result.finished for result in results.conditions)
        is_judged = any(judgement.begun for judgement in judge([results]))
        return has_new_runs or has_failures or is_whole or is_judged

    def _not_run(self) -> list[Block]:
        lines = report_texts.what_is_not_run(self.experiments, self.folder)
        if not lines:
            return []
        return [
            Heading("not-run", "What is not run, and how to run it"),
            Fold("Each experiment, with its command", [Items(lines)], only_if_narrow=True),
        ]

    def _methods(self) -> list[Block]:
        settings = hyperparameter_table(self.experiments[0].design.request)
        settings.save(self.folder)
        figures = [method_figure(read_photograph("Grace Hopper")), schedules_figure()]
        origins = listed(map(report_texts.origins, self.scales), " ")
        return [
            Heading("methods", "The methods, and where the figures come from"),
            f"{origins} Each table's own file, such as `table2.md`, has its seeds and hardware.",
            Fold(
                "Each method in a line", [Items(report_texts.methods(self.experiments))], only_if_narrow=True
            ),
            Fold("Figures 1 and 2, and Table 1", [*self._pictures(figures, []), settings]),
        ]

    def _pictures(self, plots: list[Plot], sources: list[Results]) -> list[Picture]:
        """Save the plots, as far as the time limit allows."""
        deadline = self.request.deadline
        pictures = []
        for plot in plots:
            is_late = deadline is not None and time.time() > deadline + _GRACE_SECONDS
            if is_late and not plot.is_saved(self.folder, stamp(plot, sources)):
                self._plots_skipped = True
            else:
                pictures.append(self._picture(plot, sources))
        return pictures

    def _picture(self, plot: Plot, sources: list[Results]) -> Picture:
        plot.save(self.folder, stamp(plot, sources))
        inches = (plot.figure.get_figwidth(), plot.figure.get_figheight())
        return Picture(plot.name, plot.title, plot.description, inches)


def _verdicts_table(title: str, judgements: list[Judgement]) -> Table:
    rows = [[claim_text(judgement), judgement.verdict, evidence(judgement)] for judgement in judgements]
    description = "Differences are the first method minus the second, with their 95% interval."
    if any("†" in claim for claim, *_ in rows):
        description += " † Not the paper's claim."
    return Table("", title, description, ["Claim", "Verdict", "Measured"], rows)


def _verdict_items(results: Results) -> list[Block]:
    """Return the verdicts that this experiment decides by itself."""
    judged = [j for j in judge([results]) if j.begun and len(j.claim.experiments) == 1]
    texts = [f"{claim_text(judgement)}: {judgement.verdict}." for judgement in judged]
    texts += aim_sentences(results)
    return [Items(texts)] if texts else []
