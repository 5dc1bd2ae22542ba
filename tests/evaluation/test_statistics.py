import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

from defectfarm.evaluation.calibration import fit_temperature, softmax
from defectfarm.evaluation.curves import CurvePredictions, area, compare_areas
from defectfarm.evaluation.intervals import over_seeds
from defectfarm.evaluation.metrics import scores


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_scores_equal_scikit_learns(pairs):
    truth, guess = np.array(pairs).T
    found = scores(truth, guess, 6)
    assert found["accuracy"] == pytest.approx((truth == guess).mean())
    for average in ("macro", "weighted"):
        expected = precision_recall_fscore_support(truth, guess, average=average, zero_division=0)
        ours = [found[f"{average}_{name}"] for name in ("precision", "recall", "f1")]
        assert ours == pytest.approx(expected[:3])


def test_the_interval_over_seeds_is_students():
    values = [0.7, 0.74, 0.81]
    found = over_seeds(values)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)


def test_area_is_the_mean_height_up_to_the_limit():
    labels, heights = np.array([10, 20, 40]), np.array([0.0, 1.0, 0.0])
    assert area(labels, heights, 30) == pytest.approx(0.625)
    assert area(labels[:1], np.array([0.4]), 10) == pytest.approx(0.4)


def verdict(rng, seeds, lead):
    """Each arm has its own luck with each seed and with each wafer."""
    truth, groups = rng.integers(2, size=300), np.arange(300) // 30

    def arm(skill):
        chances = skill + rng.normal(0, 0.03, (seeds, 1, 1)) + rng.normal(0, 0.05, 10)[groups]
        right = rng.random((seeds, 2, 300)) < chances
        return [CurvePredictions(np.array([10, 20]), np.where(r, truth, 1 - truth)) for r in right]

    return compare_areas(arm(0.65 + lead), arm(0.65), truth, groups, 2, "accuracy").sign


@pytest.mark.parametrize("seeds", [2, 5])
def test_equal_arms_are_seldom_called_different(seeds):
    rng = np.random.default_rng(0)
    assert np.mean([verdict(rng, seeds, 0) != 0 for _ in range(150)]) <= 0.05


def test_a_real_lead_is_found_but_not_from_one_seed():
    rng = np.random.default_rng(0)
    assert (verdict(rng, 5, 0.25), verdict(rng, 5, -0.25), verdict(rng, 1, 0.25)) == (1, -1, 0)


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    truth = rng.multinomial(1, softmax(logits)).argmax(1)
    assert fit_temperature(3 * logits, truth) == pytest.approx(3, rel=0.1)
