"""Whether an experiment's cases meet the aims that were fixed for them."""

from dataclasses import dataclass

from cbmlib.kit.analysis.comparisons import Comparison, compare, planned_seeds
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.experiments.params import Case
from cbmlib.kit.experiments.results import Results


@dataclass(frozen=True)
class Aim:
    case: Case
    comparison: Comparison  # of the case's last arm against the one that it names
    is_evidence: bool

    @property
    def verdict(self) -> str:
        difference = self.comparison.difference
        if difference is None:
            return "not run"
        if not self.comparison.complete or not self.is_evidence:
            return "no verdict"
        if self.case.margin is None:
            return "met" if difference.sign > 0 else "missed"
        return "met" if difference.mean >= -self.case.margin else "missed"


def aims(results: Results) -> list[Aim]:
    """Return the aim of each case, for each model that has both of its arms."""
    profile = results.design.request.profile
    published = Published(results.design)
    found = []
    for case in results.design.experiment.cases:
        for (_, dataset), arms in results.by_pair().items():
            is_its_data = dataset in (case.dataset, profile.substitutes.get(case.dataset))
            is_offered = not case.profiles or profile.name in case.profiles
            if is_offered and is_its_data and {case.arms[-1], case.against} <= arms.keys():
                first, second = arms[case.arms[-1]], arms[case.against]
                comparison = compare(first, second, case.metric, published, planned_seeds(first, second))
                found.append(Aim(case, comparison, profile.evidence))
    return found
