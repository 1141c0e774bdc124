"""Where each released module and name lives now. Importing an old path gives the new module."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any

# Below cbmlib, and below cbmlib.kit.
MODULES = {
    "cli": "cli.arguments",
    "commands": "cli.commands",
    "data": "data",
    "data.annotations": "detection.annotations",
    "data.cache": "data.cache",
    "data.catalog": "data.catalog",
    "data.dataset": "data.dataset",
    "data.detection": "detection.dataset",
    "data.download": "data.download",
    "data.folders": "data.folders",
    "data.images": "data.images",
    "data.layouts": "data.layouts",
    "data.leases": "data.leases",
    "data.manifest": "data.manifest",
    "data.offline": "data.offline",
    "data.shapes": "detection.shapes",
    "data.source": "data.source",
    "data.splits": "data.splits",
    "data.volumes": "data.volumes",
    "errors": "support.errors",
    "extras": "support.extras",
    "files": "support.files",
    "headless": "cli.headless",
    "models": "models",
    "models.resnets": "models.resnets",
    "models.similarity": "models.similarity",
    "models.timm_models": "models.timm_models",
    "models.transformers_models": "models.transformers_models",
    "models.weights": "models.weights",
    "regimes": "regimes",
    "regimes.base": "regimes.base",
    "regimes.cbm": "regimes.cbm",
    "regimes.cbs": "regimes.cbs",
    "regimes.cutmix": "regimes.cutmix",
    "regimes.efficienttrain": "regimes.efficienttrain",
    "regimes.lerac": "regimes.lerac",
    "regimes.lscl": "regimes.lscl",
    "regimes.pspd": "regimes.pspd",
    "reporting": "reporting",
    "reporting.captions": "reporting.captions",
    "reporting.claims": "reporting.claims",
    "reporting.display": "reporting.display",
    "reporting.explorer": "reporting.explorer",
    "reporting.formats": "reporting.formats",
    "reporting.galleries": "reporting.galleries",
    "reporting.method_plots": "reporting.method_plots",
    "reporting.plots": "reporting.plots",
    "reporting.published": "reporting.published",
    "reporting.report": "reporting.report",
    "reporting.settings_tables": "reporting.settings_tables",
    "reporting.statistics": "reporting.statistics",
    "reporting.style": "reporting.style",
    "reporting.tables": "reporting.tables",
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
    "training.augment": "training.augment",
    "training.checkpoint": "training.checkpoint",
    "training.classification": "training.classification",
    "training.compiled": "training.compiled",
    "training.detection": "detection.offline",
    "training.feeding": "training.feeding",
    "training.metrics": "training.metrics",
    "training.optimiser": "training.optimiser",
    "training.step": "training.step",
    "training.task": "training.task",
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
_PACKAGES = {old.partition(".")[0] for old in MODULES if "." in old}


class MovedModules:
    """The finder and loader of the old paths."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "cbmlib" or old not in MODULES:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=old in _PACKAGES)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("cbmlib.")
        home = import_module(f"cbmlib.kit.{MODULES[old]}")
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
        spec: Any = find_spec(f"cbmlib.kit.{MODULES[name.removeprefix('cbmlib.')]}")
        code: CodeType = spec.loader.get_code(spec.name)
        return code


# First, or an editable install would be asked for folders that are gone.
sys.meta_path.insert(0, MovedModules())
