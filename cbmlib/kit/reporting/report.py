"""The report: every claim, table and figure of a profile, from its records alone."""

import inspect
import sys
import time
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from cbmlib.kit.analysis.gathering import gather_other_scale
from cbmlib.kit.analysis.published import PAPER, Published
from cbmlib.kit.analysis.scores import metric_named
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.reporting import method_plots, plots, tables
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import changed_settings, listed, provenance
from cbmlib.kit.reporting.cells import measured_text
from cbmlib.kit.reporting.claims import (
    NOT_THE_PAPERS,
    RULE,
    Judgement,
    claims_table,
    comparisons_table,
    judge,
)
from cbmlib.kit.reporting.exhibits import GALLERIES, exhibited_plots, exhibited_tables, stamp
from cbmlib.kit.reporting.interval_plots import claims_plot
from cbmlib.kit.reporting.page import (
    Block,
    Contents,
    Fold,
    Heading,
    Items,
    Picture,
    SideBySide,
    as_html,
    as_markdown,
)
from cbmlib.kit.reporting.remedies import command_of, how_to_get, make_command, what_is_lacking
from cbmlib.kit.reporting.settings_tables import hyperparameter_table
from cbmlib.kit.reporting.text_table import Table
from cbmlib.kit.support.files import write_text

_METHOD = (
    "Curriculum by Masking (CBM) hides patches of each training image, more often those with strong "
    "gradients, and hides more of them as training goes on."
)
# A time limit is kept to within about 15 seconds. Past this much of them, no further plot is rendered.
_GRACE_SECONDS = 4


def write_report(request: Request, experiments: list[Results]) -> list[Path]:
    """Write the tables and plots, `report.md`, and the self-contained `report.html`."""
    folder, title = request.output, f"Does CBM hold? Report of the {request.profile.name} profile"
    blocks = _Report(request, experiments, gather_other_scale(request)).blocks()
    write_text(folder / "report.md", as_markdown(title, blocks))
    write_text(folder / "report.html", as_html(title, blocks, folder))
    return [folder / "report.html", folder / "report.md"]


