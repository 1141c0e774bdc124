"""What the user asks for, from flags, Make variables, notebook parameters or a params file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from cbmlib.kit.experiments.params import Profile, Tree, check_tree, load_profile, merged
from cbmlib.kit.regimes import load_regime_file
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.text import parse_yaml, read_yaml

EXECUTORS = ("local", "slurm")
_LISTS = ("models", "datasets", "regimes", "seeds")

Names = str | int | list[Any] | tuple[Any, ...] | None


@dataclass(frozen=True)
class Request:
    profile: Profile
    data: Path | None
    results: Path
    models: list[str]
    datasets: list[str]
    regimes: list[str]  # each an arm, a regime, or regimes joined by "+"
    seeds: list[int]
    settings: Tree
    regime_files: dict[str, Path]
    jobs: int | None
    executor: str
    force: bool

    @property
    def data_folder(self) -> Path:
        """Return the folder under which known data sets and weights are looked for."""
        if self.data is None:
            return project_folder() / "data"
        return self.data.parent if self.data.is_file() else self.data

    @property
    def output(self) -> Path:
        return self.results / self.profile.name


def default_profile(executor: str | None = None) -> tuple[str, str]:
    """Return the profile to take when none is named, and why."""
    if (executor or "").lower() == "slurm":
        return "paper", "the runs go to a cluster"
    return (
        ("paper", "a CUDA GPU was found") if torch.cuda.is_available() else ("demo", "no CUDA GPU was found")
    )


def make_request(
    profile: str | None = None,
    *,
    data: str | Path | None = None,
    results: str | Path | None = None,
    models: Names = None,
    datasets: Names = None,
    regimes: Names = None,
    seeds: Names = None,
    params: str | Path | None = None,
    settings: str | Mapping[str, Any] | None = None,
    jobs: str | int | None = None,
    executor: str | None = None,
    force: bool = False,
) -> Request:
    """Check everything that can be checked without data. An argument outranks the params file."""
    from_file = read_yaml(_path(params)) if params else {}
    in_file = {name: from_file.pop(name, None) for name in _LISTS}
    given = dict(zip(_LISTS, (models, datasets, regimes, seeds), strict=True))
    lists = {name: _names(in_file[name] if given[name] in (None, "") else given[name]) for name in _LISTS}

    files: dict[str, Path] = {}
    arms = [
        "+".join(_regime_name(part.strip(), files) for part in item.split("+")) for item in lists["regimes"]
    ]
    typed = parse_settings(settings) if isinstance(settings, str) else settings or {}
    executor = (executor or "local").strip().lower()
    if executor not in EXECUTORS:
        raise unknown("executor", executor, EXECUTORS)
    if not isinstance(force, bool):
        raise UserError(f"force should be True or False, got {force!r}")
    chosen = load_profile(profile or default_profile(executor)[0])
    return Request(
        profile=chosen,
        data=_path(data) if data else None,
        results=_path(results or "results"),
        models=list(dict.fromkeys(name.lower() for name in lists["models"])),
        datasets=lists["datasets"],
        regimes=list(dict.fromkeys(arms)),
        seeds=list(dict.fromkeys(_whole_number("SEEDS", seed, 0) for seed in lists["seeds"]))
        or list(chosen.seeds),
        settings=merged([check_tree(from_file, str(params)), check_tree(typed, "SET")]),
        regime_files=files,
        jobs=None if jobs in (None, "") else _whole_number("JOBS", jobs, 1),
        executor=executor,
        force=force,
    )


def parse_settings(text: str) -> Tree:
    """Read `epochs=10 cbm.grid=8 rate_drops=[0.5, 0.8]`. A value runs up to the next name."""
    before, *parts = re.split(r"(?:^|,?\s+|,)([A-Za-z_][\w.]*)\s*=", text.strip())
    if before:
        raise UserError(f"SET: expected name=value, got '{before}'")
    names = [name.lower() for name in parts[::2]]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"SET: '{name}' is given twice; keep one")
    return {name: parse_yaml(value, f"SET {name}") for name, value in zip(names, parts[1::2], strict=True)}


def _path(path: str | Path) -> Path:
    return project_folder() / Path(path).expanduser()


def _names(value: Names) -> list[str]:
    items = value if isinstance(value, (list, tuple)) else [] if value is None else str(value).split(",")
    return [name for item in items if (name := str(item).strip())]


def _regime_name(part: str, files: dict[str, Path]) -> str:
    if not part.lower().endswith(".py"):
        return part.lower()
    name = load_regime_file(_path(part))
    files[name] = _path(part)
    return name


def _whole_number(name: str, value: object, low: int) -> int:
    if not re.fullmatch(r"[0-9]+", str(value).strip()) or int(str(value)) < low:
        raise UserError(f"{name} takes whole numbers from {low} up, got '{value}'")
    return int(str(value))
