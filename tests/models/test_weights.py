"""Pretrained weights load whole, however they were saved, or the error counts what did not."""

import json

import pytest
import safetensors.torch
import timm
import torch

from cbmlib.kit.cli.arguments import main
from cbmlib.kit.models import build_model
from cbmlib.kit.models.checking import check_weights
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def without(start, tensors):
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(start)}


def built(name, path, side=32):
    return build_model(Recipe(model=name, side=side, pretrained=True), 3, path).eval()


@pytest.fixture(scope="module")
def resnet():
    """Values that every number type holds exactly, and that no fresh network has."""
    tensors = timm.create_model("test_resnet").state_dict()
    return {name: torch.randint_like(tensor, 2, 9) for name, tensor in tensors.items()}


SAVED_AS = {
    "lightning": lambda t: {"epoch": 3, "state_dict": prefixed("model.", t) | {"loss.weight": torch.ones(3)}},
    "compiled in parallel": lambda t: prefixed("module._orig_mod.", t),
    "the torch tutorial's": lambda t: {
        "model_state_dict": t,
        "optimizer": {"state": {0: {"step": torch.ones(())}}},
    },
    "a backbone": lambda t: (
        prefixed("net.backbone.", without("fc.", t)) | {"net.projector.weight": torch.ones(2)}
    ),
    "bfloat16": lambda t: {name: v.bfloat16() if v.is_floating_point() else v for name, v in t.items()},
    "without counters": lambda t: {name: v for name, v in t.items() if v.is_floating_point()},
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_everything_but_the_head_loads(tmp_path, resnet, saved_as):
    torch.save(SAVED_AS[saved_as](resnet), tmp_path / "own.ckpt")
    loaded = built("test_resnet", tmp_path / "own.ckpt")[-1].state_dict()
    for name, tensor in without("fc.", resnet).items():
        assert name.endswith("tracked") or torch.equal(loaded[name], tensor), name
    assert loaded["fc.weight"].shape[0] == 3


def test_what_does_not_load_is_counted(tmp_path, resnet):
    body = [name for name in without("fc.", resnet) if not name.endswith("tracked")]
    last_stage = [name for name in body if name.startswith("layer4")]
    cases = {
        f"{len(last_stage)} of the {len(body)} tensors .* such as layer4": prefixed(
            "model.", without("layer4", resnet)
        ),
        f"{len(body)} of the {len(body)} tensors": {"something.else": torch.ones(1)},
        f"1 of the {len(body)} tensors": resnet | {"conv1.0.weight": resnet["conv1.0.weight"].to(torch.int8)},
        "1 of its layers have no place": resnet | {"layer4.1.conv1.weight": torch.ones(1)},
        "more than one network": {"student": resnet, "teacher": resnet},
        "holds no tensors": {"epoch": 1},
        "cannot read weights": torch.nn.Linear(1, 1),
    }
    for message, content in cases.items():
        torch.save(content, tmp_path / "own.pth")
        with pytest.raises(UserError, match=message):
            check_weights(Recipe(model="test_resnet"), tmp_path / "own.pth")


def test_the_command_stops_before_training(tmp_path, resnet, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(without("layer4", resnet), "own.pth")
    flags = ["--profile=smoke", "--models=test_resnet", "--regimes=cbm", "--seeds=0", "--set=weights=own.pth"]
    assert main(["run", "table2", *flags]) == 1
    assert "tensors of test_resnet are missing" in capsys.readouterr().err
    assert not list(tmp_path.glob("results/*/runs/**/*.json"))


def test_position_embeddings_are_resized_to_the_side(tmp_path):
    source = timm.create_model("test_vit")
    source.pos_embed.data[:, 1:] = 0.25
    torch.save(prefixed("model.", source.half().state_dict()), tmp_path / "own.pth")
    network = built("test_vit", tmp_path / "own.pth", side=64)[-1]
    torch.testing.assert_close(network.pos_embed[:, 1:], torch.full((1, 16, network.embed_dim), 0.25))


@pytest.mark.slow
def test_a_network_that_cannot_take_the_side_names_its_own(tmp_path):
    torch.save(timm.create_model("convit_tiny").state_dict(), tmp_path / "own.pth")
    with pytest.raises(UserError, match="cannot take pictures of 64 px; set side=224"):
        built("convit_tiny", tmp_path / "own.pth", side=64)


@pytest.fixture
def vit(tmp_path):
    """A ViT with no head, saved in half precision."""
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 2}
    network = ViTModel(ViTConfig(image_size=16, patch_size=8, num_labels=0, **sizes)).half()
    network.save_pretrained(tmp_path)
    return network.float().eval()


@pytest.mark.parametrize(
    "processing", [{"do_normalize": False}, {"image_mean": 0.25, "image_std": 2}, {"do_rescale": False}, {}]
)
def test_a_vit_folder_computes_what_transformers_does(tmp_path, vit, processing):
    from transformers import ViTImageProcessor

    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": 16} | processing))
    pixels = torch.randint(256, (2, 3, 16, 16), dtype=torch.uint8)
    inputs = ViTImageProcessor.from_pretrained(tmp_path)(pixels, return_tensors="pt").pixel_values
    wanted = vit(inputs.float()).last_hidden_state[:, 0]
    for given in (tmp_path, tmp_path / "model.safetensors"):
        model = built("vit", given, side=16)
        (head,) = [layer for name, layer in model.named_modules() if name.endswith("classifier")]
        torch.testing.assert_close(model(pixels / 127.5 - 1), head(wanted), atol=1e-4, rtol=1e-4)


def test_a_vit_takes_prefixed_names_and_says_what_does_not_fit(tmp_path, vit):
    tensors = safetensors.torch.load_file(tmp_path / "model.safetensors")
    torch.save({"state_dict": prefixed("model.vit.", tensors)}, tmp_path / "own.ckpt")
    loaded = built("vit", tmp_path / "own.ckpt", side=16).network.vit.state_dict()
    torch.testing.assert_close(loaded, without("pooler", vit.state_dict()))

    with pytest.raises(UserError, match="side=20 is no multiple of the 8 px patches.*set side=24"):
        built("vit", tmp_path, side=20)
    config = json.loads((tmp_path / "config.json").read_text())
    for change, message in (
        ({"num_hidden_layers": 3}, "16 of the 54 tensors"),
        ({"intermediate_size": 4}, "6 of the 38 tensors"),
        ({"num_hidden_layers": 1}, "8 of its layers have no place"),
    ):
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(UserError, match=message):
            built("vit", tmp_path, side=16)


# Last, since importing ultralytics changes Pillow until the module ends.
@pytest.mark.slow
def test_a_detector_loads_from_a_checkpoint_or_a_state_dict(tmp_path, ultralytics_offline):
    from cbmlib.kit.models import detectors

    source = detectors.build("yolov5n", 80).half()
    torch.save({"model": source}, tmp_path / "checkpoint.pt")
    torch.save(prefixed("net.", source.state_dict()), tmp_path / "plain.pth")
    for name in ("checkpoint.pt", "plain.pth"):
        loaded = detectors.pretrained("yolov5n", tmp_path / name)
        torch.testing.assert_close(loaded.state_dict(), source.float().state_dict())
    torch.save(without("model.0.", source.state_dict()), tmp_path / "plain.pth")
    with pytest.raises(UserError, match=r"5 of the \d+ tensors of yolov5n"):
        check_weights(Recipe(model="yolov5n"), tmp_path / "plain.pth")
