"""Ten minutes of load on two replicas, with promotions, a rollback and one replica killed."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from defectfarm import api
from tests.benchmarks.load import load, server

pytestmark = pytest.mark.slow

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
CONNECTIONS = 8


def serving(title):
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (
                title in "".join(process.cmdline()) and process.create_time() > serving.since
            )
    return found


def test_no_wrong_answer_no_hang_and_flat_memory(trained, defects, defect, manifest):
    expected, seen = {}, Counter()

    def promote(unit):
        version = api.promote(trained.id, "soaked", unit, force=True)["version"]
        path, place = manifest.parent / defects.image[0], tuple(defect[1].values())
        expected[version] = api.predict("soaked", path, position=place)["predictions"][0][
            "confidence"
        ]

    def check(reply):
        seen[reply["version"], round(reply["predictions"][0]["confidence"], 6)] += 1

    def memory():
        return max(replica.memory_info().rss for replica in serving(":Endpoint"))

    promote("seed0")
    serving.since = time.time() - 2
    with server("defectfarm", "serve", "--replicas", "2") as address, ThreadPoolExecutor(1) as pool:
        url = "{}/v1/models/soaked/predict?pixel_x={pixel_x}&pixel_y={pixel_y}".format(
            address, **defect[1]
        )
        loading, sizes = pool.submit(load, url, defect[0], {}, SECONDS, CONNECTIONS, check), []
        events = [
            lambda: promote("seed1"),
            lambda: promote("seed0"),
            lambda: api.rollback("soaked"),
            lambda: serving(":Endpoint")[0].kill(),
            lambda: promote("seed1"),
            lambda: None,
        ]
        for event in events:
            time.sleep(SECONDS / 7.5)
            sizes.append(memory())
            event()
        statuses, times = loading.result().T
        assert len(serving(":Endpoint")) == 2
    failed = int((statuses != 200).sum())
    print(f"{len(statuses)} requests, {failed} failed, slowest {times.max():.2f} s, bytes {sizes}")
    assert {version for version, _ in seen} == set(expected)
    assert all(
        confidence == pytest.approx(expected[version], abs=1e-5) for version, confidence in seen
    )
    assert failed <= CONNECTIONS
    assert sizes[-1] < 1.15 * sizes[1]
