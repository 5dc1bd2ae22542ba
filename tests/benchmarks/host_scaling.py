"""Simulations an hour on two hosts of one core each, beside one such host.

The hosts are network namespaces that share a SeaweedFS bucket, as in tests/cluster. The head and
the storage are given no core of their own, so on a machine of two they take time from the workers.
    make servers .venv/client/installed && python -m tests.benchmarks.host_scaling
"""

import json
import os
from datetime import datetime, timedelta

import typer

from tests.benchmarks.harness import show, timed
from tests.cluster.hosts import HOME
from tests.cluster.site import Site

JOB = ["run", "simulate", "dataset=wafers", "model=compact", "size=32"]


def measure(site, hosts, job):
    """From the laptop's command to its result, and from the first unit to the last."""
    others = [site.head, site.storage]
    before = sum(host.cpu_seconds() for host in others)
    seconds, result = timed(site.farm, *job, f"workers={hosts}")
    used = sum(host.cpu_seconds() for host in others) - before
    site.here("fetch", result["run"], "units", "--out", f"{HOME}/{hosts}")
    units = [json.loads(f.read_text()) for f in site.laptop.home.glob(f"{hosts}/*/*/unit.json")]
    ends = [datetime.fromisoformat(unit["created"]) for unit in units]
    first = min(end - timedelta(seconds=u["seconds"]) for end, u in zip(ends, units, strict=True))
    return {
        "seconds": seconds,
        "an_hour": 3600 * len(units) / seconds,
        "an_hour_while_working": 3600 * len(units) / (max(ends) - first).total_seconds(),
        "seconds_a_simulation": sum(unit["seconds"] for unit in units) / len(units),
        "cpu_seconds_of_head_and_storage": used,
    }


def main(seeds: int = 2, budget: int = 100):
    """Each seed is two simulations, one for each arm of the shipped job."""
    with Site() as site:
        site.start(workers=0)
        for core in sorted(os.sched_getaffinity(0))[:2]:
            site.add_worker("taskset", "--cpu-list", core)
        site.import_demo("demo-wafers", "wafers", count=10)
        site.farm(*JOB, "seeds=1", "start=20", "budget=40", "epochs=1")  # fills the nodes' caches
        found = {}
        for hosts in (2, 1):
            found[hosts] = measure(site, hosts, [*JOB, f"seeds={seeds}", f"budget={budget}"])
            show(hosts=hosts, simulations=2 * seeds, **found[hosts])
    rates = ("an_hour", "an_hour_while_working")
    show(**{f"ratio_{rate}": found[2][rate] / found[1][rate] for rate in rates})


if __name__ == "__main__":
    typer.run(main)
