"""LSCL's input: the matrix of class similarities, computed once and kept beside the data set."""

from pathlib import Path

import numpy as np

from cbmlib.kit.data.dataset import Dataset
from cbmlib.kit.detection.dataset import DetectionSet
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.models import similarity
from cbmlib.kit.models.weights import NAME_ENCODER, find_weights, weights_digest
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import atomic_write, digest_of


def similarity_file(
    source: str, condition: Condition, dataset: Dataset | DetectionSet, data: Path
) -> tuple[Path, str]:
    """Return the matrix as a file in the cache, and the identity of its source."""
    recipe = condition.recipe
    if source == "file":
        if condition.resources.similarity_file is None:
            raise UserError("lscl.similarity is 'file'; set similarity_file to your matrix")
        matrix = similarity.from_file(
            Path(condition.resources.similarity_file),
            len(dataset.classes),
            condition.resources.encoding,
            dataset.classes,
        )
        identity = digest_of(matrix.tolist())
    elif source == "names":
        encoder = find_weights(NAME_ENCODER, data)
        identity = digest_of([weights_digest(encoder), [name.lower() for name in dataset.class_names]])
    else:
        # Holding validation data out leaves the same training samples as scoring on it.
        split = "validation" if recipe.hold_out_validation else recipe.evaluate_on
        identity = digest_of([source, recipe.train_images, split])
    path = dataset.folder / f"similarity-{identity}.npy"
    if not path.exists():
        if source == "names":
            matrix = similarity.of_names(dataset.class_names, encoder)
        elif source == "class_means":
            matrix = similarity.of_class_means(condition.kind.class_means(dataset, recipe))
        with atomic_write(path) as file:
            np.save(file, matrix)
    return path, identity
