"""A digest of all that a plot is drawn from, so that an unchanged one is not rendered again."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import matplotlib

from cbmlib.kit.analysis.scores import begun_runs
from cbmlib.kit.experiments.results import ConditionResult, Results
from cbmlib.kit.reporting.captioned_plot import Plot
from cbmlib.kit.support.files import digest_of
from cbmlib.kit.support.project import kit_file


def stamp(plot: Plot, experiments: Iterable[Results]) -> str:
    sources: list[object] = []
    for results in experiments:
        sources += [results.metrics, *map(_source, results.conditions)]
    texts = [plot.name, plot.title, plot.caption]
    for axis in plot.figure.axes:
        texts += [text.get_text() for text in (*axis.texts, axis.xaxis.label)]
    published = kit_file("params/published.yaml").read_bytes().hex()
    return digest_of([texts, sources, published, _drawing_code()])


def _source(result: ConditionResult) -> list[object]:
    condition = result.condition
    runs = [[r.run.key, r.date, r.metrics, r.classes, r.history[-1:]] for r in begun_runs(result).values()]
    names = [condition.pair, condition.dataset.label, condition.arm.model_dump(mode="json")]
    return [names, condition.planned_seeds, list(result.runs), runs]


@cache
def _drawing_code() -> str:
    kit = Path(__file__).parents[1]
    files = sorted([*kit.glob("analysis/*.py"), *kit.glob("reporting/*.py")])
    return digest_of([matplotlib.__version__, *(path.read_text(encoding="utf-8") for path in files)])
