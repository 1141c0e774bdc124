import math

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.power import TTestPower

from cbmlib.kit.analysis.frames import runs_frame
from cbmlib.kit.analysis.statistics import (
    Difference,
    cochran_q,
    holm_adjusted,
    paired_difference,
    with_test_set,
)
from cbmlib.kit.reporting import tables
from tests.reporting.invented import invented


def test_cochran_by_hand():
    # For two classifiers Q is McNemar's statistic: (9 - 3)² / (9 + 3), with one degree of freedom.
    correct = np.array([[True, False]] * 9 + [[False, True]] * 3 + [[True, True]] * 20 + [[False, False]] * 5)
    assert cochran_q(correct) == pytest.approx((3, math.erfc(math.sqrt(3 / 2))))
    assert cochran_q(np.ones((5, 2), bool)) == (0, 1)


def test_the_paired_interval_by_hand():
    difference = paired_difference({0: 61, 1: 63, 2: 65, 7: 99}, {2: 62, 1: 61, 0: 60})
    margin = 4.302653 / 3**0.5  # Differences of 1, 2 and 3 have a deviation of 1.
    assert difference.interval == pytest.approx((2 - margin, 2 + margin))
    assert "one seed: no interval" in paired_difference({0: 2}, {0: 1}).text()
    agreeing = paired_difference({0: 2.1, 1: 3.1}, {0: 1.1, 1: 2.1})
    assert agreeing.sign == 0 and "no spread" in agreeing.text()


def test_holm_by_hand():
    # From the smallest up they are multiplied by 4, 3, 2 and 1, and none falls below the one before it.
    adjusted = holm_adjusted([0.04, math.nan, 0.01, 0.03, 0.6])
    assert adjusted == pytest.approx([0.09, math.nan, 0.04, 0.09, 0.6], nan_ok=True)


def test_a_table_offers_holms_correction():
    scores = {"conventional": [60, 61, 62], "cbs": [61, 62.5, 63], "lscl": [60, 63, 62.5]}
    p = [stats.ttest_rel(scores[arm], scores["conventional"]).pvalue for arm in ("cbs", "lscl")]
    table = tables.tests_table(runs_frame(invented(scores)), "accuracy")
    assert table.numbers.p_holm[:2].tolist() == pytest.approx([2 * p[0], p[1]])


@pytest.mark.parametrize("deviation", [0.8, 2, 6])
def test_the_seeds_that_decide_against_statsmodels(deviation):
    expected = TTestPower().solve_power(effect_size=1.28 / deviation, alpha=0.05, power=0.8)
    assert Difference(0, 3, None, deviation=deviation).seeds_to_decide(1.28) == pytest.approx(
        expected, abs=1.1
    )
    assert Difference(0, 3, None, deviation=deviation, test_error=0.5).seeds_to_decide(1.28) is None


def decided(samples, seeds, by_sample, by_seed, effect=0.0, trials=300):
    """Return the share of trials decided over seeds alone, and with the test set counted.

    Each arm finds its own samples easy, whatever the seed, so on one test set one of them is ahead.
    """
    random, signs = np.random.default_rng(0), []
    for _ in range(trials):
        ease = random.normal(1, 1, samples) + random.normal(0, by_sample, (2, 1, samples))
        ease = ease + random.normal(0, by_seed, (2, seeds, 1)) + random.normal(0, 0.3, (2, seeds, samples))
        right = 100.0 * (ease + np.array([effect, 0])[:, None, None] > 0)
        plain = paired_difference(*(dict(enumerate(arm.mean(1))) for arm in right))
        signs.append((plain.sign, with_test_set(plain, right[0] - right[1], 100).sign))
    return np.abs(signs).mean(0)


@pytest.mark.parametrize(
    "world", [(12, 3, 0, 0), (12, 5, 1, 0), (60, 10, 0.5, 0.02), (500, 3, 0, 0.3), (500, 5, 1, 0.05)]
)
def test_with_no_true_effect_the_answer_is_rarely_decided(world):
    assert decided(*world)[1] <= 0.06


def test_seeds_alone_are_fooled_by_the_test_set_and_a_real_gain_is_still_found():
    assert decided(60, 10, 0.5, 0.02, trials=100)[0] > 0.3
    assert decided(1000, 5, 0.3, 0.02, effect=0.25, trials=100)[1] > 0.8
