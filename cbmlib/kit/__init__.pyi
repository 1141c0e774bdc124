from .analysis.frames import load_runs, runs_frame
from .analysis.gathering import gather
from .classification.trainer import train
from .experiments.request import make_request
from .experiments.study import Study
from .explorer.controls import MaskExplorer
from .inference.saved import load_model, save_model
from .notebooks import (
    answer,
    conclude,
    data_behind,
    save_report,
    show_arms,
    show_differences,
    show_hyperparameters,
    show_results,
)
from .regimes import Batch, Context, EpochMean, Panel, Regime
from .regimes.scored import ScoredMasking
from .reporting.answer import plain_answer
from .reporting.applied_plots import applied_plot
from .reporting.captioned_plot import Plot
from .reporting.class_plots import confusion_plot, reliability_plot
from .reporting.committed import committed
from .reporting.display import export, show
from .reporting.galleries import detections_figure, disagreement_figure
from .reporting.method_plots import method_figure, schedules_figure
from .reporting.photograph import read_photograph
from .reporting.plots import differences_plot, learning_curves, sweep_plot
from .reporting.settings_tables import hyperparameter_table
from .reporting.tables import differences_table, results_table, tests_table
from .reporting.verdicts import claims_table
from .robustness.scoring import score_robustness
from .support.errors import UserError
from .support.settings import Settings

__all__ = [
    "Batch",
    "Context",
    "EpochMean",
    "MaskExplorer",
    "Panel",
    "Plot",
    "Regime",
    "ScoredMasking",
    "Settings",
    "Study",
    "UserError",
    "answer",
    "applied_plot",
    "claims_table",
    "committed",
    "conclude",
    "confusion_plot",
    "data_behind",
    "detections_figure",
    "differences_plot",
    "differences_table",
    "disagreement_figure",
    "export",
    "gather",
    "hyperparameter_table",
    "learning_curves",
    "load_model",
    "load_runs",
    "make_request",
    "method_figure",
    "plain_answer",
    "read_photograph",
    "reliability_plot",
    "results_table",
    "runs_frame",
    "save_model",
    "save_report",
    "schedules_figure",
    "score_robustness",
    "show",
    "show_arms",
    "show_differences",
    "show_hyperparameters",
    "show_results",
    "sweep_plot",
    "tests_table",
    "train",
]
