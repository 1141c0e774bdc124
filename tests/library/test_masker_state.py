import copy
import io
import pickle

import pytest
import torch
from torch import nn

from cbmlib import SaliencyMasker

pytestmark = pytest.mark.filterwarnings("error")


def model(ratios=(0, 0.25, 0.5)):
    return nn.Sequential(SaliencyMasker(ratios), nn.Conv2d(3, 2, 1))


def hidden(masker):
    return (masker(torch.ones(2, 3, 8, 8)) == 0).float().mean()


def saved_at(epoch):
    source, file = model(), io.BytesIO()
    source[0].set_epoch(epoch)
    torch.save(source.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_a_masker_that_is_never_told_the_epoch_refuses():
    with pytest.raises(RuntimeError, match="call set_epoch"):
        hidden(model()[0])
    assert hidden(model().eval()[0]) == 0 and hidden(model([0.5, 0.5])[0]) == 0.5


@pytest.mark.slow
def test_compiled_it_refuses_too():
    with pytest.raises(RuntimeError, match="call set_epoch"):
        hidden(torch.compile(model()[0], backend="eager"))
    torch.compiler.reset()  # Or the compiler would pass over the code that raised from now on.


def test_ratios_that_hide_no_patch_are_refused_unless_all_are_0():
    masker = SaliencyMasker([0.05])
    with pytest.raises(ValueError, match="at most 0.05 hides none of 16 patches: raise max_ratio"):
        hidden(masker)
    assert (masker(torch.ones(1, 1, 4, 4, 4)) == 0).sum() == 3
    assert hidden(SaliencyMasker([0, 0])) == 0


def test_a_state_dict_restores_the_epoch_and_has_the_keys_of_the_release():
    restored = model()
    restored.load_state_dict(saved_at(2), strict=True)
    assert restored[0].epoch == 2 and hidden(restored[0]) == 0.5
    nn.Sequential(nn.Identity(), nn.Conv2d(3, 2, 1)).load_state_dict(saved_at(2), strict=True)


@pytest.mark.parametrize(("keep", "ratios"), [(dict, [0, 0.25, 0.5]), (copy.copy, [0, 0.25])])
def test_a_state_dict_with_no_fitting_epoch_loads_and_the_masker_asks_for_one(keep, ratios):
    restored = model(ratios)
    restored[0].set_epoch(0)
    restored.load_state_dict(keep(saved_at(2)), strict=True)
    with pytest.raises(RuntimeError, match="set_epoch"):
        hidden(restored[0])
    restored[0].set_epoch(1)
    assert hidden(restored[0]) == 0.25


def test_a_whole_masker_pickled_by_the_release_still_works():
    masker = model()[0]
    masker.set_epoch(1)
    later = ("shift", "random_count", "saliency_cap", "fit_grid")
    later += ("_shared_epoch", "_epoch_is_set", "_ratios_change", "_idle_reasons")
    state = {name: value for name, value in vars(masker).items() if name not in later}
    released = SaliencyMasker.__new__(SaliencyMasker)
    released.__setstate__(state)
    assert hidden(released) == 0.25


def test_copies_keep_their_own_epoch():
    masker = model()[0]
    masker.set_epoch(1)
    copies = [copy.deepcopy(masker), pickle.loads(pickle.dumps(masker))]
    masker.set_epoch(2)
    assert [hidden(other) for other in copies] == [0.25, 0.25]


def test_a_copy_goes_on_with_the_generator():
    masker, images = SaliencyMasker([0.5], generator=torch.Generator().manual_seed(1)), torch.ones(4, 1, 8, 8)
    masker(images)
    assert torch.equal(copy.deepcopy(masker)(images), masker(images))
