"""What the options of a callback or a trainer mean, in a new run and in a resumed one."""

import warnings
from collections.abc import Mapping
from typing import Any

from cbmlib.recommendation import RECOMMENDED

Options = dict[str, Any]

PUBLISHED: Mapping[str, Any] = {
    "schedule": "linear_repeat",
    "max_ratio": 0.4,
    "period": 5,
    "clean_finish": 0.0,
    "grid": 4,
    "saliency": "grey",
    "replacement": False,
    "shift": False,
    "random_count": False,
    "saliency_cap": 1.0,
}


def complete_options(given: Options, published: Mapping[str, Any] = PUBLISHED) -> Options:
    """Return every option of a new run. Those that were not `given` are the recommended or the paper's."""
    given = dict(given)
    as_published = given.pop("as_published", None)
    changes_the_masker = any(name != "refresh_statistics" for name in given)
    start_from_paper = changes_the_masker if as_published is None else as_published
    defaults = dict(published if start_from_paper else RECOMMENDED)
    defaults["fit_grid"] = not start_from_paper
    defaults["refresh_statistics"] = not as_published
    return defaults | given


def resumed_options(
    given: Options, begun: Options | None, published: Mapping[str, Any] = PUBLISHED
) -> Options:
    """Return every option of a resumed run: those with which it has `begun`, except for those `given`.

    `begun` is None for a checkpoint that does not say. Before version 0.3 the default was the paper's.
    """
    if begun is None:
        if not given:
            warnings.warn(
                "this checkpoint names no masker, so the run goes on with the paper's, the default of "
                "earlier versions of cbmlib; as_published=False gives the recommended one",
                stacklevel=2,
            )
        begun = complete_options(dict(published) | given)
    options = complete_options(given, published) if "as_published" in given else begun | given
    changed = {name: value for name, value in options.items() if begun.get(name) != value}
    if changed:
        warnings.warn(f"CBM began this run with other options, and goes on with {changed}", stacklevel=2)
    return options


def as_plain(value: Any) -> Any:
    """Return an option as a checkpoint stores it: a tuple, a range or an array becomes a list."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, (str, bool, int, float)) or not hasattr(value, "__iter__"):
        return value
    return [as_plain(entry) for entry in value]
