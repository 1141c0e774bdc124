"""A line for each stored run, with what tells it from the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from cbmlib.kit.cli.rerun import headline
from cbmlib.kit.experiments.params import dotted
from cbmlib.kit.store.record import Record, Run


def run_lines(records: Iterable[Record]) -> list[str]:
    """Name each run's schedules, and the settings in which it differs from most of its kind."""
    described = [(record, _settings(record.run)) for record in records]
    counts: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for record, settings in described:
        for name, value in settings.items():
            counts[record.run.recipe.model, record.run.recipe.dataset, name][value] += 1
    lines = []
    for record, settings in described:
        run = record.run
        metric, score = headline(record)
        notes = [value for name, value in settings.items() if name.endswith(".schedule")]
        for name, value in settings.items():
            seen = counts[run.recipe.model, run.recipe.dataset, name]
            is_usual = all(seen[value] > count for other, count in seen.items() if other != value)
            if not is_usual and not name.endswith(".schedule"):
                notes.append(f"{name}={value}")
        note = f" ({', '.join(notes)})" if notes else ""
        order = (run.recipe.model, run.recipe.dataset, [r.name for r in run.regimes], notes, run.seed)
        lines.append((order, f"{run.key}  {metric} {score:.3f}  {run.title}{note}"))
    return [line for _, line in sorted(lines)]


def _settings(run: Run) -> dict[str, str]:
    options = dotted({regime.name: regime.options for regime in run.regimes})
    settings = run.recipe.model_dump(mode="json") | options | {"precision": run.precision}
    return {name: str(value) for name, value in settings.items()}
