"""What replicas reserve on each shape of cluster."""

import pytest

from defectfarm.errors import UserError
from defectfarm.farm.resources import Nodes
from defectfarm.registry.runtime import can_use_a_gpu
from defectfarm.serving.placement import GPU_SHARE, Placement
from defectfarm.serving.settings import Serving

HEAD = Nodes(0, 0)


@pytest.mark.parametrize(
    ("settings", "present", "can_grow", "expected"),
    [
        ({}, [Nodes(4, 0)], False, Placement(0, 0, 1, 4)),
        ({}, [HEAD], True, Placement(1, 0, 1, 16)),
        ({}, [HEAD], False, Placement(1, 0, 1, 16)),
        ({"replicas": 3}, [Nodes(2, 0)], False, Placement(0, 0, 3, 3)),
        ({"gpus": 0}, [Nodes(64, 1)], False, Placement(0, 0, 1, 16)),
        ({"gpus": 0.5}, [Nodes(64, 1)], False, Placement(0, 0.5, 1, 2)),
    ],
)
def test_the_ceiling_is_what_the_cluster_can_hold(settings, present, can_grow, expected):
    assert Placement.of(Serving(**settings), present, can_grow) == expected


def test_replicas_take_a_gpu_only_if_they_can_use_it_and_leave_half_of_it():
    placement = Placement.of(Serving(), [Nodes(64, 1)])
    assert placement.gpus == GPU_SHARE * can_use_a_gpu()
    assert placement.gpus * placement.most <= 0.5
    with pytest.raises(UserError, match="never hold a replica with a GPU"):
        Placement.of(Serving(gpus=1), [Nodes(2, 0)])
