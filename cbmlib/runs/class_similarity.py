"""LSCL's input: the matrix of class similarities, computed once and kept beside the data set."""

from pathlib import Path

import numpy as np

from cbmlib.data.dataset import Dataset, Split
from cbmlib.data.detection import DetectionSet
from cbmlib.errors import UserError
from cbmlib.files import atomic_write, digest_of
from cbmlib.models import similarity
from cbmlib.models.weights import NAME_ENCODER, hub_folder, weights_digest
from cbmlib.runs.design import Cell

_TOKENIZER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")


def similarity_file(source: str, cell: Cell, dataset: Dataset | DetectionSet, data: Path) -> tuple[Path, str]:
    """Return the matrix as a file in the cache, and the identity of its source."""
    recipe = cell.recipe
    if source == "file":
        if cell.resources.similarity_file is None:
            raise UserError("lscl.similarity is 'file'; set similarity_file to your matrix")
        matrix = similarity.from_file(Path(cell.resources.similarity_file), len(dataset.classes))
        identity = digest_of(matrix.tolist())
    elif source == "names":
        encoder = hub_folder(NAME_ENCODER, data / "weights" / "minilm", _TOKENIZER_FILES)
        identity = digest_of([weights_digest(encoder), [name.lower() for name in dataset.class_names]])
    else:
        identity = digest_of([source, recipe.train_images, recipe.evaluate_on])
    path = dataset.folder / f"similarity-{identity}.npy"
    if not path.exists():
        if source == "names":
            matrix = similarity.of_names(dataset.class_names, encoder)
        elif source == "class_means":
            matrix = similarity.of_class_means(
                dataset.mean_crops(recipe)
                if isinstance(dataset, DetectionSet)
                else _class_means(dataset.splits_for(recipe)[0], len(dataset.classes))
            )
        with atomic_write(path) as file:
            np.save(file, matrix)
    return path, identity


def _class_means(split: Split, classes: int) -> np.ndarray:
    sums = np.zeros((classes, *split.shape))
    for position, label in enumerate(split.labels):
        sums[label] += split.read(np.array([position]))[0]
    return np.asarray(
        sums.reshape(classes, -1) / np.bincount(split.labels, minlength=classes).clip(1)[:, None]
    )
