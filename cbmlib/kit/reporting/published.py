"""The paper's figures, from `params/published.yaml`."""

from typing import NamedTuple

from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.design import Condition, Design
from cbmlib.kit.models import LABELS
from cbmlib.kit.support.project import kit_file
from cbmlib.kit.support.text import read_yaml


class PublishedScore(NamedTuple):
    mean: float
    deviation: float
    setting: str  # the paper's model and data set where they are not the cell's, else ""


class Published:
    def __init__(self, design: Design) -> None:
        self.design = design
        self._figures = read_yaml(kit_file("params/published.yaml"))

    def score_for(self, cell: Condition, metric: str) -> PublishedScore | None:
        """Return the cell's published figure, or that of the setting it stands in for."""
        experiment = self.design.experiment
        if experiment.sweep or experiment.search or experiment.name in ("compare", "pspd"):
            return None
        for model, dataset in (cell.pair, self._paper_pair(cell)):
            figures = self._figures.get(metric, {}).get(model, {}).get(dataset, {})
            if figure := figures.get(cell.arm.published_as or cell.arm.name):
                other = (model, dataset) != cell.pair
                return PublishedScore(
                    figure[0], figure[1], f"{LABELS[model]}, {CATALOG[dataset].label}" if other else ""
                )
        return None

    beside = score_for  # Its released name.

    def quoted(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return other papers' figures for this table, by method, data set and metric."""
        return dict(self._figures.get("quoted", {}).get(self.design.experiment.name, {}))

    def _paper_pair(self, cell: Condition) -> tuple[str, str]:
        experiment, stands_in_for = self.design.experiment, self.design.stands_in_for
        model, dataset = (
            name if name in papers else stands_in_for.get(name, [name])[0]
            for name, papers in zip(cell.pair, (experiment.models, experiment.datasets), strict=True)
        )
        return model, dataset
