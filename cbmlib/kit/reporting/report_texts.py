"""What the report says in words: its scale and caveat, what is not run, its origin, and the methods."""

import inspect
import sys
from collections import Counter
from pathlib import Path

from cbmlib.kit.analysis.claims import NOT_THE_PAPERS, VERDICTS, Judgement, judge
from cbmlib.kit.analysis.comparisons import mixes_hardware, pair_label, with_baselines
from cbmlib.kit.analysis.gathering import has_runs, was_tried
from cbmlib.kit.analysis.metrics import metric_named
from cbmlib.kit.analysis.published import PAPER, Published
from cbmlib.kit.analysis.scores import begun_runs
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.regimes import REGISTRY
from cbmlib.kit.reporting.captions import listed, seeds_and_hardware, sentences, size_text
from cbmlib.kit.reporting.cells import measured_text
from cbmlib.kit.reporting.exhibits import is_gallery
from cbmlib.kit.reporting.remedies import command_of, how_to_get
from cbmlib.kit.reporting.verdicts import claim_text, profile_text

INTRODUCTION = (
    f"This checks {PAPER}. Curriculum by Masking (CBM) hides patches of each training image, more often "
    "those with strong gradients, and hides more of them as training goes on."
)


def scale(experiments: list[Results]) -> str:
    """Name the profile, and the models, data and size of the first experiment that has runs."""
    text = f"Scale: profile {profile_text([results.design for results in experiments])}."
    for results in experiments:
        if results.records:
            settings = listed((pair_label(r.condition) for r in results.conditions if r.finished), "; ")
            return (
                f"{text} The main comparison is on {settings}, trained for {size_text(results.records)}. "
                "Each table gives its own size."
            )
    return text


def caveat(experiments: list[Results]) -> str:
    profile = experiments[0].design.request.profile
    if not profile.evidence:
        return f"Caveat: runs of this profile give no verdict. {profile.note}"
    return (
        "Caveat: a verdict holds at this scale alone, and no interval is corrected for the number of claims. "
        + profile.note
    )


def tallies(experiments: list[Results]) -> list[str]:
    """Count the verdicts on the paper's claims and on the others, and name the claims that are not run."""
    request = experiments[0].design.request
    if not request.profile.evidence:
        return []
    judgements = judge(experiments)
    papers, further = [], []
    for judgement in judgements:
        if NOT_THE_PAPERS in judgement.claim.text or judgement.claim.name in request.own.claims:
            further.append(judgement)
        else:
            papers.append(judgement)
    lines = [sentences(_tally("The paper's claims", papers), _tally("Further claims", further))]
    not_run = "; ".join(claim_text(judgement) for judgement in judgements if judgement.verdict == "not run")
    if not_run:
        lines.append(f"Not run: {not_run}.")
    return lines


def at_the_papers_size(experiments: list[Results]) -> str:
    """Give the first claim's first comparison, as far as the `paper` profile's experiments have got."""
    judgements = judge(experiments)
    if not judgements or not judgements[0].begun:
        return (
            "Nothing is compared at the paper's size, so its own figures are neither confirmed nor refuted."
        )
    claim = judgements[0].claim
    comparison = judgements[0].begun[0]
    design = next(r.design for r in experiments if r.design.experiment.name in claim.experiments)
    parts = []
    for result in filter(None, (comparison.second, comparison.first)):
        text = f"{result.condition.arm.label} {measured_text(result, comparison.metric)}"
        figure = Published(design).score_for(result.condition, comparison.metric)
        parts.append(f"{text}, published {figure.mean:.2f}" if figure else text)
    metric = metric_named(comparison.metric).phrase
    return f"At the paper's size ({comparison.setting}), test {metric}: {'; '.join(parts)}."


def origins(experiments: list[Results]) -> str:
    """Give the seeds and hardware of all of one profile's runs, once for the whole report."""
    finished = [record for results in experiments for record in results.records]
    paused = [record for results in experiments for record in results.paused_records]
    pairs = [pair for results in experiments for pair in with_baselines(results)]
    is_mixed = any(mixes_hardware(arm, baseline, begun_runs(arm)) for arm, baseline in pairs)
    return sentences(
        f"Profile {experiments[0].design.request.profile.name}.",
        seeds_and_hardware("Measured", finished),
        seeds_and_hardware("Paused,", paused),
        "Some arms are paired with a baseline run on other hardware." if is_mixed else "",
    )


def what_is_not_run(experiments: list[Results], folder: Path) -> list[str]:
    """Return a line for each unfinished experiment with its command, and for data to be fetched by hand."""
    lines = []
    wanted: list[str] = []
    begun: set[str] = set()
    for results in experiments:
        lack = _what_it_lacks(results, folder)
        if lack:
            lines.append(f"{results.design.experiment.title} ({lack}): {command_of(results.design)}")
        wanted += results.design.experiment.datasets
        begun |= {result.condition.dataset.name for result in results.conditions if was_tried(result)}
    absent = [CATALOG[name] for name in dict.fromkeys(wanted) if name in CATALOG and name not in begun]
    return lines + [how_to_get(entry) for entry in absent if entry.kaggle]


def methods(experiments: list[Results]) -> list[str]:
    """Describe each regime by the first line of its file's docstring. Regimes of one file share a line."""
    conditions = [condition for results in experiments for condition in results.design.conditions]
    labels_by_summary = {"plain training, with no curriculum.": "Conventional"}
    for name in dict.fromkeys(name for condition in conditions for name in condition.arm.regimes):
        regime = REGISTRY[name]
        module = sys.modules.get(regime.__module__)
        docstring = inspect.getdoc(module) if module else None
        summary = (docstring or "a regime of your own.").partition("\n")[0]
        labels_by_summary.setdefault(summary, regime.label or name)
    return [
        summary if summary.startswith(f"{label} ") else f"{label}: {summary}"
        for summary, label in labels_by_summary.items()
    ]


def _tally(opening: str, judgements: list[Judgement]) -> str:
    counts = Counter(judgement.verdict for judgement in judgements)
    parts = [
        f"{counts[verdict]} {'unfinished' if verdict == 'no verdict' else verdict}"
        for verdict in VERDICTS
        if counts[verdict]
    ]
    return f"{opening}: {listed(parts)}." if parts else ""


def _what_it_lacks(results: Results, folder: Path) -> str:
    if is_gallery(results.design):
        is_drawn = (folder / f"{results.design.experiment.name}.png").is_file()
        return "" if is_drawn else "it shows the data's own images"
    if not has_runs(results):
        return "not begun"
    total = sum(len(result.runs) for result in results.conditions)
    lacking = total - len(results.records)
    return f"{lacking} of {total} runs to go" if lacking else ""
