"""Where each released module and name lives now. Importing an old path gives the new module."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any

# Below cbmlib, and below cbmlib.kit. A package's other modules went with it, under their own names.
MODULES = {
    "cli": "cli.arguments",
    "commands": "cli.commands",
    "data": "data",
    "data.annotations": "detection.annotations",
    "data.detection": "detection.dataset",
    "data.shapes": "detection.shapes",
    "errors": "support.errors",
    "extras": "support.extras",
    "files": "support.files",
    "headless": "cli.headless",
    "models": "models",
    "regimes": "regimes",
    "reporting": "reporting",
    "runs": "experiments",
    "runs.class_similarity": "experiments.class_similarity",
    "runs.cost": "experiments.cost",
    "runs.design": "experiments.design",
    "runs.hardware": "executors.hardware",
    "runs.inputs": "experiments.inputs",
    "runs.job": "executors.job",
    "runs.listing": "cli.listing",
    "runs.local": "executors.local",
    "runs.params": "experiments.params",
    "runs.preview": "experiments.preview",
    "runs.progress": "executors.progress",
    "runs.record": "store.record",
    "runs.request": "experiments.request",
    "runs.rerun": "cli.rerun",
    "runs.results": "experiments.results",
    "runs.slurm": "executors.slurm",
    "runs.store": "store.folder",
    "runs.study": "experiments.study",
    "runs.worker": "executors.worker",
    "settings": "support.settings",
    "text": "support.text",
    "training": "training",
    "training.detection": "detection.offline",
    "training.voc_metric": "detection.voc_metric",
    "training.yolo": "detection.curriculum",
    "training.yolo_data": "detection.loader",
    "training.yolo_run": "detection.trainer",
}
# Names that left their module or were renamed. The new place is below cbmlib.
NAMES = {
    "reporting.published": {"Figure": "kit.reporting.published:PublishedScore"},
    "runs.design": {"Cell": "kit.experiments.design:Condition"},
    "runs.results": {
        "CellResult": "kit.experiments.results:ConditionResult",
        "stored_results": "kit.experiments.identity:stored_results",
        "with_stored_pairs": "kit.experiments.identity:with_stored_pairs",
    },
    "training.yolo": {
        "CBMTrainer": "integrations.ultralytics:CBMTrainer",
        "cbm_trainer": "integrations.ultralytics:cbm_trainer",
    },
}
_PACKAGES = ("data", "models", "regimes", "reporting", "runs", "training")


def _home(name: str) -> str:
    old = name.removeprefix("cbmlib.")
    return f"cbmlib.kit.{MODULES.get(old, old)}"


class MovedModules:
    """The finder and loader of the old paths."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "cbmlib" or old.partition(".")[0] not in MODULES:
            return None
        if old not in MODULES and (old.startswith("runs.") or not find_spec(_home(name))):
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=old in _PACKAGES)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("cbmlib.")
        home = import_module(_home(old))
        if old in _PACKAGES:
            # An old package's modules have gone to several new ones, so it only lends its own names.
            own = {n: v for n, v in vars(home).items() if not isinstance(v, ModuleType)}
            vars(module).update({n: v for n, v in own.items() if n == "__all__" or n[:2] != "__"})
            return
        for name, place in NAMES.get(old, {}).items():
            path, _, new_name = place.partition(":")
            setattr(home, name, getattr(import_module(f"cbmlib.{path}"), new_name))
        sys.modules[module.__name__] = home

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        spec: Any = find_spec(_home(name))
        code: CodeType = spec.loader.get_code(spec.name)
        return code


# First, or an editable install would be asked for folders that are gone.
sys.meta_path.insert(0, MovedModules())
