"""Studies with a planted answer."""

import base64
import math

import numpy as np
import pandas as pd
import pytest

from defectfarm.experiments.sweep import records
from defectfarm.experiments.sweep.search import Search, importance, study_of
from defectfarm.reports.sweep_plots import by_parameter
from tests.helpers import QUICK_SWEEP, assignment

SEARCH = {
    "crop": {"choice": [32, "frame"]},
    "learning_rate": {"log": [1e-4, 1e-1]},
    "weight_decay": {"float": [0, 0.1]},
}
PLANTED = {
    "crop": lambda crop: 0.6 if crop == 32 else 0.1,
    "learning_rate": lambda rate: 0.6 - 0.2 * (math.log10(rate or 1e-3) + 2.5) ** 2,
    "weight_decay": lambda decay: 0.2 + 5 * (decay or 0),
}


@pytest.mark.parametrize("way", ["max", "min"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("key", PLANTED)
def test_the_parameter_that_decides_the_score_comes_first(wafers, key, seed, way):
    settings = {"search": SEARCH, "trials": 30, "seed": seed, "objectives": {"accuracy": way}}
    work, noise = assignment(QUICK_SWEEP | settings), np.random.default_rng(seed)
    search = Search(work.job, work.run)
    while not search.is_over:
        trial = search.ask()
        scores = {"accuracy": PLANTED[key](trial.params[key]) + noise.normal(0, 0.01)}
        search.tell(records.TrialResult(**trial.model_dump(), state="complete", scores=scores))
    assert importance(study_of(work.job, work.run, records.results(work.run)))[key] > 0.7


def test_a_long_sweep_asks_a_small_study_that_keeps_its_best_trial(wafers):
    settings = {"search": SEARCH, "trials": 450, "objectives": {"accuracy": "max"}}
    work, sizes = assignment(QUICK_SWEEP | settings), []
    search = Search(work.job, work.run)
    while not search.is_over:
        trial = search.ask()
        scores = {"accuracy": 1 / (1 + abs(trial.number - 20))}
        search.tell(records.TrialResult(**trial.model_dump(), state="complete", scores=scores))
        sizes.append(len(search._study.get_trials(deepcopy=False)))
    assert max(sizes) == 400 > sizes[-1]
    for one in (search, Search(work.job, work.run)):
        assert one._study.best_value == 1


@pytest.mark.parametrize("logarithmic", [[], ["crop"]])
def test_a_plot_shows_the_trials_whose_value_is_a_word(logarithmic):
    trials = pd.DataFrame({"crop": [32, 64, 128, "frame", None], "score": np.arange(5) / 5})
    picture = by_parameter(trials, ["crop"], "score", logarithmic, {}, None)
    drawn = base64.b64decode(picture.address.partition(",")[2]).decode()
    assert drawn.count("fill: #1f6fb5; fill-opacity: 0.7") == 5
    assert ">frame<" in drawn
    assert ">unset<" in drawn
