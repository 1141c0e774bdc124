import numpy as np
import pytest
import torch

from cbmlib.kit.classification.trainer import train
from cbmlib.kit.models import build_model, similarity
from cbmlib.kit.models.weights import NAME_ENCODER, MissingWeights, find_weights, hub_folder, weights_download
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from tests.helpers import task


@pytest.mark.parametrize(
    ("model", "classes", "count"),
    [("resnet18", 10, 11_173_962), ("wide_resnet", 10, 3_023_306), ("cvt13", 1000, 19_997_480)],
)
def test_parameter_counts(model, classes, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in build_model(Recipe(model=model), classes).parameters()) == count


@pytest.mark.parametrize("model", ["resnet18_3d", "resnet50_3d", "resnet101_3d"])
def test_volume_models_take_the_recipes_shape(model):
    with torch.device("meta"):
        assert build_model(Recipe(model=model), 2)(torch.empty(2, 1, 96, 112, 96)).shape == (2, 2)


def test_narrow_shortcuts_compute_what_a_strided_convolution_does():
    from cbmlib.kit.models.resnets import resnet18

    ours, plain, images = (
        build_model(Recipe(width=0.0625), 10),
        resnet18(10, 0.0625),
        torch.rand(2, 3, 15, 15),
    )
    plain.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours.eval()(images), plain.eval()(images))


@pytest.fixture(scope="module")
def saved_cvt(tmp_path_factory):
    from transformers import CvtConfig, CvtForImageClassification

    data = tmp_path_factory.mktemp("data")
    network = CvtForImageClassification(CvtConfig(embed_dim=[8, 8, 12], num_heads=[1, 1, 2], num_labels=1000))
    network.save_pretrained(data / "weights" / "cvt13")
    return data, network.eval()


def test_cvt_loads_its_checkpoint_and_drops_branches_only(saved_cvt):
    data, original = saved_cvt
    model = build_model(Recipe(model="cvt13"), 10, find_weights("cvt13", data))
    images, stages = torch.rand(64, 3, 64, 64), model.network.cvt.encoder.stages
    torch.testing.assert_close(
        model.eval().network.cvt(images).cls_token_value, original.cvt(images).cls_token_value
    )
    assert [layer.rate for stage in stages for layer in stage.layers] == pytest.approx(
        [0] * 3 + [i / 90 for i in range(10)]
    )
    tokens, last = torch.rand(400, 17, 12), stages[2].layers[-1].train()
    last.rate = 0.5
    torch.manual_seed(0)
    result = last(tokens, 4, 4)
    assert result.flatten(1).any(1).all()
    assert (result == tokens).flatten(1).all(1).float().mean() == pytest.approx(0.25, abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["cbm", "cbs+lerac+efficienttrain"])
def test_pretrained_cvt_trains(tmp_path, saved_cvt, arm):
    outcome = train(task(tmp_path, arm, "epochs=2 train_images=17", models="cvt13", data=saved_cvt[0]))
    assert np.isfinite(outcome.metrics["nll"]) and len(outcome.history) == 2


def test_weights_of_another_model_are_refused(saved_cvt):
    with pytest.raises(UserError, match="another model|cannot load"):
        build_model(Recipe(model="vit"), 10, saved_cvt[0] / "weights" / "cvt13")


def test_unreachable_weights_say_where_to_put_them(tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(MissingWeights, match=r"microsoft/cvt-13.*weights/cvt13"):
        task(tmp_path, models="cvt13", data=tmp_path)


@pytest.mark.slow
def test_timm_models_load_local_weights_or_start_fresh(tmp_path):
    import timm

    source = timm.create_model("test_resnet")
    torch.save(source.state_dict(), tmp_path / "own.pth")
    a_task = task(tmp_path, "cbm", f"weights={tmp_path / 'own.pth'} epochs=1", models="test_resnet")
    loaded = build_model(a_task.recipe, 10, a_task.weights)[1]
    assert torch.equal(next(loaded.parameters()), next(source.parameters())) and loaded.num_classes == 10
    assert len(train(task(tmp_path, "efficienttrain+lerac", "side=64", models="test_vit")).history) == 3


@pytest.mark.hub
def test_name_embeddings_put_like_with_like(tmp_path):
    encoder = hub_folder(
        NAME_ENCODER, tmp_path / "absent", ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    matrix = similarity.of_names(["cat", "dog", "truck", "pickup_truck"], encoder)
    assert (matrix - np.eye(4)).argmax(1).tolist() == [1, 0, 3, 2]


def test_a_plan_learns_of_downloads_without_the_network(tmp_path, monkeypatch):
    def not_cached(*_, local_files_only):
        asked.append(local_files_only)
        raise FileNotFoundError

    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", not_cached)
    # 11,689,512 parameters of four bytes.
    assert weights_download("resnet18.a1_in1k", tmp_path) == (
        "timm/resnet18.a1_in1k from the Hugging Face hub",
        47,
    )
    assert NAME_ENCODER in weights_download(NAME_ENCODER, tmp_path)[0] and asked == [True] * 4
    (tmp_path / "weights" / "cvt13").mkdir(parents=True)
    assert weights_download("cvt13", tmp_path) is None
    assert weights_download("vit", tmp_path, str(tmp_path)) is None
    with pytest.raises(MissingWeights, match="yolov5su.pt"):
        weights_download("yolov5s", tmp_path)
