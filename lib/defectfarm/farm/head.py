"""Keeps a submitted command's heavy work off a head that has no CPU."""

import os
from collections.abc import Callable
from functools import partial


def off_the_head[**P, T](function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Without a cluster to join, it neither starts nor imports Ray."""
    call, address = partial(function, *arguments, **options), os.environ.get("RAY_ADDRESS")
    if not address or address == "local" or "://" in address:
        return call()
    from defectfarm.farm.ending import on_a_node_with_cpus
    from defectfarm.farm.startup import ray_session

    with ray_session():
        return on_a_node_with_cpus(call)
