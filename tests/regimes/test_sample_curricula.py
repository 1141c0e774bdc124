"""SPL, SuperLoss, DIHCL and Mixup against their formulas."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special, stats

from cbmlib.kit.regimes import Batch, Context, build_regime
from cbmlib.kit.regimes.superloss import confidences
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from tests.regimes.test_regimes import by_epoch, regime

LOSSES = torch.tensor([0.4, 0.1, 0.8, 0.2, 1.6])
ORDER = torch.tensor([4, 0, 3, 2, 1])
BATCH = Batch(torch.zeros(5, 3, 8, 8), torch.eye(5), torch.arange(5))
CONTEXT = Context(Recipe(), 5, 5, (8, 8), torch.device("cpu"), training_losses=lambda model: LOSSES)


def at_epoch(name, epoch, context=CONTEXT, **options):
    built = build_regime(name, options, context)
    built.attach(None)
    built.set_epoch(epoch)
    return built


def test_spl_takes_the_easiest_and_keeps_them_shuffled():
    assert by_epoch(regime("spl"), "share", [0, 49, 99, 199]) == pytest.approx([0.01, 0.5, 1, 1])
    assert by_epoch(regime("spl", start=0.04, pace="geometric"), "share", [49, 99]) == pytest.approx([0.2, 1])
    assert [at_epoch("spl", epoch).select(ORDER).tolist() for epoch in (0, 59, 60)] == [
        [1],
        [0, 3, 1],
        [0, 3, 2, 1],
    ]
    noisy = at_epoch("spl", 39, replace(CONTEXT, corrupted=torch.arange(5) > 2))
    assert noisy.select(ORDER).tolist() == [3, 1] and noisy.applied()["corrupted_share"] == 0.5


def test_soft_spl_weights_all_by_the_largest_loss_admitted():
    spl = at_epoch("spl", 59, soft=True)
    assert torch.equal(spl.select(ORDER), ORDER)
    assert spl.transform_loss(torch.ones(5), None, BATCH).tolist() == pytest.approx([0, 0.75, 0, 0.5, 0])


@pytest.mark.parametrize("regularisation", [0.01, 1, 30])
def test_superloss_confidences_against_scipy(regularisation):
    losses = torch.cat([torch.linspace(0, 6, 6001), torch.logspace(0, 4, 100)])
    beta = np.maximum((losses.double().numpy() - 3) / regularisation, -2 / math.e + 1e-12)
    expected = np.exp(-special.lambertw(beta / 2).real)
    np.testing.assert_allclose(confidences(losses, torch.tensor(3.0), regularisation), expected, rtol=1e-5)


def test_superloss_follows_the_mean_and_has_the_papers_gradient():
    superloss = at_epoch("superloss", 0)
    superloss.transform_loss(LOSSES, None, BATCH)
    assert superloss.applied()["threshold"] == pytest.approx(0.62)
    threshold = 0.9 * 0.62 + 0.1 * 2
    losses = torch.tensor([threshold, threshold + 2 * math.e, 0, 0, 0])
    losses[2:] = (10 - losses.sum()) / 3
    superloss.transform_loss(losses.requires_grad_(), None, BATCH).sum().backward()
    assert superloss.applied()["threshold"] == pytest.approx(threshold)
    assert losses.grad[:2].tolist() == pytest.approx([1, 1 / math.e], rel=1e-5)  # W(0) = 0 and W(e) = 1


def test_dihcl_remembers_losses_over_the_rate():
    context = replace(CONTEXT, recipe=Recipe(rate_drops=(0.1, 0.2, 0.3)))
    dihcl = at_epoch("dihcl", 0, context)
    dihcl.transform_loss(LOSSES, None, BATCH)
    dihcl.set_epoch(70)  # The rate is 1e-4, and counts as 1e-3.
    dihcl.transform_loss(torch.tensor([0.002]), None, BATCH._replace(indices=torch.tensor([1])))
    assert dihcl.state()["hardness"].tolist() == pytest.approx([3.6, 0.09 + 1.8, 7.2, 1.8, 14.4])
    assert by_epoch(dihcl, "share", [49, 50, 51, 199]) == pytest.approx([1, 0.9, 0.81, 0.5])


def test_dihcl_draws_in_proportion_to_hardness():
    torch.manual_seed(0)
    dihcl = at_epoch("dihcl", 199, least=0.2)
    dihcl.hardness.copy_(LOSSES)
    drawn = torch.cat([dihcl.select(ORDER) for _ in range(2000)])
    assert (drawn.bincount() / 2000).tolist() == pytest.approx((LOSSES / 3.1).tolist(), abs=0.025)


@pytest.mark.parametrize("alpha", [0.2, 1])
@pytest.mark.parametrize("level", [0.3, 0.9])
def test_mixup_mixes_images_and_labels_by_a_beta_quantile(alpha, level):
    mixup, share = at_epoch("mixup", 0, alpha=alpha), stats.beta.ppf(level / 2, alpha, alpha)
    batch = Batch(torch.arange(2.0).view(2, 1, 1, 1), torch.eye(2), torch.arange(2))
    mixed = mixup.transform_batch(batch, torch.tensor([[level], [0.5]]))
    for found in (mixed.images.flatten(), mixed.targets[:, 1]):
        assert found.tolist() == pytest.approx([share, 1 - share], abs=3e-4)
    assert mixup.applied()["partner_share"] == pytest.approx(share, abs=3e-4)


@pytest.mark.parametrize("name", ["spl", "superloss", "dihcl", "mixup"])
def test_refused_for_detection(name):
    with pytest.raises(UserError, match="cannot apply to detection"):
        regime(name, detection=True)


def test_lscl_is_idle_without_similar_classes():
    assert at_epoch("lscl", 0, replace(CONTEXT, class_similarity=torch.eye(5) * 2 - 1)).idle_reason()
    assert not at_epoch("lscl", 0, replace(CONTEXT, class_similarity=torch.eye(5) + 0.1)).idle_reason()
