from .analysis.claims import judge
from .analysis.differences import paired
from .analysis.published import published
from .analysis.stored import load_runs
from .classification.trainer import train
from .experiments.arms import sweep
from .experiments.experiment import Case, Claim, Experiment
from .experiments.params import Arm
from .experiments.request import make_request
from .explorer.controls import MaskExplorer
from .inference.saved import load_model, save_model
from .regimes import Batch, Context, EpochMean, Panel, Regime
from .regimes.occlusion import Occlusion
from .regimes.scored import ScoredMasking
from .report import all_verdicts, findings, run_notebooks, save_report
from .reporting.classes import class_scores, confusions, plot_confusions
from .reporting.galleries import plot_reconstructions, read_photograph
from .reporting.plots import plot_applied, plot_curves, plot_intervals, plot_reliability, plot_sweep
from .reporting.saving import save
from .reporting.style import use_style
from .robustness.scoring import by_shift, score_robustness
from .store.merging import zip_records
from .study import Study
from .support.errors import UserError
from .support.settings import Settings

__all__ = [
    "Arm",
    "Batch",
    "Case",
    "Claim",
    "Context",
    "EpochMean",
    "Experiment",
    "MaskExplorer",
    "Occlusion",
    "Panel",
    "Regime",
    "ScoredMasking",
    "Settings",
    "Study",
    "UserError",
    "all_verdicts",
    "by_shift",
    "class_scores",
    "confusions",
    "findings",
    "judge",
    "load_model",
    "load_runs",
    "make_request",
    "paired",
    "plot_applied",
    "plot_confusions",
    "plot_curves",
    "plot_intervals",
    "plot_reconstructions",
    "plot_reliability",
    "plot_sweep",
    "published",
    "read_photograph",
    "run_notebooks",
    "save",
    "save_model",
    "save_report",
    "score_robustness",
    "sweep",
    "train",
    "use_style",
    "zip_records",
]
