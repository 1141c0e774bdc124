"""The paper's figures, from `params/published.yaml`."""

import math
from collections.abc import Sequence
from functools import lru_cache

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from cbmlib.kit.analysis.frames import CELL
from cbmlib.kit.data.catalog import CATALOG
from cbmlib.kit.experiments.params import read_params
from cbmlib.kit.models import LABELS
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import kit_file

Figures = dict[
    tuple[str, str, str], tuple[float, float]
]  # the mean and deviation, by model, data set and arm
_OWN = TypeAdapter(dict[str, dict[str, dict[str, dict[str, tuple[float, float]]]]])
_QUOTED = TypeAdapter(dict[str, dict[str, dict[str, dict[str, float]]]])


def published(metric: str = "accuracy") -> pd.DataFrame:
    """Return the paper's mean and deviation over five runs, by model, data set and arm.

    A figure that the paper quotes from another has that method's name as its model and as its arm.
    """
    rows = [(*cell, *figure) for cell, figure in figures(metric).items()]
    return pd.DataFrame(rows, columns=[*CELL, "published_mean", "published_std"]).set_index(CELL)


def published_for(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the paper's figure for each arm of `runs` that has one. A stand-in for a model has none."""
    known, rows = figures(metric), []
    for run in runs.drop_duplicates(CELL).itertuples():
        figure = known.get((run.model, run.dataset, run.published_as))
        if figure and run.settings["evaluate_on"] == "test":
            rows.append((run.model, run.dataset, run.arm, *figure))
    frame = pd.DataFrame(rows, columns=[*CELL, "published_mean", "published_std"])
    return frame.set_index(CELL).astype(float)


def published_gain(
    models: Sequence[str], dataset: str, arms: Sequence[str], metric: str
) -> tuple[float, str]:
    """Return the first arm's published lead over the second; and where it is from, if from other data."""
    known = figures(metric)
    for data in (dataset, *CATALOG):
        for model in models:
            first, second = (known.get((model, data, arm)) for arm in arms)
            if first and second:
                return first[0] - second[0], "" if data == dataset else f"{label_of(model)}, {label_of(data)}"
    return math.nan, ""


def figures(metric: str) -> Figures:
    return _figures(metric, kit_file("params/published.yaml").read_bytes())


@lru_cache
def _figures(metric: str, content: bytes) -> Figures:
    values = read_params(path := kit_file("params/published.yaml"))
    try:
        quoted = _QUOTED.validate_python(values.pop("quoted", {}))
        own = _OWN.validate_python(values)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ", ".join(map(str, [path, *fault["loc"][:4]]))
        raise UserError(f"{place}: {fault['msg']}; a mean and its deviation read [89.20, 0.43]") from None
    found: Figures = {}
    for model, datasets in own.get(metric, {}).items():
        for dataset, arms in datasets.items():
            found |= {(model, dataset, arm): figure for arm, figure in arms.items()}
    for table in quoted.values():
        for method, scores in table.items():
            found |= {
                (method, data, method): (by[metric], math.nan) for data, by in scores.items() if metric in by
            }
    return found


def label_of(name: str) -> str:
    """Return how the paper calls a model or a data set."""
    return CATALOG[name].label if name in CATALOG else LABELS.get(name, name)
