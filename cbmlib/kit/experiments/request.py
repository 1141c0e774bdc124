"""What the user asks for, from flags, Make variables, notebook parameters or a params file."""

import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from cbmlib.kit.experiments.arms import arm_name
from cbmlib.kit.experiments.named_data import is_a_data_set
from cbmlib.kit.experiments.own import Own, take_own
from cbmlib.kit.experiments.params import Profile, Tree, check_tree, dotted, load_profile, merged
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.project import project_folder, users_path
from cbmlib.kit.support.text import parse_yaml, read_yaml

EXECUTORS = ("local", "slurm")
MAX_SEEDS, MAX_SEED, MAX_SWEEP_POINTS = 10_000, 2**32 - 1, 1000
# `cbm run` tells its kernel when it began, since a time limit counts from there.
CLOCK_STARTED = "CBM_CLOCK_STARTED"

Names = str | int | Iterable[Any] | None


@dataclass(frozen=True)
class Request:
    profile: Profile
    data: Path | None
    results: Path
    models: list[str]
    datasets: list[str]
    regimes: list[str]  # each an arm, a regime, or regimes joined by "+"
    seeds: list[int]  # none: those of the plan
    settings: Tree
    regime_files: dict[str, Path]
    jobs: int | None
    executor: str
    force: bool
    seconds: float | None = None  # of the time limit
    deadline: float | None = None  # by time.time()
    until_epoch: int | None = None
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    search: bool = False
    baselines: list[str] = field(default_factory=list)
    keep_models: bool = False
    dry_run: bool = False
    fresh: bool = False
    train: bool = True
    own: Own = field(default_factory=Own)

    # The rest is set by the kit, and not by the user.
    data_is_a_set: bool = False  # and not a folder in which data sets are looked for
    is_trial: bool = False  # its runs are the ones that a search tries
    winners: tuple[str, ...] = ()  # after a search, the only points of the sweep that are kept

    @property
    def seeds_or_usual(self) -> tuple[int, ...]:
        return tuple(self.seeds) or self.profile.seeds

    @property
    def data_folder(self) -> Path:
        """The folder under which data sets are looked for by name."""
        if self.data is None:
            return project_folder() / "data"
        return self.data.parent if self.data.is_file() else self.data

    @property
    def weights_home(self) -> Path:
        """The folder that holds `weights/`. Nothing is put into a data set, or beside one."""
        if self.data_is_a_set and not (self.data_folder / "weights").is_dir():
            return project_folder() / "data"
        return self.data_folder

    @property
    def profile_folder(self) -> Path:
        return self.results / self.profile.name

    @property
    def runs_folder(self) -> Path:
        return self.profile_folder / "runs"

    def model_file(self, key: str) -> Path:
        return self.profile_folder / "models" / f"{key}.safetensors"

    def with_time_from_now(self) -> "Request":
        """Under `cbm run`, the limit is the whole command's. A cell that is run again gets it anew."""
        if self.seconds is None or os.environ.get(CLOCK_STARTED):
            return self
        return replace(self, deadline=time.time() + self.seconds)


def cache_folder(results: Path) -> Path:
    return Path(os.environ.get("CBM_CACHE") or results / "cache").absolute()


