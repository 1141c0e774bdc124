"""What a notebook declares: its experiment, and the claims that the runs are to judge."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from cbmlib.kit.experiments.params import Arm

NOT_THE_PAPERS = " (not the paper's claim)"


@dataclass(frozen=True)
class Claim:
    """The first arm of every pair beats the second, on every model and data set. "*" is each other arm.

    `metric` is the experiment's first, unless named. `models` and `datasets` are patterns such as "*vit*":
    runs on any other say nothing of the claim. `ours` marks one that the paper does not make. `finding`
    is a label that puts it into the report's plot of findings, and `part_of` is a wider claim that the
    report judges from its parts. An `aim` is met or missed. With a `margin`, it is met as long as the
    mean difference is no more than that far below zero.
    """

    text: str
    pairs: Sequence[tuple[str, str]]
    _: KW_ONLY
    metric: str | None = None
    models: Sequence[str] = ()
    datasets: Sequence[str] = ()
    leave_out: Sequence[str] = ()  # of "*"
    ours: bool = False
    finding: str = ""
    part_of: str = ""
    aim: bool = False
    margin: float | None = None


@dataclass(frozen=True)
class Case:
    """One model and data set with arms of its own. It runs only in `profiles`, if any are named."""

    model: str
    dataset: str
    arms: Sequence[str]
    profiles: Sequence[str] = ()


@dataclass(frozen=True)
class Experiment:
    """Every arm on every model and data set, or only as `cases` combine them.

    An arm is an `Arm`, or a name of `params/arms.yaml`. Without `datasets`, it is for the user's own data.
    `settings` hold for every arm. `seeds` replace those of `params/plan.yaml`, unless the profile has fewer.
    `search` holds the values that a search tries when it is given no sweep. Only `profiles` offer the
    experiment, if any are named.

    Where a profile gives verdicts, photographs get the `pretrained` model unless `models` are named,
    and any pretrained model of timm's gets the settings in `fine_tuning`.
    """

    name: str
    title: str = ""
    _: KW_ONLY
    arms: Sequence[str | Arm] = ("conventional",)
    models: Sequence[str] = ("resnet18",)
    datasets: Sequence[str] = ()
    claims: Sequence[Claim] = ()
    metrics: Sequence[str] = ("accuracy",)
    cases: Sequence[Case] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    pretrained: str = ""
    fine_tuning: Mapping[str, Any] = field(default_factory=dict)
    seeds: Sequence[int] = ()
    search: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    keep_models: bool = False
    profiles: Sequence[str] = ()
    note: str = ""
    takes_own_arms: bool = False  # In the report, the user's own arms join its table.
    is_own: bool = False  # It comes from the user's params file.
