"""A summary of the committed runs, which the notebooks show to a visitor who runs nothing.

It is a file of its own because a user's runs rewrite the tables beside the records.
`python -m cbmlib.kit.reporting.committed` writes it anew, and the notebooks' stored outputs with it.
"""

import json
import re
import textwrap

from cbmlib.kit.support.files import write_text
from cbmlib.kit.support.project import SHIPPED

SUMMARY = SHIPPED / "results" / "summary.json"
_CALL = re.compile(r'kit\.committed\("(\w+)"\)')


class _Shown(str):
    """Text that a cell shows as it is. Printing it would mix it into a command's own output."""

    def __repr__(self) -> str:
        return str.__str__(self)


def committed(name: str) -> str:
    """Return the committed result of an experiment, or "claims", beside what was published."""
    return _Shown("\n".join(json.loads(SUMMARY.read_bytes())[name]))


def summary(results_folder: object = SHIPPED / "results") -> dict[str, list[str]]:
    import pandas as pd

    from cbmlib.kit.analysis.gathering import gather
    from cbmlib.kit.analysis.published import Published
    from cbmlib.kit.analysis.statistics import mean_and_deviation
    from cbmlib.kit.experiments.request import make_request
    from cbmlib.kit.reporting.cells import spread_text
    from cbmlib.kit.reporting.claims import judge

    request = make_request("cpu", results=str(results_folder))
    experiments, paper = gather(request), gather(make_request("paper", results=str(results_folder)))
    verdicts = [f"{judgement.verdict:<14}{judgement.claim.text}" for judgement in judge(experiments)]
    found = {"claims": verdicts}
    for results in experiments:
        name, metric, rows = results.design.experiment.name, results.metrics[0], []
        column = next(iter(results.by_pair().values()))
        at_full_size = next((r for r in paper if r.design.experiment.name == name), results)
        published = Published(at_full_size.design)
        theirs = at_full_size.by_pair()
        their_column = theirs.get(results.conditions[0].condition.pair) or next(iter(theirs.values()))
        same_data = (
            next(iter(their_column.values())).condition.dataset == results.conditions[0].condition.dataset
        )
        for arm, result in column.items():
            values, digits = list(result.values(metric).values()), 3 if metric == "map50" else 2
            measured = (
                f"{spread_text(*mean_and_deviation(values), digits)} (n={len(values)})"
                if values
                else "not run"
            )
            figure = published.score_for(their_column[arm].condition, metric) if arm in their_column else None
            figure = figure if same_data or not results.records else None
            rows.append(
                [result.condition.arm.label, measured, spread_text(*figure[:2], digits) if figure else "-"]
            )
        frame = pd.DataFrame(rows, columns=[metric, "measured", "published"])
        ours, their = (next(iter(arms.values())).condition for arms in (column, their_column))
        note = f"No run is committed. `make {name} PROFILE=cpu` makes some."
        if records := [record for result in column.values() for record in result.finished.values()]:
            seeds, hardware = (
                sorted(set(values))
                for values in zip(*((r.run.seed, r.hardware) for r in records), strict=True)
            )
            note = (
                f"Measured: {ours.model_label}, {ours.dataset.label}, in the reduced cpu profile, with seeds "
                f"{seeds[0]} to {seeds[-1]} on {'; '.join(hardware)}."
            )
        if frame.published.eq("-").all():
            frame = frame.drop(columns="published")
        else:
            note += (
                f" Published: {their.model_label}, {their.dataset.label}, under the paper's full protocol."
            )
        found[name] = [*frame.to_string(index=False).splitlines(), *textwrap.wrap(note, 100)]
    return found


def refresh() -> None:
    write_text(SUMMARY, json.dumps(summary(), indent=1, ensure_ascii=False) + "\n")
    for path in SHIPPED.glob("notebooks/*.ipynb"):
        notebook = json.loads(path.read_bytes())
        for cell in notebook["cells"]:
            if call := _CALL.search("".join(cell["source"])):
                shown = {"text/plain": committed(call[1]).splitlines(keepends=True)}
                output = {
                    "data": shown,
                    "execution_count": 1,
                    "metadata": {},
                    "output_type": "execute_result",
                }
                cell |= {"execution_count": 1, "outputs": [output]}
                write_text(path, json.dumps(notebook, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    refresh()
