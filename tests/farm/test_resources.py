import pytest

from defectfarm.errors import UserError
from defectfarm.experiments.loading import load_job
from defectfarm.farm.resources import Allocation, Nodes, allocate


def allocated(kind, present, possible=(), **settings):
    job = load_job({"kind": kind, "dataset": "d", **settings})
    return allocate(job, len(job.units(None)), list(present), list(possible))


def test_actors_share_gpus_and_training_workers_do_not():
    nodes = [Nodes(16, 2), Nodes(4, 0)]
    assert allocated("simulate", nodes) == Allocation(1, 0.25, 1, 8)
    assert allocated("simulate", nodes, gpus_per_worker=0) == Allocation(1, 0, 1, 10)
    assert allocated("train", nodes, workers=2, seeds=3) == Allocation(1, 1, 2, 1)


def test_an_autoscaler_is_waited_for():
    assert allocated("train", [Nodes(0, 0)], [Nodes(8, 1, 4)], workers=4).waits_for_nodes


@pytest.mark.parametrize(
    "settings", [{"workers": 5}, {"cpus_per_worker": 3}, {"gpus_per_worker": 0.5}]
)
def test_what_can_never_fit_is_refused(settings):
    with pytest.raises(UserError, match="can never hold"):
        allocated("train", [Nodes(2, 0, 2)], **settings)
