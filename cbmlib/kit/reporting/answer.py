"""The plain answer of `compare`: does it help on this data, and which model is the one to use?"""

import shlex

from cbmlib.kit.analysis.comparisons import Comparison, compare
from cbmlib.kit.analysis.published import Published
from cbmlib.kit.analysis.scores import (
    first_classified,
    learnt_nothing,
    majority_text,
    metric_named,
)
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import ConditionResult, Results, has_unequal_classes
from cbmlib.kit.reporting.captions import arms_label, idle_arms, listed
from cbmlib.kit.reporting.remedies import make_command, short_path
from cbmlib.kit.support.project import project_folder


def plain_answer(results: Results) -> str:
    """Say for each model whether CBM beat its baseline, and name the trained model to use."""
    request, published, lines = results.design.request, Published(results.design), []
    for arms in results.by_pair().values():
        classified, metric = first_classified(arms.values()), results.metrics[0]
        unequal = metric == "accuracy" and has_unequal_classes(classified)
        metric = "balanced_accuracy" if unequal else metric
        subjects = _subjects(arms, results)
        if not subjects:
            lines.append(f"{arms_label(arms)}: no answer without finished runs of both conventional and cbm.")
        for result in subjects:
            pair = result, arms[result.condition.arm.baseline]
            lines.append(_sentence(compare(*pair, metric, published, count_test_set=True), *pair, request))
        if unequal and classified:
            lines.append(
                "The classes are unequal, so the answer rests on balanced accuracy. "
                + majority_text(classified)
            )
        if lost := [result.condition.arm.label for result in arms.values() if learnt_nothing(result)]:
            hint = 'more epochs or SET="class_weights=balanced"' if unequal else "more epochs or more data"
            lines.append(
                f"As far as this test set shows, these have learnt nothing that guessing would not give: "
                f"{listed(lost)}. Try {hint}."
            )
        lines += _model_to_use(arms, subjects, metric, request)
    return "\n".join([*lines, *idle_arms(results)])


def _subjects(arms: dict[str, ConditionResult], results: Results) -> list[ConditionResult]:
    """Return CBM's arms and those that the user added; failing those, every arm with a baseline."""
    compared = [
        result for result in arms.values() if arms.get(result.condition.arm.baseline, result) is not result
    ]
    others = set(results.design.experiment.arms) - {"cbm"}
    return [
        r for r in compared if (r.condition.arm.swept_from or r.condition.arm.name) not in others
    ] or compared


def _sentence(
    comparison: Comparison, first: ConditionResult, second: ConditionResult, request: Request
) -> str:
    difference, named, arm = comparison.difference, metric_named(comparison.metric), first.condition.arm
    if difference is None:
        both = f"{second.condition.arm.name} and {arm.name}"
        return f"{comparison.setting}: no answer without finished runs of both {both}."
    baseline = (
        "conventional training" if second.condition.arm.name == "conventional" else second.condition.arm.label
    )
    change = (
        f"{comparison.setting}: {arm.label} changed {first.condition.recipe.evaluate_on} {named.phrase} "
        f"by {difference.mean:+.{named.digits}f} {named.unit} against {baseline}"
    )
    if comparison.epoch:
        return f"{change}, {comparison.count}: there is no verdict until the runs finish."
    if difference.interval is None:
        cause = "one seed" if difference.n == 1 else "seeds that agree exactly"
        return f"{change}; with {cause} there is no interval, so add SEEDS before concluding."
    if first.errors or second.errors:
        answer = "some runs failed, so there is no verdict"
    elif not request.profile.evidence:
        answer = f"the {request.profile.name} profile is too short for a verdict; use PROFILE=cpu or paper"
    elif not comparison.complete:
        answer = f"only {comparison.count} have finished, so there is no verdict"
    elif comparison.outcome and not (learnt_nothing(first) and learnt_nothing(second)):
        answer = "it helps" if comparison.outcome > 0 else "it hurts"
    else:
        answer = "these runs cannot tell whether it helps"
        answer += f". The interval {limits}" if (limits := comparison.limits()) else ""
    low, high = (f"{end:+.{named.digits}f}" for end in difference.interval)
    record = first_classified([first])
    samples = f" and {len(record.labels):,} test samples" if record and comparison.overall else ""
    hardware = ", on mixed hardware" * comparison.mixes_hardware
    return (
        f"{change} (95% interval {low} to {high}, {difference.n} paired seeds{samples}{hardware}): {answer}."
    )


def _model_to_use(
    arms: dict[str, ConditionResult], subjects: list[ConditionResult], metric: str, request: Request
) -> list[str]:
    ordered = [*subjects, *(result for result in arms.values() if result not in subjects)]
    runs = [(result, record) for result in ordered for _, record in sorted(result.finished.items())]
    if not runs:
        return []
    validation = f"validation_{metric}"
    if validated := [run for run in runs if validation in run[1].metrics]:
        result, record = max(validated, key=lambda run: run[1].metrics[validation])
        reason = f"it has the best {metric_named(validation).phrase} ({record.metrics[validation]:.2f}%)"
    else:
        result, record = runs[0]
        reason = (
            "with no validation scores, a rule fixed beforehand takes the first seed of the arm under test, "
            "whatever its test score"
        )
    path = request.output / "models" / f"{record.run.key}.safetensors"
    lines = [
        f"Model to use: {short_path(path)} ({result.condition.arm.label}, seed {record.run.seed}); {reason}."
    ]
    files = [
        short_path(request.regime_files[r]) for r in result.condition.arm.regimes if r in request.regime_files
    ]
    if not path.is_file():
        data = result.condition.dataset.path or request.data
        variables = [
            f"RUN={record.run.key}",
            "KEEP_MODELS=1",
            *[f"DATA={short_path(data)}" for data in [data] if data],
        ]
        variables += [f"REGIMES={','.join(files)}"] if files else []
        variables += [f"RESULTS={short_path(request.results)}"] * (
            request.results != project_folder() / "results"
        )
        lines.append(
            "That file is not there. This trains the run again and keeps it: "
            + make_command("rerun", request, *variables)
        )
    options = [part for file in files for part in ("--regime-file", file)]
    return [
        *lines,
        f"Use it with: {shlex.join(['cbm', 'predict', short_path(path), *options])} FILE_OR_FOLDER",
    ]
