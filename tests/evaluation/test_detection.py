import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from defectfarm.evaluation.detection import ranking_scores, rate_interval


@given(st.integers(0, 999))
def test_ranking_scores_equal_scikit_learns_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    defective = np.arange(200) < 30
    margins, weights = (rng.normal(size=200) + defective).round(1), rng.integers(1, 4, 200)
    found = ranking_scores(margins, defective, weights[None])
    alarms, recalls, _ = roc_curve(
        defective, margins, sample_weight=weights, drop_intermediate=False
    )
    assert found["auroc"][0] == pytest.approx(
        roc_auc_score(defective, margins, sample_weight=weights)
    )
    assert found["recall_at_5pct_false_alarms"][0] == pytest.approx(recalls[alarms <= 0.05].max())


def test_no_miss_in_five_proves_little():
    assert rate_interval(np.zeros(3), 5).high == pytest.approx(1 - 0.025 ** (1 / 5))
