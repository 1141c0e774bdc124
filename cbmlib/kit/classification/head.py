"""Fitting a pretrained model's last layer by logistic regression on the features that reach it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib.kit.support.errors import UserError

_CS, _USUAL_C = (0.001, 0.01, 0.1, 1, 10), 0.1  # for features of variance 1
_FOLDS, _MOST_TO_CHOOSE_ON = 3, 2000
_NEVER = -1e4  # the logit of a class with no training sample


def head_of(model: nn.Module, classes: int) -> nn.Linear:
    heads = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    if not heads or heads[-1].out_features != classes or heads[-1].bias is None:
        raise UserError(
            "the model does not end in a linear layer; set fit_head=none, and REGIMES without frozen"
        )
    return heads[-1]


def fit_head(head: nn.Linear, run_model: Callable[[], object], labels: Tensor, balanced: bool) -> Tensor:
    """Fit `head` to what it is given while `run_model` passes over the samples. Return their new logits."""
    seen: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float().cpu())):
        run_model()
    features = torch.cat(seen).double().numpy()
    # One scale for all: a scale for each would give huge weights to features that hardly vary.
    mean = features.mean(0)
    scale = (features - mean).std() or 1.0
    regression = _regression((features - mean) / scale, labels.numpy(), balanced)
    rows = regression.coef_ / scale
    fitted = np.column_stack([rows, regression.intercept_ - rows @ mean])
    if len(fitted) == 1:  # Two classes get one row, which is the difference of their logits.
        fitted = np.vstack([-fitted, fitted]) / 2
    layer = np.zeros((head.out_features, head.in_features + 1))
    layer[:, -1] = _NEVER
    layer[regression.classes_] = fitted
    weight, bias = torch.from_numpy(layer[:, :-1]), torch.from_numpy(layer[:, -1])
    head.load_state_dict({"weight": weight, "bias": bias})
    return torch.from_numpy(features) @ weight.T + bias


def _regression(features: np.ndarray, labels: np.ndarray, balanced: bool) -> Any:
    """Choose C by cross-validation within the training set, so that validation scores stay fair."""
    from sklearn.linear_model import LogisticRegression  # Slow to import.
    from sklearn.model_selection import GridSearchCV

    regression = LogisticRegression(C=_USUAL_C, max_iter=300, class_weight="balanced" if balanced else None)
    some = np.random.default_rng(0).permutation(len(labels))[:_MOST_TO_CHOOSE_ON]
    some = some[np.bincount(labels[some])[labels[some]] >= _FOLDS]  # Each fold needs each class.
    if len(set(labels[some])) > 1:
        search = GridSearchCV(regression, {"C": _CS}, scoring="neg_log_loss", cv=_FOLDS, refit=False)
        regression.set_params(**search.fit(features[some], labels[some]).best_params_)
    return regression.fit(features, labels)