def default_profile(executor: str | None = None) -> tuple[str, str]:
    """Return the profile to take when none is named, and why."""
    if (executor or "").lower() == "slurm":
        return "paper", "the runs go to a cluster"
    if torch.cuda.is_available():
        return "paper", "a CUDA GPU was found"
    return "demo", "no CUDA GPU was found"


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
    baseline: Names = None,
    keep_models: bool = False,
    skip_unreadable: bool = False,
    dry_run: bool = False,
    fresh: bool = False,
    train: bool = True,
) -> Request:
    """Check everything that can be checked without data. An argument outranks the params file."""
    _check_switches(force=force, search=search, keep_models=keep_models, skip_unreadable=skip_unreadable)
    _check_switches(dry_run=dry_run, fresh=fresh, train=train)
    executor = str(executor or "local").strip().lower()
    if executor not in EXECUTORS:
        raise unknown("executor", executor, EXECUTORS)
    chosen_profile = load_profile(str(profile or default_profile(executor)[0]))
    data_path = _path(data) if data else None
    results_path = _path(results or "results")

    regime_files: dict[str, Path] = {}
    from_file: Tree = {}
    own = Own()
    if params:
        from_file = read_yaml(_path(params))
        own = take_own(from_file, _path(params), regime_files, results_path / chosen_profile.name)

    def given_or_in_file(name: str, given: Any) -> Any:
        in_file = from_file.pop(name, None)  # What remains of the file are settings.
        return in_file if _is_blank(given) else given

    model_names = _names("MODELS", given_or_in_file("models", models))
    dataset_names = _names("DATASETS", given_or_in_file("datasets", datasets))
    regime_names = _names("REGIMES", given_or_in_file("regimes", regimes))
    named_seeds = _seeds(_names("SEEDS", given_or_in_file("seeds", seeds)))
    sweep = given_or_in_file("sweep", sweep)
    baselines = _names("BASELINE", given_or_in_file("baseline", baseline))
    arms = [arm_name(item, regime_files) for item in regime_names]

    all_settings = merged([check_tree(from_file, str(params)), check_tree(_typed(settings), "SET")])
    if skip_unreadable:
        all_settings["skip_unreadable"] = True
    started = float(os.environ.get(CLOCK_STARTED) or time.time())
    seconds = None if _is_blank(hours) else _seconds(hours)
    return Request(
        profile=chosen_profile,
        data=data_path,
        results=results_path,
        models=list(dict.fromkeys(name.lower() for name in model_names)),
        datasets=dataset_names,
        regimes=list(dict.fromkeys(arms)),
        seeds=named_seeds,
        settings=all_settings,
        regime_files=regime_files,
        jobs=None if _is_blank(jobs) else _whole_number("JOBS", jobs, 1),
        executor=executor,
        force=force,
        seconds=seconds,
        deadline=started + seconds if seconds else None,
        until_epoch=None if _is_blank(until_epoch) else _whole_number("UNTIL_EPOCH", until_epoch, 1),
        sweep=_sweep(sweep or {}),
        search=search,
        baselines=[arm_name(item, regime_files) for item in baselines],
        keep_models=keep_models,
        dry_run=dry_run,
        fresh=fresh,
        train=train,
        own=own,
        data_is_a_set=data_path is not None and is_a_data_set(data_path, results_path),
    )


def _check_switches(**switches: object) -> None:
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise UserError(f"{name} should be True or False, got {value!r}")


def _typed(settings: object) -> Mapping[str, Any]:
    typed = parse_settings(settings) if isinstance(settings, str) else settings or {}
    if not isinstance(typed, Mapping):
        raise UserError(f"SET takes text such as 'epochs=10 cbm.grid=8', or a dict, got {settings!r}")
    return typed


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
        texts = _assignments(given, "SWEEP")
        given = {name: parse_yaml(f"[{text}]", f"SWEEP {name}") for name, text in texts.items()}
    if not isinstance(given, Mapping):
        raise UserError(f"SWEEP takes text such as 'cbm.grid=2,4,8', or a dict of lists, got {given!r}")
    sweep: dict[str, list[Any]] = {}
    for name, values in dotted(given).items():
        is_a_list = isinstance(values, Iterable) and not isinstance(values, str)
        listed = list(islice(values, MAX_SWEEP_POINTS + 1)) if is_a_list else []
        if not listed:
            raise UserError(f"SWEEP: {name} needs a list of values, as in cbm.grid=2,4,8")
        sweep[name] = list({repr(value): value for value in listed}.values())  # each value once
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
        first = _whole_number("SEEDS", ends[1] if ends else item, 0)
        last = _whole_number("SEEDS", ends[2] if ends else item, 0)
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
    return users_path(path)


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _names(variable: str, value: Names) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = str(value).split(",")
    items = [
        str(getattr(item, "name", item) if isinstance(item, type) else item).strip()
        for item in islice(value, MAX_SEEDS + 1)
    ]
    if len(items) > MAX_SEEDS:
        raise UserError(f"{variable} has more than the limit of {MAX_SEEDS:,} items; give fewer")
    return [item for item in items if item]


def _whole_number(name: str, value: object, low: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value).strip()) or int(str(value)) < low:
        raise UserError(f"{name} takes whole numbers from {low} up, got '{value}'")
    return int(str(value))
