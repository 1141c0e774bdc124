"""The paper's figures, from `params/published.yaml`."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.design import Design
from cbmlib.kit.experiments.params import Arm
from cbmlib.kit.models import LABELS
from cbmlib.kit.support.project import kit_file
from cbmlib.kit.support.text import read_yaml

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
    def __init__(self, design: Design) -> None:
        self.design = design
        path = kit_file("params/published.yaml")
        self._figures = _read(path, path.stat().st_mtime_ns)

    def score_for(self, condition: Condition, metric: str) -> PublishedScore | None:
        """Return the published figure of the condition, or of the model that it stands in for."""
        experiment, (own_model, dataset) = self.design.experiment, condition.pair
        if experiment.sweep or not experiment.datasets or condition.recipe.evaluate_on != "test":
            return None
        for model in (own_model, *self.design.stands_in_for.get(own_model, [])):
            figure = self.of(metric, model, dataset).get(_name(condition.arm))
            if figure and (model in experiment.models or model == own_model):
                return PublishedScore(*figure[:2], "" if model == own_model else _setting(model, dataset))
        return None

    beside = score_for  # Its released name.

    def of(self, metric: str, model: str, dataset: str) -> dict[str, tuple[float, float]]:
        """Return the mean and deviation of each arm that the paper has there."""
        return dict(self._figures.get(metric, {}).get(model, {}).get(dataset, {}))

    def gain(self, first: Condition, second: Condition, metric: str) -> Gain | None:
        """Return the paper's difference between two arms, in the nearest setting that has both."""
        experiment, by_model = self.design.experiment, self._figures.get(metric, {})
        for dataset in (first.pair[1], *experiment.datasets, *CATALOG):
            for model in (first.pair[0], *experiment.models):
                figures = by_model.get(model, {}).get(dataset, {})
                if _name(first.arm) in figures and _name(second.arm) in figures:
                    size = figures[_name(first.arm)][0] - figures[_name(second.arm)][0]
                    return Gain(size, _setting(model, dataset), dataset == first.pair[1])
        return None

    def quoted(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return other papers' figures for this table, by method, data set and metric."""
        return dict(self._figures.get("quoted", {}).get(self.design.experiment.name, {}))


@lru_cache(maxsize=4)
def _read(path: Path, version: int) -> dict[str, Any]:
    return read_yaml(path)


def _name(arm: Arm) -> str:
    return arm.published_as or arm.name


def _setting(model: str, dataset: str) -> str:
    return f"{LABELS.get(model, model)}, {CATALOG[dataset].label if dataset in CATALOG else dataset}"
