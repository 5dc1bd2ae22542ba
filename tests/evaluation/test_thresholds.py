"""The promises hold in at least 90% of resamplings, where the true rates are known."""

import numpy as np
import pytest
from scipy import stats

from defectfarm.evaluation.bounds import images_needed, upper_bound
from defectfarm.evaluation.thresholds import alarm_threshold, more_checks_needed, review_threshold

RESAMPLINGS = 200


def answers(rng, count, block_size, error_rate):
    """An answer is wrong with the chance 2 × error_rate × (1 − confidence), more so on some wafers.

    The precision from a threshold t on is then 1 − error_rate × (1 − t).
    """
    blocks, confidence = np.arange(count) // block_size, rng.random(count)
    wafer = rng.choice([0, 5], blocks.max() + 1, p=[0.8, 0.2])[blocks]
    return confidence, rng.random(count) >= 2 * error_rate * (1 - confidence) * wafer, blocks


@pytest.mark.parametrize("block_size", [1, 7, 40])
@pytest.mark.parametrize("count", [10, 30, 100, 300, 1000])
def test_the_precision_falls_short_in_at_most_a_tenth_of_resamplings(count, block_size):
    rng = np.random.default_rng(0)
    for error_rate in (0.025, 0.08):
        found = (
            review_threshold(*answers(rng, count, block_size, error_rate), 0.98)
            for _ in range(RESAMPLINGS)
        )
        short = [t is not None and error_rate * (1 - t) > 0.02 for t in found]
        assert np.mean(short) <= 0.1


def test_a_good_model_still_handles_most_answers():
    rng = np.random.default_rng(0)
    found = [review_threshold(*answers(rng, 1000, 7, 0.003), 0.98) for _ in range(50)]
    assert np.median([1 if threshold is None else threshold for threshold in found]) < 0.05


def flawless(count, block_size=1):
    return np.linspace(0.5, 1, count), np.ones(count, bool), np.arange(count) // block_size


def test_it_takes_114_right_answers_from_as_many_blocks():
    assert images_needed(0.02) == 114
    assert review_threshold(*flawless(113), 0.98) is None
    assert review_threshold(*flawless(114), 0.98) == 0.5
    assert review_threshold(*flawless(3000, 300), 0.98) is None
    assert more_checks_needed(*flawless(2), 0.98) == 112
    assert more_checks_needed(*flawless(100, 10), 0.98) == pytest.approx(1040, abs=10)


def test_no_number_of_checks_helps_a_model_that_is_wrong_when_it_is_sure():
    confidence, right, blocks = flawless(50)
    right[-1] = False
    assert more_checks_needed(confidence, right, blocks, 0.99) is None


def test_equal_confidences_stand_or_fall_together():
    assert review_threshold(np.ones(1000), np.arange(1000) < 900, np.arange(1000), 0.98) is None


def test_independent_errors_get_clopper_and_pearsons_bound():
    exact = stats.binomtest(3, 200, alternative="less").proportion_ci(0.9).high
    assert upper_bound(np.arange(200) < 3, np.arange(200), 1) == pytest.approx(exact)


@pytest.mark.parametrize(("count", "block_size"), [(70, 1), (1000, 1), (600, 4), (3000, 30)])
def test_false_alarms_pass_the_stated_rate_in_at_most_a_tenth_of_resamplings(count, block_size):
    rng, blocks = np.random.default_rng(0), np.arange(count) // block_size
    rates = []
    for _ in range(RESAMPLINGS):
        scores = (rng.normal(size=count) + rng.normal(size=count)[blocks]) / 2**0.5
        found = alarm_threshold(scores, blocks, 0.05)
        rates.append(stats.norm.sf(found.score))
        assert found.false_alarm_rate == 0.05
    assert np.mean(np.array(rates) > 0.05) <= 0.1
    assert np.median(rates) > 0.005


def test_good_images_of_few_wafers_state_the_rate_that_they_can_show():
    found = alarm_threshold(np.arange(500.0), np.arange(500) // 100, 0.01)
    assert (found.score, found.false_alarm_rate > 0.1) == (499, True)
