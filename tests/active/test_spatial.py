import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

from defectfarm.active.candidates import Candidates
from defectfarm.active.spatial import Filter, WaferMap, filter_queries


def candidates(rows, probabilities):
    return Candidates(np.asarray(rows), lambda _: (np.asarray(probabilities), None))


def scattered(seed, count=150):
    rng = np.random.default_rng(seed)
    return WaferMap(rng.integers(3, size=count), rng.uniform(0, 60, (count, 2)))


@given(st.integers(0, 99), st.floats(1, 20), st.integers(1, 6))
def test_clusters_are_dbscans_on_each_wafer_alone(seed, eps, points):
    wafers = scattered(seed)
    found = wafers.clustered(np.arange(150), Filter(eps=eps, min_points=points))
    for wafer in range(3):
        on_it = wafers.wafers == wafer
        expected = DBSCAN(eps, min_samples=points).fit(wafers.places[on_it]).labels_ >= 0
        assert (found[on_it] == expected).all()


@given(
    seed=st.integers(0, 99),
    count=st.integers(1, 120),
    settings=st.builds(
        Filter,
        scope=st.sampled_from(["none", "query", "wafer"]),
        eps=st.floats(0.1, 20),
        refill=st.booleans(),
        margin_weighted=st.booleans(),
    ),
)
def test_the_loop_always_advances(seed, count, settings):
    rng = np.random.default_rng(seed)
    ranking = rng.permutation(150)[:100]
    pool = candidates(ranking, rng.dirichlet(np.ones(3), 100))
    batch = filter_queries(ranking, count, pool, scattered(seed), settings)
    assert 1 <= len(batch.rows) == len(set(batch.rows) & set(ranking)) <= count
    assert not set(batch.rows) & set(batch.dropped)
    if settings.refill:
        assert len(batch.rows) == min(count, 100)


# Rows 0 and 1 lie alone, and 2 to 7 together.
ONE_CLUSTER = WaferMap(
    np.zeros(8, int), np.array([[100, 0], [200, 0], *[[0, i] for i in range(6)]])
)


@pytest.mark.parametrize(
    ("settings", "kept", "refilled"),
    [
        ({"scope": "wafer", "refill": False}, [2, 3], []),
        ({"scope": "wafer"}, [2, 3], [4, 5]),
        ({"scope": "query", "refill": False}, [], [0, 1, 2, 3]),
        ({"scope": "query"}, [], [2, 3, 4, 5]),
        ({"scope": "query", "refill": False, "min_points": 3}, [], [0, 1, 2, 3]),
        ({"scope": "query", "refill": False, "min_points": 3, "margin_weighted": True}, [2, 3], []),
    ],
)
def test_what_each_scope_keeps(settings, kept, refilled):
    pool = candidates(range(8), np.full((8, 2), 0.5))
    batch = filter_queries(pool.rows, 4, pool, ONE_CLUSTER, Filter(**settings))
    assert (batch.kept.tolist(), batch.refilled.tolist()) == (kept, refilled)


def test_lots_keep_wafers_apart_and_defects_without_a_position_pass():
    table = pd.DataFrame({"wafer": "1", "lot": [*"AABB"], "x": [0, 0, 0, np.nan], "y": 0.0})
    passes = WaferMap.of(table.assign(inspection="")).clustered(np.arange(4), Filter(min_points=2))
    assert passes.tolist() == [True, True, False, True]
