"""Turning a cell into jobs: finding its data and weights, and trying its regimes before training."""

import os
from pathlib import Path

import torch

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.detection.dataset import DetectionSet
from cbmlib.kit.executors.hardware import supports_bf16
from cbmlib.kit.executors.job import Job
from cbmlib.kit.experiments.class_similarity import similarity_file
from cbmlib.kit.experiments.design import Condition
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.models.weights import find_weights, weights_digest
from cbmlib.kit.regimes import REGISTRY, Context, build_regime
from cbmlib.kit.store.record import Run
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import file_digest


def cache_folder(results: Path) -> Path:
    return Path(os.environ.get("CBM_CACHE") or results / "cache").absolute()


def prepare_dataset(cell: Condition, data: Path, cache: Path) -> Dataset | DetectionSet:
    """Find, check and decode the cell's data, whatever its kind."""
    dataset: Dataset | DetectionSet = cell.kind.prepare(
        cell.dataset, cell.recipe, cell.resources, data, cache
    )
    return dataset


def check_regimes(cell: Condition) -> None:
    """Build the cell's regimes once, so that options which do not fit stop the command early."""
    recipe, kind = cell.recipe, cell.kind
    context = Context(recipe, 2, 2, kind.shape(recipe), torch.device("cpu"), detection=kind.has_boxes)
    for regime in cell.regimes:
        build_regime(regime.name, regime.options, context)


class Inputs:
    def __init__(self, request: Request, remote_gpu: bool | None = None) -> None:
        """`remote_gpu` says whether a cluster's nodes have one; None means this machine."""
        self.request, self.remote_gpu = request, remote_gpu
        self._datasets: dict[object, Dataset | DetectionSet] = {}

    def dataset(self, cell: Condition) -> Dataset | DetectionSet:
        entry, recipe = cell.dataset, cell.recipe
        key = (entry, entry.stored_side(recipe.side), recipe.volume_shape, recipe.volume_fit)
        if key not in self._datasets:
            dataset = prepare_dataset(cell, self.request.data_folder, cache_folder(self.request.results))
            print(
                f"{entry.label}: {dataset.summary()}",
                *(f"  warning: {w}" for w in dataset.warnings),
                sep="\n",
                flush=True,
            )
            self._datasets[key] = dataset
        return self._datasets[key]

    def device(self, cell: Condition) -> str:
        has_gpu = torch.cuda.is_available() if self.remote_gpu is None else self.remote_gpu
        if cell.resources.device == "cuda" and not has_gpu:
            raise UserError("device is cuda, but no CUDA GPU was found; set device=auto")
        return "cuda" if has_gpu and cell.resources.device != "cpu" else "cpu"

    def jobs(self, cell: Condition) -> list[Job]:
        request, resources, device = self.request, cell.resources, self.device(cell)
        dataset = self.dataset(cell)
        files = {r.name: request.regime_files[r.name] for r in cell.regimes if r.name in request.regime_files}
        inputs = {"data": dataset.fingerprint} | {
            name: file_digest(path)[:20] for name, path in files.items()
        }
        weights = matrix = None
        if cell.recipe.pretrained:
            weights = find_weights(cell.recipe.model, request.data_folder, resources.weights).absolute()
            inputs["weights"] = weights_digest(weights)
        for regime in cell.regimes:
            if source := REGISTRY[regime.name].similarity_source(regime.options):
                matrix, inputs["similarity"] = similarity_file(source, cell, dataset, request.data_folder)
        precision = resources.precision
        if precision == "auto":
            precision = "bf16" if device == "cuda" and (self.remote_gpu or supports_bf16()) else "fp32"
        return [
            Job(
                run=Run(
                    recipe=cell.recipe, regimes=cell.regimes, seed=seed, precision=precision, inputs=inputs
                ),
                title=f"{cell.recipe.model} {cell.dataset.name} {cell.arm.name} seed {seed}",
                profile=request.profile.name,
                store=request.output / "runs",
                data=dataset.folder,
                device=device,
                compile=device == "cuda" if resources.compile is None else resources.compile,
                threads=resources.threads,
                weights=weights,
                similarity=matrix,
                regime_files=tuple(files.values()),
            )
            for seed in cell.seeds or request.seeds
        ]
