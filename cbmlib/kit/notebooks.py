"""The notebooks as the kit reads them: which there are, and the experiment in each one's tagged cell."""

import ast
import json
import re
from pathlib import Path
from typing import Any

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
        cells = [{"source": "".join(c["source"]), "tags": c["metadata"].get("tags", [])} for c in cells]
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None
    return [cell for cell in cells if tag is None or tag in cell["tags"]]


def damaged(path: Path, error: Exception) -> UserError:
    return UserError(
        f"{path} is not a whole notebook ({first_line(error)}); "
        "save it as UTF-8 with no merge conflict, or move it away and run `cbm copy`"
    )


def _tagged_code(path: Path, tag: str) -> ast.Module:
    """Return the cell's Python, without the %magics and !commands that only a kernel can run."""
    cells = code_cells(path, tag)
    if len(cells) != 1:
        raise UserError(f"{path} has {len(cells) or 'no'} cells tagged '{tag}'; tag one, or {_RENEW}")
    try:
        return ast.parse(re.sub(r"(?m)^[%!].*", "", cells[0]["source"]))
    except SyntaxError as error:
        raise UserError(f"{path}, cell tagged '{tag}', line {error.lineno}: {error.msg}; mend it") from None


def notebook_parameters(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Give each option to the notebook's parameter of its name, and those that are left to `options`."""
    nodes = ast.walk(_tagged_code(path, "parameters"))
    declared = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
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
    code, names = _tagged_code(path, "experiment"), {"kit": kit, "__name__": "__main__"}
    try:
        exec(compile(code, path, "exec"), names)
        if not isinstance(experiment := names["experiment"], Experiment):
            raise TypeError("it is no kit.Experiment")
        return experiment
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{path}: the cell tagged 'experiment' must set `experiment`, with no name but `kit` from "
            f"another cell ({first_line(error)})"
        ) from None
