"""Making the summary of the committed runs: for each experiment its verdicts, a small picture and a table."""

import base64
import io
from dataclasses import replace
from pathlib import Path

from PIL import Image

from cbmlib.kit.analysis.claims import Judgement, judge
from cbmlib.kit.analysis.gathering import gather, has_runs, only_begun
from cbmlib.kit.analysis.published import PAPER
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting import report_texts
from cbmlib.kit.reporting.aims import aim_sentences, aims_plot, aims_table
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.reporting.captions import origin, sentences
from cbmlib.kit.reporting.committed import Output
from cbmlib.kit.reporting.exhibits import main_table
from cbmlib.kit.reporting.plots import differences_plot
from cbmlib.kit.reporting.text_table import Table, markdown_prose
from cbmlib.kit.reporting.verdict_plots import claims_plot, findings_plot
from cbmlib.kit.reporting.verdicts import outcomes_against_baselines, verdict_text

# A stored picture is about 400 px wide, and a few kilobytes.
_DPI = 125
_COLOURS = 32
_Part = list[str] | Plot | Table  # the sentences, the picture or the table


def summary(results_folder: Path, pictures: bool = True) -> dict[str, list[Output]]:
    """Return what `committed` shows for each experiment of the cpu profile, and for "claims"."""
    experiments = gather(make_request("cpu", results=results_folder))
    judgements = judge(experiments)
    parts = {"claims": _of_the_claims(experiments, judgements)}
    for results in experiments:
        parts[results.design.experiment.name] = _of_an_experiment(results, judgements)
    return {
        name: [_output(part) for part in some if pictures or not isinstance(part, Plot)]
        for name, some in parts.items()
    }


def _of_the_claims(experiments: list[Results], judgements: list[Judgement]) -> list[_Part]:
    rows = [[judgement.claim.text, judgement.verdict] for judgement in judgements]
    table = Table("claims", "", report_texts.origins(experiments), ["Claim", "Verdict"], rows)
    counts = report_texts.tallies(experiments)[:1]
    limits = [report_texts.scale(experiments), report_texts.caveat(experiments)]
    return [counts + limits, findings_plot(experiments), table]


def _of_an_experiment(results: Results, judgements: list[Judgement]) -> list[_Part]:
    name = results.design.experiment.name
    verdicts = [verdict_text(judgement) for judgement in judgements if name in judgement.claim.experiments]
    outcomes = outcomes_against_baselines(results)
    lines = list(aim_sentences(results) or verdicts or outcomes)
    lines += _limits(results)
    if aim_sentences(results):
        return [lines, aims_plot(results), replace(aims_table(results), title="")]
    table = main_table(only_begun(results)).without_constant_keys()
    source = f"The paper is {PAPER}." if any("published" in heading for heading in table.header) else ""
    table = replace(table, title="", provenance=sentences(source, origin(results)))
    if outcomes:
        return [lines, differences_plot(results), table]
    if any(judgement.begun for judgement in judge([results])):
        return [lines, claims_plot([results]), table]
    return [lines, table]


def _limits(results: Results) -> list[str]:
    """Say at which scale the figures hold, and which arms the table leaves out for lack of runs."""
    remedy = 'running this notebook with `profile = "cpu"`'
    if not has_runs(results):
        return [f"No run is committed; {remedy} makes some."]
    lines = ["The figures hold for the reduced cpu profile alone; the note under the table gives its scale."]
    begun = {result.condition.arm.label for result in only_begun(results).conditions}
    labels = dict.fromkeys(result.condition.arm.label for result in results.conditions)
    if lacking := [label for label in labels if label not in begun]:
        lines.append(f"These are not run, and {remedy} adds them: {'; '.join(lacking)}.")
    return lines


def _output(part: _Part) -> Output:
    if isinstance(part, Plot):
        return {"image/png": _small_png(part), "text/plain": part.title}
    if isinstance(part, Table):
        return {"text/markdown": part.markdown(), "text/plain": part.text().lstrip("\n")}
    bullets = [f"- {markdown_prose(line)}" for line in part]
    return {"text/markdown": "\n".join(bullets), "text/plain": "\n".join(part)}


def _small_png(plot: Plot) -> str:
    picture = Image.open(io.BytesIO(replace(plot, provenance="").png(_DPI)))
    buffer = io.BytesIO()
    picture.quantize(_COLOURS, Image.Quantize.FASTOCTREE).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()
