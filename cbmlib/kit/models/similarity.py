"""How alike the classes are, for LSCL's first targets."""

import re
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.text import read_text


def cosines(vectors: np.ndarray) -> np.ndarray:
    unit = F.normalize(torch.from_numpy(vectors).double().flatten(1))
    return (unit @ unit.T).fill_diagonal_(1).numpy()


def of_class_means(means: np.ndarray) -> np.ndarray:
    """Return the cosines of the centred mean images of the classes."""
    return cosines(means - means.mean(0))


def of_names(names: list[str], encoder: Path) -> np.ndarray:
    """Return the cosines of the names' sentence embeddings (the mean over their tokens)."""
    import transformers

    from cbmlib.kit.models.transformers_models import load_pretrained

    network = load_pretrained(transformers.AutoModel, encoder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, local_files_only=True)
    tokens = tokenizer([name.replace("_", " ") for name in names], padding=True, return_tensors="pt")
    with torch.no_grad():
        states = network(**tokens).last_hidden_state
    return cosines((states * tokens["attention_mask"][..., None]).sum(1).numpy())


def from_file(path: Path, classes: int) -> np.ndarray:
    """Read a square matrix in class order: .npy, or text with a row per line."""
    try:
        if path.suffix.lower() == ".npy":
            matrix = np.load(path, allow_pickle=False).astype(float)
        else:
            lines = [line.strip() for line in read_text(path).splitlines() if line.strip(",; \t")]
            matrix = np.array([re.split(r"[,;\s]+", line) for line in lines], dtype=float)
    except (OSError, ValueError) as error:
        raise UserError(f"similarity_file {path}: {error}; give numbers only, with no header") from None
    if matrix.shape != (classes, classes) or not np.isfinite(matrix).all() or (matrix.diagonal() <= 0).any():
        raise UserError(
            f"similarity_file {path}: needs {classes}x{classes} finite numbers with a positive diagonal, "
            f"got shape {matrix.shape}"
        )
    return np.asarray(matrix)
