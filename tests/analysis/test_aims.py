import pytest

from cbmlib.kit.analysis.aims import aims
from cbmlib.kit.reporting.aims import aims_plot, aims_table
from tests.reporting.invented import invented

CUTOUT = [60 + seed for seed in range(10)]


def verdicts(scores):
    return [aim.verdict for aim in aims(invented(scores, name="recommended"))]


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [([1, 2] * 5, "met"), ([4, -3] * 5, "missed"), ([-1, -2] * 5, "missed"), ([1, 2], "no verdict")],
)
def test_beating_cutout_needs_every_seed_and_an_interval_above_zero(gains, verdict):
    ours = [score + gain for score, gain in zip(CUTOUT, gains, strict=False)]
    assert verdicts({"cutout": CUTOUT, "recommended": ours}) == [verdict, "not run", "not run", "not run"]


@pytest.mark.parametrize(("ours", "verdict"), [([72, 69, 70], "met"), ([70, 69, 70.5], "missed")])
def test_doing_no_harm_is_judged_by_the_mean(ours, verdict):
    scores = {"conventional_augmented_long": [70, 70, 70], "recommended_augmented_long": ours}
    results = invented(scores, name="recommended")
    assert aims_table(results).rows[1][-1] == verdict
    assert any(
        verdict in text.get_text()
        for text in aims_plot(results).figure.findobj(lambda a: hasattr(a, "get_text"))
    )
