"""The harness around the library: all that a notebook or a regime file imports.

A name loads its module on first use, so a regime file does not wait for pandas or matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbmlib.kit.experiments.study import Study as Study
    from cbmlib.kit.regimes import Batch as Batch
    from cbmlib.kit.regimes import Context as Context
    from cbmlib.kit.regimes import Regime as Regime
    from cbmlib.kit.support.settings import Settings as Settings

_EXPORTS = {
    "regimes": ("Batch", "Context", "EpochMean", "Panel", "Regime"),
    "support.settings": ("Settings",),
    "support.errors": ("UserError",),
    "support.project": ("SHIPPED", "copy_kit", "kit_file", "kit_names", "project_folder"),
    "inference.saved": ("load_model",),
    "experiments.request": ("make_request",),
    "experiments.study": ("Study", "notebook_request"),
    "notebooks": ("by_seed", "conclude", "data_behind", "show_arms", "show_results", "write_split"),
    "reporting.answer": ("plain_answer",),
    "reporting.claims": ("claims_table",),
    "reporting.committed": ("committed",),
    "reporting.display": ("export", "show"),
    "reporting.exhibits": ("write_exhibits",),
    "explorer.controls": ("MaskExplorer",),
    "analysis.frames": ("load_runs", "runs_frame"),
    "reporting.galleries": ("detections_figure", "disagreement_figure"),
    "reporting.interval_plots": ("differences_plot",),
    "reporting.method_plots": ("read_photograph",),
    "reporting.plots": ("applied_plot", "confusion_plot", "learning_curves", "sweep_plot"),
    "reporting.report": ("gather", "write_report"),
    "reporting.settings_tables": ("hyperparameter_table",),
    "reporting.captioned_plot": ("Plot",),
    "reporting.style": ("bare", "line_style", "panels", "styled"),
    "reporting.tables": ("results_table", "tests_table"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
