"""What the user asks for, from flags, Make variables, notebook parameters or a params file."""

import json
import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from cbmlib.kit.experiments.own import Own, arm_name, take_own
from cbmlib.kit.experiments.params import Profile, Tree, check_tree, dotted, load_profile, merged
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.text import parse_yaml, read_yaml

EXECUTORS = ("local", "slurm")
MAX_SEEDS, MAX_SEED, MAX_SWEEP_POINTS = 10_000, 2**32 - 1, 1000
# `cbm run` hands these over in the environment, so that they reach notebooks copied before they existed.
COMMAND_OPTIONS = "CBM_COMMAND_OPTIONS"
_LISTS = ("models", "datasets", "regimes", "seeds")

Names = str | int | Iterable[Any] | None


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
    deadline: float | None = None  # by time.time()
    until_epoch: int | None = None
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    search: bool = False
    winners: tuple[str, ...] = ()  # the only points of the sweep that are kept
    baseline: str | None = None
    keep_models: bool = False
    seeds_named: bool = False
    stand_ins_for: tuple[str, ...] = ()  # of `models` and `datasets`, those that the profile may replace
    own: Own = field(default_factory=Own)

    @property
    def data_folder(self) -> Path:
        """Return the folder under which known data sets and weights are looked for."""
        if self.data is None:
            return project_folder() / "data"
        return self.data.parent if self.data.is_file() else self.data

    @property
    def output(self) -> Path:
        return self.results / self.profile.name


def cache_folder(results: Path) -> Path:
    return Path(os.environ.get("CBM_CACHE") or results / "cache").absolute()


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
    hours: str | float | None = None,
    until_epoch: str | int | None = None,
    sweep: str | Mapping[str, Iterable[Any]] | None = None,
    search: bool = False,
    baseline: str | None = None,
    keep_models: bool = False,
) -> Request:
    """Check everything that can be checked without data. An argument outranks the params file."""
    command = json.loads(os.environ.get(COMMAND_OPTIONS, "{}"))
    hours, until_epoch = command.get("hours", hours), command.get("until_epoch", until_epoch)
    sweep, baseline = command.get("sweep", sweep), command.get("baseline", baseline)
    search, keep_models = command.get("search", search), command.get("keep_models", keep_models)

    files: dict[str, Path] = {}
    from_file = read_yaml(_path(params)) if params else {}
    own = take_own(from_file, _path(params), files) if params else Own()
    in_file = {name: from_file.pop(name, None) for name in (*_LISTS, "sweep", "baseline")}
    given = dict(zip(_LISTS, (models, datasets, regimes, seeds), strict=True))
    lists = {name: _names(name, in_file[name] if _is_blank(given[name]) else given[name]) for name in _LISTS}
    arms = [arm_name(item, project_folder(), files) for item in lists["regimes"]]
    baseline = baseline or in_file["baseline"]

    typed = parse_settings(settings) if isinstance(settings, str) else settings or {}
    if not isinstance(typed, Mapping):
        raise UserError(f"SET takes text such as 'epochs=10 cbm.grid=8', or a dict, got {settings!r}")
    executor = str(executor or "local").strip().lower()
    if executor not in EXECUTORS:
        raise unknown("executor", executor, EXECUTORS)
    for name, switch in (("force", force), ("search", search), ("keep_models", keep_models)):
        if not isinstance(switch, bool):
            raise UserError(f"{name} should be True or False, got {switch!r}")
    chosen = load_profile(str(profile or default_profile(executor)[0]))
    return Request(
        profile=chosen,
        data=_path(data) if data else None,
        results=_path(results or "results"),
        models=list(dict.fromkeys(name.lower() for name in lists["models"])),
        datasets=lists["datasets"],
        regimes=list(dict.fromkeys(arms)),
        seeds=_seeds(lists["seeds"]) or list(chosen.seeds),
        settings=merged([check_tree(from_file, str(params)), check_tree(typed, "SET")]),
        regime_files=files,
        jobs=None if _is_blank(jobs) else _whole_number("JOBS", jobs, 1),
        executor=executor,
        force=force,
        deadline=None if _is_blank(hours) else command.get("started", time.time()) + _seconds(hours),
        until_epoch=None if _is_blank(until_epoch) else _whole_number("UNTIL_EPOCH", until_epoch, 1),
        sweep=_sweep(sweep or in_file["sweep"] or {}),
        search=search,
        baseline=arm_name(str(baseline), project_folder(), files) if baseline else None,
        keep_models=keep_models,
        seeds_named=bool(lists["seeds"]),
        own=own,
    )