class _Report:
    def __init__(self, request: Request, experiments: list[Results], others: list[Results]) -> None:
        self.request, self.experiments = request, experiments
        self.others = others if any(map(_has_runs, others)) else []
        self.judged = {
            one[0].design.request.profile.name: judge(one) for one in (experiments, self.others) if one
        }
        self._plots_skipped = False
        self._shown: set[str] = set()  # keys of runs

    def blocks(self) -> list[Block]:
        blocks = [*self._opening(), Contents()]
        others = {results.design.experiment.name: results for results in self.others}
        for results in self.experiments:
            experiment = results.design.experiment
            section = self._section(results) + self._other_scale(others.get(experiment.name))
            blocks += [Heading(experiment.name, experiment.title), *section] if section else []
        if lines := self._not_run():
            blocks += [Heading("not-run", "What is not run, and how to run it"), Items(lines)]
        blocks += self._methods()
        if self._plots_skipped:
            command = make_command("report", self.request)
            blocks.insert(1, f"The time limit left some plots out; `{command}` draws them.")
        return blocks

    def _opening(self) -> list[Block]:
        profile, table = self.request.profile, claims_table(*self.experiments)
        table.save(self.request.output)
        scales = [experiments for experiments in (self.experiments, self.others) if experiments]
        verdicts: list[Block] = []
        for name, judgements in self.judged.items():
            judged = [judgement for judgement in judgements if judgement.begun]
            rows = [[judgement.claim.text, judgement.verdict, judgement.evidence] for judgement in judged]
            title = f"Claims in the {name} profile"
            caption = "Differences are the first method minus the second, with their 95% interval."
            verdicts += [Table("", title, caption, ["Claim", "Verdict", "Measured"], rows)] if rows else []
        detail = [comparisons_table(j) for some in self.judged.values() for j in some if len(j.begun) > 1]
        plot = self._pictures([claims_plot(*scales)], [*self.experiments, *self.others], urgent=True)
        changed = ", with changed settings" * any(changed_settings(r.design) for r in self.experiments)
        summary = [
            f"Scale: the {profile.name} profile{changed}. {profile.note}",
            _tally(self.judged[profile.name], self.request.own.claims),
        ]
        return [
            f"This checks {PAPER}. {_METHOD}",
            SideBySide([[Items([*summary, *self._at_the_papers_size()]), *verdicts], *plot]),
            Fold("How a verdict is reached, and each comparison", [RULE, *detail]),
        ]

    def _at_the_papers_size(self) -> list[str]:
        """Return the main comparison, the first claim's, as far as it has been run at full size."""
        full = self.experiments if self.request.profile.name == "paper" else self.others
        judgements = self.judged.get("paper", [])
        for comparison in judgements[0].begun[:1] if judgements else ():
            results = next(r for r in full if r.design.experiment.name in judgements[0].claim.experiments)
            parts = []
            for result in filter(None, (comparison.second, comparison.first)):
                figure = Published(results.design).score_for(result.condition, comparison.metric)
                text = f"{result.condition.arm.label} {measured_text(result, comparison.metric)}"
                parts.append(text + (f", published {figure.mean:.2f}" if figure else ""))
            return [f"At the paper's size ({comparison.setting}), test accuracy in %: {'; '.join(parts)}."]
        return [
            "Nothing is compared at the paper's size, so its own figures are neither confirmed nor refuted."
        ]

    def _section(self, results: Results) -> list[Block]:
        experiment, folder = results.design.experiment, self.request.output
        if experiment.name in GALLERIES:
            drawn = (folder / f"{experiment.name}.png").is_file()
            return [Picture(experiment.name, experiment.title)] if drawn else []
        quotes = Published(results.design).quoted()
        for table in exhibited_tables(results) if quotes or _has_runs(results) else ():
            table.save(folder)
        if not self._is_news(results) and not quotes:
            return []
        pictures = self._pictures(exhibited_plots(results) if _has_runs(results) else [], [results])
        main, *more = exhibited_tables(_begun(results))
        # The first plot of a sweep is its figure; otherwise the differences say most.
        lead = [p for p in pictures if p.name.endswith("_differences") and not experiment.sweep] or pictures[
            :1
        ]
        rest: list[Block] = [SideBySide([p for p in pictures if p not in lead]), *more]
        unit = metric_named(results.metrics[0]).label * (len(results.metrics) == 1)
        main = replace(_without_remedies(main, _begun(results)), title=unit)
        return [SideBySide([main, *lead]), *[Fold("More plots, and the tests", rest)] * _has_runs(results)]

    def _other_scale(self, results: Results | None) -> list[Block]:
        if not results or results.design.experiment.name in GALLERIES or not self._is_news(results):
            return []
        name, begun = results.design.request.profile.name, _begun(results)
        curves = plots.learning_curves(results)
        curves = replace(curves, name=f"{name}_{curves.name}", title=f"{curves.title}, {name} profile")
        table = _without_remedies(tables.results_table(begun), begun)
        caption = " ".join([table.caption, *what_is_lacking(results)[:1]])
        unit = listed(metric_named(metric).label for metric in results.metrics)
        table = replace(table, title=f"In the {name} profile: {unit}", caption=caption)
        return [SideBySide([table, *self._pictures([curves], [results])])]

    def _is_news(self, results: Results) -> bool:
        """An unfinished experiment gets no section for runs that earlier ones show, unless it is judged."""
        keys = {record.run.key for record in (*results.records, *results.paused_records)}
        new, self._shown = keys - self._shown, self._shown | keys
        failed = any(result.errors for result in results.conditions)
        whole = all(result.finished for result in results.conditions)
        return bool(new) or failed or whole or any(judgement.begun for judgement in judge([results]))

    def _not_run(self) -> list[str]:
        lines = []
        for results in self.experiments:
            experiment, conditions = results.design.experiment, results.conditions
            lacking = sum(len(result.runs) - len(result.finished) for result in conditions)
            what = f"{lacking} of {sum(len(result.runs) for result in conditions)} runs to go"
            if experiment.name in GALLERIES:
                lacking = not (self.request.output / f"{experiment.name}.png").is_file()
                what = "it shows the data's own images"
            elif not _has_runs(results):
                what = "not begun"
            lines += [f"{experiment.title} ({what}): {command_of(results.design)}"] if lacking else []
        begun = {
            r.condition.dataset.name
            for results in self.experiments
            for r in results.conditions
            if _is_begun(r)
        }
        wanted = dict.fromkeys(
            name for results in self.experiments for name in results.design.experiment.datasets
        )
        by_hand = [
            CATALOG[name] for name in wanted if name in CATALOG and name not in begun and CATALOG[name].kaggle
        ]
        return [*lines, *map(how_to_get, by_hand)]

    def _methods(self) -> list[Block]:
        table = hyperparameter_table(self.experiments[0].design.request)
        table.save(self.request.output)
        used = dict.fromkeys(
            name
            for r in self.experiments
            for condition in r.design.conditions
            for name in condition.arm.regimes
        )
        names: dict[str, list[str]] = {"plain training, with no curriculum.": ["Conventional"]}
        for kind in map(REGISTRY.__getitem__, used):
            summary = (
                inspect.getdoc(sys.modules.get(kind.__module__)) if kind.__module__ in sys.modules else ""
            )
            names.setdefault((summary or "a regime of your own.").partition("\n")[0], []).append(
                kind.label or kind.name
            )
        figures = [
            replace(
                method_plots.method_figure(method_plots.read_photograph("Grace Hopper")),
                title="Figure 1: an image, its gradients, its patches' chances, and its masks by epoch",
            ),
            replace(
                method_plots.schedules_figure(),
                title="Figure 2: the masking ratio by epoch, under each schedule",
            ),
        ]
        return [
            Heading("methods", "The methods and their settings"),
            Items(
                [
                    text if text.startswith(f"{labels[0]} ") else f"{labels[0]}: {text}"
                    for text, labels in names.items()
                ]
            ),
            Fold("Figures 1 and 2, and Table 1", [*self._pictures(figures, []), table]),
        ]

    def _pictures(self, drawn: list[Plot], sources: list[Results], urgent: bool = False) -> list[Picture]:
        pictures, deadline = [], self.request.deadline
        for plot in drawn:
            digest = stamp(plot, sources)
            if (
                not urgent
                and deadline
                and time.time() > deadline + _GRACE_SECONDS
                and not plot.is_saved(self.request.output, digest)
            ):
                self._plots_skipped = True
                continue
            plot.save(self.request.output, digest)
            picture = Picture.of(plot)
            if len(sources) == 1:  # Its table stands beside it.
                brief = f"Profile {sources[0].design.request.profile.name}, with the table's runs."
                picture = replace(picture, caption=plot.caption.replace(provenance(sources[0]), brief))
            pictures.append(picture)
        return pictures


