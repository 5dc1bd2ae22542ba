"""Yardstick: Tune with Optuna as their documentation has it, on the function that our trials run.

python -m tests.benchmarks.stock_tune TRIALS [reuse]
"""

import sys
import tempfile

from ray import tune
from ray.tune.search.optuna import OptunaSearch

from defectfarm.farm.startup import private_ray
from tests.benchmarks.sweep_speed import CORES, RATES, SHORT


def objective(config):
    from defectfarm.data.store.datasets import Dataset
    from defectfarm.experiments.job import Unit
    from defectfarm.experiments.train import TrainJob
    from defectfarm.training.context import TrainContext

    job = TrainJob(**config)
    outcome = job.run_unit(Unit(0), Dataset.open(job.dataset), TrainContext(), None)
    tune.report({"score": outcome.validation_score})


if __name__ == "__main__":
    with private_ray(), tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            objective,
            param_space=SHORT | {"learning_rate": tune.loguniform(*RATES)},
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(),
                metric="score",
                mode="max",
                num_samples=int(sys.argv[1]),
                max_concurrent_trials=CORES,
                reuse_actors="reuse" in sys.argv,
            ),
            run_config=tune.RunConfig(storage_path=folder),
        ).fit()
    assert not results.num_errors
