"""Verdicts on the claims in `params/claims.yaml`, and the plain answer of `compare`."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from cbmlib.kit.experiments.params import Profile, load_named
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting.captions import METRICS, arms_label
from cbmlib.kit.reporting.formats import Table
from cbmlib.kit.reporting.statistics import Difference, paired_difference
from cbmlib.kit.support.settings import Settings

RULE = (
    "Each comparison is a difference paired by seed, with a 95% t interval and no correction for "
    "their number. Supported: every comparison is complete and its interval lies above zero. "
    "Contradicted: the interval of a complete one lies below zero. Not run: none has been run, "
    "or only one point of each sweep. Inconclusive: anything else."
)


class Claim(Settings):
    name: str
    text: str
    experiments: tuple[str, ...]
    pairs: tuple[tuple[str, str], ...]
    leave_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class Comparison:
    setting: str
    arms: str
    difference: Difference | None
    complete: bool  # no seed of either arm is missing or failed
    digits: int = 2


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    profile: Profile
    comparisons: list[Comparison]
    unswept: bool = False  # it rests on sweeps, and none has runs at two points

    @property
    def verdict(self) -> str:
        if not self.profile.evidence:
            return "no verdict"
        if self.unswept or not any(comparison.difference for comparison in self.comparisons):
            return "not run"
        signs = [c.difference.sign if c.difference and c.complete else 0 for c in self.comparisons]
        return "contradicted" if -1 in signs else "supported" if min(signs) == 1 else "inconclusive"

    @property
    def evidence(self) -> str:
        if len(self.comparisons) == 1 and (difference := self.comparisons[0].difference):
            return f"{difference.text(self.comparisons[0].digits)}, n={difference.n}"
        signs = [c.difference.sign for c in self.comparisons if c.difference and c.complete]
        counts = {
            "above zero": signs.count(1),
            "undecided": signs.count(0),
            "below zero": signs.count(-1),
            "missing or incomplete": len(self.comparisons) - len(signs),
        }
        return "comparisons: " + ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def judge(experiments: Iterable[Results]) -> list[Judgement]:
    """Judge every claim that rests on any of `experiments`."""
    by_name = {results.design.experiment.name: results for results in experiments}
    judgements = []
    for claim in load_named(Claim, "claims").values():
        present = [by_name[name] for name in claim.experiments if name in by_name]
        if present:
            comparisons = [comparison for results in present for comparison in _comparisons(claim, results)]
            absent = [
                Comparison(name, "all", None, False) for name in claim.experiments if name not in by_name
            ]
            profile = present[0].design.request.profile
            judgements.append(
                Judgement(claim, profile, comparisons + absent, all(map(_sweep_has_one_point, present)))
            )
    return judgements


def claims_table(*experiments: Results) -> Table:
    judgements, profile = judge(experiments), experiments[0].design.request.profile
    protocol = profile.name + (", with changed settings" if experiments[0].design.request.settings else "")
    rows = [[j.claim.text, j.verdict, protocol, j.evidence] for j in judgements]
    caption = RULE if profile.evidence else f"Runs of the {profile.name} profile give no verdict."
    return Table("claims", "Claims", caption, ["Claim", "Verdict", "Profile", "Measured"], rows)


def comparisons_table(judgement: Judgement) -> Table:
    rows = [
        [
            c.setting,
            c.arms,
            c.difference.text(c.digits) if c.difference else "missing",
            str(c.difference.n if c.difference else 0),
        ]
        for c in judgement.comparisons
    ]
    header = ["Setting", "Comparison", "Difference [95% interval]", "Seeds"]
    title = f"{judgement.claim.text}: {judgement.verdict}"
    return Table(judgement.claim.name, title, f"Measured in profile {judgement.profile.name}.", header, rows)


def plain_answer(results: Results) -> str:
    """Say in a sentence for each model whether CBM beat conventional training."""
    profile, sentences = results.design.request.profile, []
    for arms in results.by_pair().values():
        setting = arms_label(arms)
        scores = [arms[name].values("accuracy") if name in arms else {} for name in ("cbm", "conventional")]
        difference = paired_difference(*scores)
        if difference is None:
            sentences.append(f"{setting}: no answer without finished runs of both conventional and cbm.")
            continue
        points = f"{difference.mean:+.2f} points"
        change = f"{setting}: CBM changed test accuracy by {points} against conventional training"
        if difference.interval is None:
            sentences.append(f"{change}; with one seed there is no interval, so add SEEDS before concluding.")
            continue
        answer = {1: "it helps", -1: "it hurts", 0: "these runs cannot tell whether it helps"}[
            difference.sign
        ]
        if arms["cbm"].errors or arms["conventional"].errors:
            answer = "some runs failed, so there is no verdict"
        elif not profile.evidence:
            answer = f"the {profile.name} profile is too short for a verdict; use PROFILE=cpu or paper"
        low, high = difference.interval
        sentences.append(
            f"{change} (95% interval {low:+.2f} to {high:+.2f}, {difference.n} paired seeds): {answer}."
        )
    return "\n".join(sentences)


def _sweep_has_one_point(results: Results) -> bool:
    # One point of each sweep is Table 2's own run, which says nothing of other settings.
    points = {result.cell.arm.sweep_value for result in results.cells if result.finished} - {None}
    return results.design.experiment.sweep is not None and len(points) < 2


def _comparisons(claim: Claim, results: Results) -> list[Comparison]:
    metric, found = results.metrics[0], []
    for arms in results.by_pair().values():
        setting = arms_label(arms)
        for pair in claim.pairs:
            others = [name for name in arms if name not in (*pair, *claim.leave_out)]
            for names in product(*[others if name == "*" else [name] for name in pair]):
                if not all(name in arms for name in names):
                    found.append(Comparison(setting, " against ".join(names), None, False))
                    continue
                first, second = (arms[name] for name in names)
                difference = paired_difference(first.values(metric), second.values(metric))
                label = f"{first.cell.arm.label} against {second.cell.arm.label}"
                complete = first.status == second.status == "complete"
                found.append(Comparison(setting, label, difference, complete, METRICS[metric].digits))
    return found
