"""The recommended masker, and the options that it is made of."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cbmlib
from cbmlib import RECOMMENDED, SaliencyMasker
from cbmlib.kit.regimes import Context, build_regime
from cbmlib.kit.support.settings import Recipe
from tests.library.test_masking import seeded

SIDES = st.lists(st.integers(4, 13), min_size=2, max_size=3)
SEEDS = st.integers(0, 999)


def at_its_strongest(masker):
    masker.set_epoch(masker.ratios.index(max(masker.ratios)))
    return masker


def test_a_random_count_is_uniform_from_none_to_the_epochs_count():
    masker = SaliencyMasker([0.3], random_count=True, generator=seeded())
    counts = (masker(torch.ones(5000, 1, 4, 4)) == 0).sum((1, 2, 3)).bincount()
    assert len(counts) == 5 and stats.chisquare(counts).pvalue > 0.01


@given(sides=SIDES, seed=SEEDS, shift=st.booleans())
def test_a_random_count_hides_what_the_papers_masker_would_at_that_count(sides, seed, shift):
    image = torch.rand(1, 2, *sides, generator=seeded(seed)) + 1
    masker = SaliencyMasker([0.5], 2, shift=shift, random_count=True)
    noise = torch.rand(1, masker.random_numbers(len(sides)), generator=seeded(seed + 1))
    patches = 2 ** len(sides)
    count = int(noise[0, -1] * (patches // 2 + 1))
    assert torch.equal(
        masker(image, noise), SaliencyMasker([count / patches], 2, shift=shift)(image, noise[:, :-1])
    )


@given(seed=SEEDS, cap=st.floats(0.05, 0.95), saliency=st.sampled_from(["grey", "uniform"]))
def test_a_cap_stops_the_draw_just_before_it_is_passed(seed, cap, saliency):
    image = torch.rand(1, 1, 12, 12, generator=seeded(seed)) ** 8 + 1
    noise, shares = torch.rand(1, 16, generator=seeded(seed + 1)), cbmlib.patch_saliency(image).view(4, 4)
    expected = image
    for count in range(1, 13):
        masked = SaliencyMasker([count / 16], saliency=saliency)(image, noise)
        if shares[masked[0, 0, ::3, ::3] == 0].sum() > cap:
            break
        expected = masked
    assert torch.equal(SaliencyMasker([0.75], saliency=saliency, saliency_cap=cap)(image, noise), expected)


def test_scores_stand_in_for_the_saliency():
    images, scores = torch.rand(2, 3, 8, 8, generator=seeded()) + 1, torch.eye(4)[[3, 0]] * 50
    masked = SaliencyMasker([0.25], 2)(images, torch.rand(2, 4, generator=seeded()), scores=scores)
    assert (masked[:, 0, ::4, ::4] == 0).flatten(1).tolist() == scores.bool().tolist()
    with pytest.raises(ValueError, match="scores must be finite and at least 0"):
        SaliencyMasker([0.25], 2)(images, scores=-scores)
    with pytest.raises(ValueError, match="shift must be false"):
        SaliencyMasker([0.25], 2, shift=True)(images, scores=scores)


@pytest.mark.parametrize(
    "shape",
    [
        (3, 32, 32),
        (1, 28, 28),
        (4, 37, 22),
        (3, 2, 3),
        (1, 1, 40),
        (1, 9, 10, 11),
        (1, 3, 8, 8),
        (2, 1, 9, 8),
        (1, 8, 8, 2),
    ],
)
@pytest.mark.parametrize("batches", [False, True])
def test_any_usual_size_loses_whole_pixels_and_finishes_clean(shape, batches):
    torch.manual_seed(0)
    masker, images = at_its_strongest(cbmlib.recommended(20, batches=batches)), torch.rand(20, *shape) + 1

    def masked():
        return masker(images) if batches else torch.stack([masker(image) for image in images])

    result = masked()
    hidden = result == 0
    assert hidden.any() and hidden.float().mean() < 0.6 and (hidden == hidden[:, :1]).all()
    assert torch.equal(result[~hidden], images[~hidden])
    masker.set_epoch(19)
    assert torch.equal(masked(), images)


@given(sides=st.sampled_from([(32, 32), (30, 45), (16, 16, 16)]), seed=SEEDS, size=st.integers(1, 3))
def test_a_sparse_subject_keeps_most_of_its_edges(sides, seed, size):
    torch.manual_seed(seed)
    images = torch.full((8, 1, *sides), -1.0)
    corner = [int(torch.randint(side - size, ())) for side in sides]
    images[(..., *[slice(start, start + size) for start in corner])] = 1
    kept = at_its_strongest(cbmlib.recommended(20, batches=True))(images) != 0
    edges = cbmlib.gradient_magnitude(images)
    kept_share = (edges * kept[:, 0]).flatten(1).sum(1) / edges.flatten(1).sum(1)
    assert kept_share.min() > 0.9 * (1 - RECOMMENDED["saliency_cap"])  # Patches of unequal size blur the cap.


def test_the_transform_refuses_a_batch_and_colours_that_come_last():
    with pytest.raises(ValueError, match="batches=True"):
        at_its_strongest(cbmlib.recommended(5))(torch.ones(8, 3, 16, 16))
    with pytest.raises(ValueError, match="channels last"):
        at_its_strongest(cbmlib.recommended(5, batches=True))(torch.ones(8, 16, 16, 3))


@pytest.mark.slow
def test_for_batches_it_compiles_once_as_one_graph():
    masker, images, graphs = cbmlib.recommended(3, batches=True), torch.rand(2, 3, 16, 18), []
    noise = torch.rand(2, masker.random_numbers(2))
    compiled = torch.compile(masker, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for epoch in range(3):
        masker.set_epoch(epoch)
        assert torch.equal(compiled(images, noise), masker(images, noise))
    assert len(graphs) == 1


@pytest.mark.parametrize("sides", [(16, 16), (2, 16, 16)])
def test_the_kits_regime_is_the_same_masker_and_has_every_value_in_its_key(sides):
    regime = build_regime("recommended", {}, Context(Recipe(epochs=12), 2, 2, sides, torch.device("cpu")))
    assert regime.options.model_dump().items() >= RECOMMENDED.items()
    masker, images = cbmlib.recommended(12, batches=True), torch.rand(4, 1, *sides)
    noise = torch.rand(4, regime.random_numbers())
    for epoch in range(12):
        regime.set_epoch(epoch)
        masker.set_epoch(epoch)
        assert torch.equal(regime.hide(images, noise), masker(images, noise))