def _tally(judgements: list[Judgement], own: Container[str]) -> str:
    if judgements and not judgements[0].profile.evidence:
        return "Runs of this profile give no verdict."
    further = [j for j in judgements if NOT_THE_PAPERS in j.claim.text or j.claim.name in own]
    sentences = []
    for opening, some in (
        ("The paper's claims", [j for j in judgements if j not in further]),
        ("Further claims", further),
    ):
        counts = Counter(judgement.verdict for judgement in some)
        order = ("supported", "contradicted", "inconclusive", "no verdict", "not run")
        parts = [
            f"{counts[verdict]} {verdict.replace('no verdict', 'unfinished')}"
            for verdict in order
            if counts[verdict]
        ]
        sentences += [f"{opening}: {listed(parts)}."] if some else []
    return " ".join(sentences)


def _is_begun(result: ConditionResult) -> bool:
    return bool(result.finished or result.paused or result.errors)


def _has_runs(results: Results) -> bool:
    return any(map(_is_begun, results.conditions))


def _without_remedies(table: Table, results: Results) -> Table:
    return replace(table, caption=table.caption.replace(" ".join(what_is_lacking(results)), "").strip())


def _begun(results: Results) -> Results:
    """Leave out the conditions with no run, which one line of the report accounts for."""
    return replace(
        results,
        conditions=[result for result in results.conditions if _is_begun(result)] or results.conditions,
    )
