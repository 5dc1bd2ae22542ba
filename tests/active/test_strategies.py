"""The contract of every strategy, and its picks beside scikit-activeml's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skactiveml import pool as theirs
from skactiveml.classifier import SklearnClassifier
from sklearn.linear_model import LogisticRegression

from defectfarm.active.batches import herd
from defectfarm.active.candidates import Candidates
from defectfarm.active.loop import StopRule
from defectfarm.active.simulation import noisy
from defectfarm.active.strategies import STRATEGIES

each_strategy = pytest.mark.parametrize("name", STRATEGIES)


def picks(name, points, probabilities, labelled, wanted, random=None, preference=None):
    """The first `labelled` rows have labels."""
    pool = Candidates(
        np.arange(labelled, len(points)),
        lambda rows: (probabilities[rows], points[rows]),
        wanted,
        np.arange(labelled),
        random or np.random.default_rng(0),
        preference,
    )
    return STRATEGIES[name](pool)


@each_strategy
@given(
    left=st.integers(1, 30),
    labelled=st.integers(0, 5),
    wanted=st.integers(1, 40),
    classes=st.integers(1, 4),
    identical=st.booleans(),
)
def test_each_unlabelled_row_is_ranked_once_and_reproducibly(
    name, left, labelled, wanted, classes, identical
):
    random, count = np.random.default_rng(left), left + labelled
    which = np.arange(count) * (not identical)
    points = random.normal(size=(count, 3)).astype(np.float32)[which]
    probabilities = random.dirichlet(np.ones(classes), count)[which]
    first, second = (picks(name, points, probabilities, labelled, wanted) for _ in range(2))
    assert sorted(first) == list(range(labelled, count))
    assert (first == second).all()


@each_strategy
def test_a_preference_draws_the_picks_its_way(name):
    random = np.random.default_rng(0)
    points, probabilities = random.normal(size=(405, 2)), random.dirichlet(np.ones(3), 405)
    is_dense = points[:, 0] > 0 if name in ("herding", "staged") else np.arange(405) % 2 == 0
    chosen = picks(name, points, probabilities, 5, 20, preference=1 + 99.0 * is_dense[5:])[:20]
    assert is_dense[chosen].mean() >= 0.9


@pytest.mark.parametrize(
    ("name", "first"), [("least_margin", 1), ("least_confidence", 2), ("entropy", 3), ("random", 0)]
)
def test_each_strategy_has_its_own_idea_of_doubt(name, first):
    pool = np.array([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0.38, 0.31, 0.31, 0], [0.4, 0.2, 0.2, 0.2]])
    assert picks(name, pool, pool, 0, 1)[0] == first


@pytest.fixture(scope="module")
def blobs():
    """Twelve far apart, of different sizes. Four have one label each."""
    random = np.random.default_rng(1)
    blob = np.concatenate([np.arange(4), np.repeat(np.arange(12), 10 + 2 * np.arange(12))])
    points = random.normal(size=(12, 6))[blob] + 0.05 * random.normal(size=(len(blob), 6))
    labels = np.where(np.arange(len(blob)) < 4, blob % 3, np.nan)
    model = SklearnClassifier(LogisticRegression(), classes=[0, 1, 2]).fit(points, labels)
    return points, labels, model


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        ("least_margin", theirs.UncertaintySampling("margin_sampling")),
        ("least_confidence", theirs.UncertaintySampling("least_confident")),
        ("entropy", theirs.UncertaintySampling("entropy")),
        ("core_set", theirs.CoreSet()),
        ("typiclust", theirs.TypiClust(k=20, random_state=0)),
    ],
)
def test_picks_are_scikit_activemls(blobs, name, strategy):
    points, labels, model = blobs
    needs = {} if name in ("core_set", "typiclust") else {"clf": model}
    expected = strategy.query(points, labels, batch_size=8, **needs)
    assert picks(name, points, model.predict_proba(points), 4, 8)[:8].tolist() == list(expected)


def test_badge_makes_scikit_activemls_picks_from_the_same_draws(blobs):
    points, labels, model = blobs
    expected, chances = theirs.Badge(random_state=0).query(
        points, labels, model, batch_size=8, return_utilities=True
    )
    below = np.nancumsum(chances, 1) - chances / 2

    class SameDraws:
        random = iter(below[np.arange(8), expected][1:]).__next__

    found = picks("badge", points, model.predict_proba(points), 4, 8, SameDraws())
    assert found[:8].tolist() == list(expected)


def test_herding_with_even_doubt_is_scikit_activemls_max_herding(blobs):
    points, labels, _ = blobs
    strategy = theirs.MaxHerding(normalize_samples=False, metric_dict={"gamma": 0.5})
    found = herd(points, np.ones(len(points)), points[:4], 8, gamma=0.5)
    assert found == list(strategy.query(points, labels, batch_size=8))


def test_a_cover_finds_a_rare_class():
    random = np.random.default_rng(0)
    classes = random.permutation(np.repeat(np.arange(5), [400, 300, 200, 92, 8]))
    points = 3 * np.eye(5)[classes] + 0.3 * random.normal(size=(1000, 5))
    assert set(classes[herd(points, np.ones(1000), points[:0], 20)]) == set(range(5))


def test_a_noisy_oracle_errs_at_its_rate_and_gives_no_label_where_there_is_none():
    truth = np.arange(4000) % 4 - 1
    answers = noisy(truth, 3, 0.2, seed=0)
    assert (answers != truth)[truth >= 0].mean() == pytest.approx(0.2, abs=0.02)
    assert ((answers < 0) == (truth < 0)).all()


@pytest.mark.parametrize(
    ("changed", "classes", "stops"),
    [([50, 1, 1], 2, True), ([1, 50, 1], 2, False), ([0] * 3, 1, False)],
)
def test_the_stop_rule_waits_for_two_quiet_rounds_of_a_model_that_has_learnt(
    changed, classes, stops
):
    rule, predictions = StopRule(), np.arange(200) % classes
    for number, count in enumerate([0, *changed], 1):
        predictions[:count] = 1 - predictions[:count]
        rule.see(100 * number, predictions, np.ones(200, bool))
    assert rule.is_met(0.02) == stops