def parse_settings(text: str) -> Tree:
    """Read `epochs=10 cbm.grid=8 rate_drops=[0.5, 0.8]`. A value runs up to the next name."""
    return {name: parse_yaml(value, f"SET {name}") for name, value in _assignments(text, "SET").items()}


def _assignments(text: str, variable: str) -> dict[str, str]:
    before, *parts = re.split(r"(?:^|[,;]?\s+|[,;])([A-Za-z_][\w.]*)\s*=", text.strip())
    if before:
        raise UserError(f"{variable}: expected name=value, got '{before}'")
    names = [name.lower() for name in parts[::2]]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{variable}: '{name}' is given twice; keep one")
    return dict(zip(names, parts[1::2], strict=True))


def _sweep(given: object) -> dict[str, list[Any]]:
    if isinstance(given, str):
        given = {n: parse_yaml(f"[{text}]", f"SWEEP {n}") for n, text in _assignments(given, "SWEEP").items()}
    if not isinstance(given, Mapping):
        raise UserError(f"SWEEP takes text such as 'cbm.grid=2,4,8', or a dict of lists, got {given!r}")
    sweep: dict[str, list[Any]] = {}
    for name, values in dotted(given).items():
        listed = [] if isinstance(values, str) or not isinstance(values, Iterable) else values
        listed = list(islice(listed, MAX_SWEEP_POINTS + 1))
        if not listed:
            raise UserError(f"SWEEP: {name} needs a list of values, as in cbm.grid=2,4,8")
        sweep[name] = list({repr(value): value for value in listed}.values())
    if math.prod(map(len, sweep.values())) > MAX_SWEEP_POINTS:
        raise UserError(f"SWEEP has more than the limit of {MAX_SWEEP_POINTS:,} points; give fewer values")
    for name, values in sweep.items():
        for value in values:
            check_tree({name: value}, "SWEEP")
    return sweep


def _seeds(items: list[str]) -> list[int]:
    seeds: dict[int, None] = {}
    for item in items:
        ends = re.fullmatch(r"(\d+)\s*(?:-|\.\.)\s*(\d+)", item)
        first, last = (_whole_number("SEEDS", end, 0) for end in (ends.groups() if ends else (item, item)))
        if not first <= last <= MAX_SEED:
            raise UserError(
                f"SEEDS takes numbers up to {MAX_SEED:,} and rising ranges such as 0-4, got '{item}'"
            )
        seeds.update(dict.fromkeys(range(first, min(last, first + MAX_SEEDS) + 1)))
        if len(seeds) > MAX_SEEDS:
            raise UserError(f"SEEDS has more than the limit of {MAX_SEEDS:,} items; give fewer")
    return list(seeds)


def _seconds(hours: object) -> float:
    text = str(hours).strip().replace(",", ".")
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d+)?", text) or not 0 < float(text) < 1e5:
        raise UserError(f"HOURS takes a number above 0, such as 2 or 0.5, got '{hours}'")
    return 3600 * float(text)


def _path(path: str | Path) -> Path:
    if not isinstance(path, (str, Path)):
        raise UserError(f"DATA, RESULTS and PARAMS each take one path, got {path!r}")
    return project_folder() / Path(path).expanduser()


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _names(variable: str, value: Names) -> list[str]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = [] if value is None else str(value).split(",")
    items = list(islice(value, MAX_SEEDS + 1))
    if len(items) > MAX_SEEDS:
        raise UserError(f"{variable.upper()} has more than the limit of {MAX_SEEDS:,} items; give fewer")
    return [name for item in items if (name := str(item).strip())]


def _whole_number(name: str, value: object, low: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value).strip()) or int(str(value)) < low:
        raise UserError(f"{name} takes whole numbers from {low} up, got '{value}'")
    return int(str(value))
