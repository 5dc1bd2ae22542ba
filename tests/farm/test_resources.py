import pytest

from defectfarm.errors import UserError
from defectfarm.experiments.loading import load_job
from defectfarm.farm.resources import Allocation, Nodes, allocate


def allocated(kind, present, can_grow=False, **settings):
    job = load_job({"kind": kind, "dataset": "d", **settings})
    return allocate(job, len(job.units(None)), present, can_grow)


def test_actors_share_gpus_and_training_workers_do_not():
    nodes = [Nodes(16, 2), Nodes(4, 0)]
    assert allocated("simulate", nodes) == Allocation(1, 0.25, 1, 8, 10)
    assert allocated("simulate", nodes, gpus_per_worker=0) == Allocation(1, 0, 1, 10, 10)
    assert allocated("train", nodes, workers=2, seeds=3) == Allocation(1, 0.75, 2, 1, 3)


def test_training_takes_whole_gpus_where_ray_would_miscount_shares():
    assert allocated("train", [Nodes(16, 4)]).gpus == 0.75
    assert allocated("train", [Nodes(16, 4, 2)]).gpus == 1
    assert allocated("train", [Nodes(16, 4)], can_grow=True).gpus == 1


@pytest.mark.parametrize(
    "settings", [{"workers": 5}, {"cpus_per_worker": 3}, {"gpus_per_worker": 0.5}]
)
def test_what_can_never_fit_is_refused(settings):
    with pytest.raises(UserError, match="can never hold"):
        allocated("train", [Nodes(2, 0, 2)], **settings)
