"""Turning a cell into jobs: finding its data and weights, and trying its regimes before training."""

import os
from pathlib import Path

import torch

from cbmlib.data import catalog
from cbmlib.data.dataset import Dataset
from cbmlib.data.detection import DetectionSet, prepare_detection
from cbmlib.errors import UserError
from cbmlib.files import file_digest
from cbmlib.models.weights import find_weights, weights_digest
from cbmlib.regimes import Context, build_regime
from cbmlib.runs.class_similarity import similarity_file
from cbmlib.runs.design import Cell
from cbmlib.runs.hardware import supports_bf16
from cbmlib.runs.job import Job
from cbmlib.runs.record import Run
from cbmlib.runs.request import Request


def cache_folder(results: Path) -> Path:
    return Path(os.environ.get("CBM_CACHE") or results / "cache").absolute()


def prepare_dataset(cell: Cell, data: Path, cache: Path) -> Dataset | DetectionSet:
    """Find, check and decode the cell's data, whatever its kind."""
    prepare = prepare_detection if cell.dataset.kind == "detection" else catalog.prepare
    return prepare(cell.dataset, cell.recipe, cell.resources, data, cache)


def check_regimes(cell: Cell) -> None:
    """Build the cell's regimes once, so that options which do not fit stop the command early."""
    recipe, kind = cell.recipe, cell.dataset.kind
    shape = recipe.volume_shape if kind == "volumes" else (recipe.side, recipe.side)
    context = Context(recipe, 2, 2, shape, torch.device("cpu"), detection=kind == "detection")
    for regime in cell.regimes:
        build_regime(regime.name, regime.options, context)


class Inputs:
    def __init__(self, request: Request, remote_gpu: bool | None = None) -> None:
        """`remote_gpu` says whether a cluster's nodes have one; None means this machine."""
        self.request, self.remote_gpu = request, remote_gpu
        self._datasets: dict[object, Dataset | DetectionSet] = {}

    def dataset(self, cell: Cell) -> Dataset | DetectionSet:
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

    def device(self, cell: Cell) -> str:
        has_gpu = torch.cuda.is_available() if self.remote_gpu is None else self.remote_gpu
        if cell.resources.device == "cuda" and not has_gpu:
            raise UserError("device is cuda, but no CUDA GPU was found; set device=auto")
        return "cuda" if has_gpu and cell.resources.device != "cpu" else "cpu"

    def jobs(self, cell: Cell) -> list[Job]:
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
            if regime.name == "lscl":
                matrix, inputs["similarity"] = similarity_file(
                    regime.options["similarity"], cell, dataset, request.data_folder
                )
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
            for seed in request.seeds
        ]
