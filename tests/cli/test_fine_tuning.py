"""Which data `compare` fine-tunes on, the way back to earlier recipes, and the fitted last layer."""

import re
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn

from cbmlib.kit import UserError, load_model
from cbmlib.kit.classification.head import fit_head
from cbmlib.kit.classification.trainer import train
from cbmlib.kit.experiments.condition import setup_of
from tests.helpers import (
    ROOT,
    design_of,
    interrupt_after,
    jobs_of,
    run_here,
    study,
    untimed,
    write_classes,
    write_shades,
)

PRETRAINED = "resnet18.a1_in1k"


@pytest.fixture
def photos(tmp_path):
    return write_shades(tmp_path / "photos", count=15)


def arrays(path, *shape):
    samples = {f"{split}_images": np.zeros((4, *shape), np.uint8) for split in ("train", "test")}
    np.savez(path, **samples, train_labels=np.arange(4) % 2, test_labels=np.arange(4) % 2)
    return path


@pytest.mark.parametrize(("profile", "models"), [("cpu", None), ("paper", None), ("cpu", PRETRAINED)])
def test_photographs_are_fine_tuned_beside_frozen_features(photos, profile, models):
    conditions = design_of("compare", profile, data=photos, models=models).conditions
    assert {(c.recipe.model, c.recipe.pretrained, c.recipe.side) for c in conditions} == {
        (PRETRAINED, True, 224)
    }
    assert [c.recipe.fit_head for c in conditions] == ["first"] * 4 + ["only"]


def test_all_else_is_trained_from_scratch_with_no_frozen_arm(photos, tmp_path):
    for profile, arguments in (
        ("smoke", {"data": photos}),
        ("demo", {"data": photos}),
        ("cpu", {"data": photos, "models": "resnet18"}),
        ("cpu", {"data": photos, "settings": "pretrained=false"}),
        ("cpu", {"data": arrays(tmp_path / "digits.npz", 28, 28)}),
        ("cpu", {"data": arrays(tmp_path / "volumes.npz", 40, 40, 40)}),
    ):
        design = design_of("compare", profile, **arguments)
        assert [c.recipe.pretrained for c in design.conditions] == [False] * 4 and not design.narrowed
    with pytest.raises(UserError, match="need a pretrained model"):
        design_of("compare", "cpu", data=photos, models="resnet18", regimes="conventional,frozen")
    with pytest.raises(UserError, match="takes no regime"):
        design_of("compare", "cpu", data=photos, regimes="frozen+cbm")


def test_with_no_profile_and_no_gpu_only_photographs_leave_the_demo(command, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("cbmlib.kit.cli.commands._dry_run", lambda *_: None)
    volumes = arrays(tmp_path / "volumes.npz", 40, 40, 40)
    assert "Profile: cpu" in command("run", "compare", f"--data={photos}", "--dry-run")
    assert "Profile: demo" in command("run", "compare", f"--data={volumes}", "--dry-run")
    assert "Profile: demo" in command("run", "table2", f"--data={photos}", "--dry-run")


@pytest.mark.parametrize("model", ["resnet18", PRETRAINED])
def test_the_manuals_step_back_gives_the_earlier_recipe(photos, model):
    step = re.search(r'SET="(side=64 .*?)"', (ROOT / "docs/your-data.md").read_text())[1]
    given = {"data": photos, "models": model, "regimes": "cbm"}
    # It was that of any other target, with two more settings.
    earlier = design_of("table2", "cpu", settings="refresh_statistics=true hold_out_validation=true", **given)
    now = design_of("compare", "cpu", settings=step if model == PRETRAINED else None, **given)
    assert setup_of(now.conditions[0]) == setup_of(earlier.conditions[0])


def test_without_the_weights_it_stops_and_names_the_way_from_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr("cbmlib.kit.models.weights._fetch", lambda *_, **__: "offline")
    photos = write_classes(tmp_path / "photos")
    with pytest.raises(UserError, match="MODELS=resnet18 to train from scratch"):
        study(tmp_path / "results", "compare", profile="cpu", data=photos).run()


@pytest.mark.parametrize("labels", [[0, 1] * 9, [0, 1, 3] * 6, [0, 1, 2, 3], [0] * 8 + [1] * 8 + [2]])
def test_the_head_is_fitted_with_two_classes_an_absent_one_or_lone_samples(labels):
    labels = torch.tensor(labels)
    head = nn.Linear(6, int(labels.max()) + 1)
    features = 50 + 9 * torch.eye(6)[labels] + torch.rand(len(labels), 6)
    logits = fit_head(head, lambda: [head(batch) for batch in features.split(5)], labels, balanced=True)
    assert torch.equal(head(features).argmax(1), labels)
    assert torch.allclose(head(features), logits.float(), atol=1e-2)


def test_what_is_frozen_stays_and_a_resumed_run_equals_an_unbroken_one(photos, tmp_path):
    torch.manual_seed(0)
    weights = timm.create_model("test_resnet").state_dict()
    torch.save(weights, tmp_path / "weights.pt")
    settings = {"weights": str(tmp_path / "weights.pt"), "side": 32, "epochs": 2, "device": "cpu"}
    given = {"profile": "cpu", "data": photos, "models": "test_resnet", "regimes": "cbm,frozen"}
    both = study(tmp_path / "results", "compare", settings=settings, **given)
    assert both.planned_runs()[0].condition.is_frozen
    tuned, frozen = run_here(both).records
    assert frozen.metrics["accuracy"] == frozen.metrics["validation_accuracy"] == 100

    def changed(record):
        model = load_model(both.request.model_file(record.run.key))
        assert model.classes[model(model.preprocess(photos / "dog/0.png")[None]).argmax()] == "dog"
        kept = next(layer for layer in model.modules() if isinstance(layer, timm.models.ResNet)).state_dict()
        return {name for name in weights if not torch.equal(weights[name], kept[name])}

    assert changed(frozen) == {"fc.weight", "fc.bias"}
    assert "conv1.0.weight" in changed(tuned) and not any("running" in name for name in changed(tuned))

    task = replace(jobs_of(both)[0].task(), checkpoint=tmp_path / "checkpoint.pt")
    interrupt_after(task, 1, train)
    losses = [epoch["loss"] for epoch in untimed(train(task).history)]
    assert losses == pytest.approx([epoch["loss"] for epoch in tuned.history], rel=1e-3, abs=1e-5)
