"""Which models and data sets an experiment runs on: the user's, the paper's, or stand-ins for those."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from cbmlib.kit.data.catalog import CATALOG, Entry, find_entry, holds_class_folders, is_present, own_data
from cbmlib.kit.experiments.condition import model_tags
from cbmlib.kit.experiments.experiment import Case, Experiment
from cbmlib.kit.experiments.named_data import is_folder_of
from cbmlib.kit.experiments.params import Arm
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.models import VOLUME_MODELS, check_model_name
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.task_kinds import KINDS, task_kind

_LEAST_PHOTOGRAPH = 32  # px. Smaller arrays, such as digits, are trained from scratch.


@dataclass(frozen=True)
class Columns:
    models: list[str]
    datasets: list[Entry]
    # What this profile runs where the user names nothing.
    usual_models: list[str]
    usual_datasets: list[str]
    cased_arms: set[str]  # those that any case names, in any profile
    cases: list[Case]  # with the profile's stand-ins
    stands_in_for: dict[str, list[str]]
    without_features: list[str]  # the models for which the experiment's frozen arm is left out

    def offers(self, arm: Arm) -> bool:
        if all(self._lacks_features(model, arm) for model in self.models):
            return False
        return arm.name not in self.cased_arms or any(arm.name in case.arms for case in self.cases)

    def combines(self, model: str, data: Entry, arm: Arm) -> bool:
        """Say whether these three are run together. What no case names goes with every case."""
        if self._lacks_features(model, arm):
            return False
        if not self.cases:
            return True
        name = arm.swept_from or arm.name
        cases = self.cases
        if model in self.usual_models:
            cases = [case for case in cases if case.model == model]
        if data.name in self.usual_datasets:
            cases = [case for case in cases if case.dataset == data.name]
        if any(name in case.arms for case in self.cases):
            cases = [case for case in cases if name in case.arms]
        return bool(cases)

    def _lacks_features(self, model: str, arm: Arm) -> bool:
        return arm.set.get("fit_head") == "only" and model in self.without_features


def are_photographs(datasets: Iterable[Entry]) -> bool:
    return all(d.kind == "images" and d.stored_side(_LEAST_PHOTOGRAPH) == _LEAST_PHOTOGRAPH for d in datasets)


def columns_of(experiment: Experiment, request: Request) -> Columns:
    profile = request.profile
    name = experiment.name
    stands_in_for: dict[str, list[str]] = {}

    def stand_in(wanted: str) -> str:
        substitute = profile.substitutes.get(wanted.lower(), wanted)
        if substitute != wanted and wanted not in stands_in_for.setdefault(substitute, []):
            stands_in_for[substitute].append(wanted)
        return substitute

    cases = [
        replace(case, model=stand_in(case.model), dataset=stand_in(case.dataset))
        for case in experiment.cases
        if not case.profiles or profile.name in case.profiles
    ]
    if cases:
        usual_models = _distinct(case.model for case in cases)
        usual_datasets = _distinct(case.dataset for case in cases)
    else:
        usual_models = list(profile.models.get(name, ()))
        if not usual_models:
            usual_models = _distinct(map(stand_in, experiment.models))
        elif absent := [model for model in experiment.models if model not in usual_models]:
            stands_in_for[usual_models[0]] = absent
        usual_datasets = _distinct(profile.datasets.get(name) or map(stand_in, experiment.datasets))

    datasets = _with_distinct_names(_datasets(experiment, request, usual_datasets))
    trusted = usual_models if cases else profile.models.get(name, ())
    wants_weights = experiment.pretrained and request.settings.get("pretrained", True)
    names_no_model = usual_models == list(Experiment.models)
    if wants_weights and names_no_model and profile.evidence and are_photographs(datasets):
        usual_models = [experiment.pretrained]
    models = request.models or usual_models
    # Looking a name up imports timm. The profile's and the cases' own are known to be right.
    for model in models:
        if model not in trusted and f"{model}_3d" not in VOLUME_MODELS:
            check_model_name(model)
        _check_task(model, experiment)
    cased_arms = {arm for case in experiment.cases for arm in case.arms}
    plain = [model for model in models if "timm_pretrained" not in model_tags(model, request.settings)]
    plain = [] if request.regimes else plain  # An arm that the user names is never dropped.
    return Columns(models, datasets, usual_models, usual_datasets, cased_arms, cases, stands_in_for, plain)


def model_for(model: str, dataset: Entry) -> str:
    """Return the form of `model` that takes this kind of data."""
    if dataset.kind == "volumes" and f"{model}_3d" in VOLUME_MODELS:
        return f"{model}_3d"
    if task_kind(model).data_kind != dataset.kind:
        fitting = next(kind for kind in KINDS if kind.data_kind == dataset.kind)
        models = ", ".join(fitting.models) or "resnet18 or any timm name"
        raise UserError(
            f"model '{model}' does not fit {dataset.label}, which is for {fitting.name}; "
            f"set MODELS to {models} in a target of that task"
        )
    return model


def _check_task(model: str, experiment: Experiment) -> None:
    task = task_kind(experiment.models[0] if experiment.models else model).name
    if task_kind(model).name != task:
        raise UserError(f"model '{model}' does not fit {experiment.name}, which is {task}; change MODELS")


def _datasets(experiment: Experiment, request: Request, usual: list[str]) -> list[Entry]:
    """The data that the user names is the data that is trained on."""
    data, folder = request.data, request.data_folder
    if request.datasets:
        named = [find_entry(name, folder) for name in request.datasets]
        if data and _would_be_ignored(data, named):
            raise UserError(f"both DATA ({data.name}) and DATASETS name data to train on; remove one")
        return named
    # An experiment of the user's may name folders that lie under DATA.
    lies_under_data = any(_lies_under(name, folder) for name in usual)
    is_named = request.data_is_a_set or not experiment.datasets
    if data and is_named and (data.is_file() or not lies_under_data):
        known = [CATALOG[name] for name in (*experiment.datasets, *usual) if name in CATALOG]
        stored = [entry for entry in known if entry.archives or entry.kaggle]
        return [entry for entry in stored if is_folder_of(entry, data)] or [own_data(data)]
    if not usual:
        raise UserError(f"{experiment.name} needs your data: set DATA to a folder of class folders")
    return [find_entry(name, folder) for name in usual]


def _lies_under(name: str, folder: Path) -> bool:
    try:
        path = find_entry(name, folder).path
    except UserError:
        return False
    return path is not None and path.is_relative_to(folder)


def _would_be_ignored(data: Path, datasets: list[Entry]) -> bool:
    """Say whether DATA is a data set, from which none of `datasets` comes."""
    if data.is_file():
        return True
    for entry in datasets:
        is_stored = entry.path or entry.archives or entry.kaggle
        if is_stored and is_present(entry, data):
            return False
    return holds_class_folders(data)


def _with_distinct_names(datasets: list[Entry]) -> list[Entry]:
    """Take each set once, and tell folders of one name apart by as much of their paths as that takes."""
    by_place = {data.path.resolve() if data.path else data.name: data for data in datasets}
    counts: Counter[str] = Counter()
    for data in by_place.values():
        counts.update({data.name.casefold(), data.label.casefold()})
    alike = [
        data.path.resolve() for data in by_place.values() if data.path and counts[data.label.casefold()] > 1
    ]
    if alike:
        # A lone folder that is called like a known set is named with its parent.
        shared = alike[0].parent.parent if len(alike) == 1 else os.path.commonpath([p.parent for p in alike])
        for path in alike:
            name = path.relative_to(shared).as_posix()
            by_place[path] = replace(by_place[path], name=name, label=name)
    return list(by_place.values())


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
