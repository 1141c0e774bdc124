"""The notebooks as the kit reads them: which there are, and the experiment in each one's tagged cell."""

import json
from pathlib import Path
from typing import Any, cast

from cbmlib import kit
from cbmlib.kit.experiments.experiment import Experiment
from cbmlib.kit.experiments.own import copied_experiments
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import SHIPPED, kit_file, kit_names
from cbmlib.kit.support.tracebacks import first_line

_RENEW = "if it is from an earlier cbmlib, move it away, run `cbm copy`, and carry your edits over"


def notebook_file(target: str) -> Path:
    """An experiment that is written in YAML has no notebook of its own."""
    path = kit_file(f"notebooks/{target}.ipynb")
    return path if path.is_file() else kit_file("notebooks/experiment.ipynb")


def code_cells(path: Path, tag: str | None = None) -> list[dict[str, Any]]:
    try:
        cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a whole notebook ({error}); remove it, and run `cbm copy`") from None
    cells = [{"source": "".join(cell["source"]), "tags": cell["metadata"].get("tags", [])} for cell in cells]
    return [cell for cell in cells if tag is None or tag in cell["tags"]]


def tagged_source(path: Path, tag: str) -> str:
    cells = code_cells(path, tag)
    if len(cells) != 1:
        raise UserError(f"{path} has {len(cells) or 'no'} cells tagged '{tag}'; tag one, or {_RENEW}")
    return str(cells[0]["source"])


def notebook_parameters(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Give each option to the notebook's parameter of its name, and those that are left to `options`."""
    declared: dict[str, Any] = {}
    exec(tagged_source(path, "parameters"), declared)
    if "options" not in declared:
        raise UserError(f"{path} has no parameter `options`, so it would ignore the flags; {_RENEW}")
    left = {name: value for name, value in options.items() if name not in declared and name != "name"}
    others = {name: value for name, value in left.items() if value is not None}
    return {name: value for name, value in options.items() if name in declared} | {"options": others}


def experiment_names() -> list[str]:
    """Return the targets that train."""
    names = kit_names("notebooks", ".ipynb")
    paths = {name: (SHIPPED / f"notebooks/{name}.ipynb", notebook_file(name)) for name in names}
    # The kit's own notebook says so too, so that an earlier copy of it is refused and not passed over.
    tagged = [
        name for name, both in paths.items() if any(p.is_file() and code_cells(p, "experiment") for p in both)
    ]
    written = [name for name, entry in copied_experiments().items() if not entry.search]
    return list(dict.fromkeys([*tagged, *written]))


def targets_of_the_report(request: Request) -> list[str]:
    """Return the paper's tables and figures, and then each other experiment that names its data."""
    trained = experiment_names()
    names = {
        *trained,
        *(name for name in kit_names("notebooks", ".ipynb") if name.startswith(("table", "figure"))),
    }
    targets = []
    for name in sorted(
        names, key=lambda name: (not name.startswith("table"), not name.startswith("figure"), name)
    ):
        experiment = find_experiment(name, request) if name in trained else None
        is_offered = experiment and (not experiment.profiles or request.profile.name in experiment.profiles)
        if experiment is None or (is_offered and experiment.datasets):
            targets.append(name)
    return targets


def find_experiment(name: str, request: Request) -> Experiment:
    own = request.own.experiment
    if own and name in ("experiment", own.name):
        return own
    if name == "experiment":
        raise UserError("set PARAMS to a file with an `experiment` section (docs/extending.md)")
    path = kit_file(f"notebooks/{name}.ipynb")
    if not path.is_file():
        if name not in copied_experiments():
            raise unknown("experiment", name, experiment_names())
        entry = copied_experiments()[name]
        return Experiment(name, datasets=entry.datasets, profiles=entry.profiles)  # Its design adds the rest.
    source, names = tagged_source(path, "experiment"), {"kit": kit, "__name__": "__main__"}
    try:
        exec(source, names)
        return cast(Experiment, names["experiment"])
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{path}: the cell tagged 'experiment' must set `experiment`, with no name but `kit` from "
            f"another cell ({first_line(error)})"
        ) from None
