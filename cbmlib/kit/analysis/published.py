"""The paper's figures, from `params/published.yaml`."""

from typing import NamedTuple

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.params import Arm, read_params
from cbmlib.kit.models import LABELS
from cbmlib.kit.support.project import kit_file
from cbmlib.kit.support.settings import Resources

PAPER = "Jarcă, Croitoru and Ionescu, “CBM: Curriculum by Masking”, ECAI 2024"


class PublishedScore(NamedTuple):
    mean: float
    deviation: float
    setting: str  # the paper's model and data set where they are not the condition's, else ""


class Gain(NamedTuple):
    size: float
    setting: str  # the paper's model and data set
    same_data: bool


class Published:
    """The figures that bear on one experiment."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._figures = read_params(kit_file("params/published.yaml"))

    def score_for(self, condition: Condition, metric: str) -> PublishedScore | None:
        """Return the published figure of the condition, or of the model that it stands in for."""
        experiment = self.design.experiment
        own_model, dataset = condition.pair
        if experiment.sweep or not experiment.datasets or condition.recipe.evaluate_on != "test":
            return None
        for model in (own_model, *self.design.stands_in_for.get(own_model, [])):
            figure = self.of(metric, model, dataset).get(_name(condition.arm))
            if figure and model == own_model:
                return PublishedScore(figure[0], figure[1], "")
            if figure and model in experiment.models:
                return PublishedScore(figure[0], figure[1], _setting(model, dataset))
        return None

    def of(self, metric: str, model: str, dataset: str) -> dict[str, tuple[float, float]]:
        """Return the mean and deviation of each arm that the paper has there."""
        return dict(self._figures.get(metric, {}).get(model, {}).get(dataset, {}))

    def gain(self, first: Condition, second: Condition, metric: str) -> Gain | None:
        """Return the paper's difference between two arms, in the nearest setting that has both."""
        experiment = self.design.experiment
        own_model, own_dataset = first.pair
        for dataset in (own_dataset, *experiment.datasets, *CATALOG):
            for model in (own_model, *experiment.models):
                figures = self.of(metric, model, dataset)
                if _name(first.arm) in figures and _name(second.arm) in figures:
                    size = figures[_name(first.arm)][0] - figures[_name(second.arm)][0]
                    return Gain(size, _setting(model, dataset), same_data=dataset == own_dataset)
        return None

    def quoted(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return other papers' figures for this table, by method, data set and metric."""
        return dict(self._figures.get("quoted", {}).get(self.design.experiment.name, {}))


def is_the_papers(design: Design) -> bool:
    """Say whether the experiment is one of the paper's tables or figures."""
    return not design.is_own and design.experiment.name.rstrip("0123456789") in ("table", "figure")


def has_the_papers_protocol(design: Design) -> bool:
    """Say whether the runs can be set beside the published figures as like with like."""
    changed = design.changed_settings.keys() - Resources.model_fields.keys()
    return design.request.profile.name == "paper" and not changed


def label_of(name: str) -> str:
    """Return how the paper calls a model or a data set."""
    return CATALOG[name].label if name in CATALOG else LABELS.get(name, name)


def _name(arm: Arm) -> str:
    return arm.published_as or arm.name


def _setting(model: str, dataset: str) -> str:
    return f"{label_of(model)}, {label_of(dataset)}"
