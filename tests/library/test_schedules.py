import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbmlib import SCHEDULES, schedule
from cbmlib.masking import hidden_count


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", [0.8, 0.8, 0.8, 0.8]),
        ("linear", [0.2, 0.4, 0.6, 0.8]),
        ("log", [0.25754, 0.46797, 0.64588, 0.8]),
        ("exp", [0.03983, 0.10827, 0.29430, 0.8]),
        ("linear_repeat", [0.4, 0.8, 0.4, 0.8]),
        ([0, 0.1, 0.2, 0.3], [0, 0.1, 0.2, 0.3]),
    ],
)
def test_worked_by_hand(name, expected):
    assert schedule(name, epochs=4, max_ratio=0.8, period=2) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "top", "hidden"),
    [
        ("linear_repeat", 0.4, [1, 2, 3, 5, 6]),
        ("linear_repeat", 0.6, [1, 3, 5, 7, 9]),
        ("linear_repeat_released", 0.4, [1, 2, 3, 4, 6]),
        ("linear_repeat_released", 0.6, [1, 3, 5, 7, 9]),
    ],
)
def test_patches_hidden_in_a_period(name, top, hidden):
    assert [hidden_count(16, ratio) for ratio in schedule(name, 10, top)] == hidden * 2


def test_released_log_and_exp_move_every_fourth_epoch():
    assert schedule("log_released", 200, 0.4)[3:5] == pytest.approx([0, 0.4 * math.log(2, 50)])
    assert schedule("exp_released", 200, 0.4)[195:197] == pytest.approx([0.34497, 0.4], abs=1e-5)


@given(st.sampled_from(SCHEDULES), st.integers(1, 900), st.floats(0, 1))
def test_ratios_stay_in_range_and_rise_to_the_maximum(name, epochs, top):
    ratios = schedule(name, epochs, top)
    assert len(ratios) == epochs and all(0 <= ratio <= top for ratio in ratios)
    if "repeat" not in name:
        assert ratios == sorted(ratios) and ratios[-1] == pytest.approx(top)


@given(st.sampled_from(SCHEDULES), st.integers(1, 300), st.integers(0, 99))
def test_a_clean_finish_clears_the_last_epochs_and_leaves_the_others(name, epochs, percent):
    clean = min(math.ceil(Fraction(percent, 100) * epochs), epochs - 1)
    ratios = schedule(name, epochs, clean_finish=percent / 100)
    assert ratios == schedule(name, epochs)[: epochs - clean] + [0] * clean


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("lin",), "linear_repeat"),
        (("log", 0), "epochs"),
        (("log", 5, 2), "max_ratio"),
        (([0.1], 2), "2 ratios"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        schedule(*arguments)
