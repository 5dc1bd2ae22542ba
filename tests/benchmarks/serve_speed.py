"""The paper's network behind our endpoint, stock Ray Serve and LitServe, with the client beside it.

pip install '.[benchmarks]' && python -m tests.benchmarks.serve_speed DATA
"""

import json
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import requests
import torch
import typer
from tritonclient.http import InferenceServerClient, InferInput

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.calibration import softmax
from defectfarm.farm.startup import environment, private_ray
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.trained import TrainedModel
from defectfarm.training.crops import ArrayCrops
from tests.benchmarks.bare import Bare
from tests.benchmarks.harness import ROOT, cold_workspace, show, timed
from tests.benchmarks.load import NOISE, form, load, promote_the_papers_network, rate, server
from tests.benchmarks.serve_modes import MODES, listeners, on_a_shared_socket, served

SECONDS = 20
MANY = 64


def bare_rate(path, threads):
    def requests_done(_):
        model, done, end = Bare(path), 0, time.perf_counter() + 5
        while time.perf_counter() < end:
            model([NOISE] * MANY)
            done += 1
        return done / (5 + time.perf_counter() - end)

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(requests_done, range(threads)))


def agreement(address, data):
    """Torch against `predict`, `/v1` and `/v2`, on the whole test split."""
    bundle, dataset = Bundle.open("paper"), Dataset.open("optical")
    rows, manifest = dataset.labelled("test"), data / "wafer-optical/manifest.csv"
    model = TrainedModel.load(bundle.folder, bundle.record).classifier
    crops = ArrayCrops.of(dataset, bundle.record.preprocessing, torch.device("cpu"))
    expected = softmax(model.predict(crops, rows), bundle.record.temperature)

    def probabilities(answers):
        return [list(answer["probabilities"].values()) for answer in answers]

    found = {
        "predict": np.array(probabilities(api.predict("paper", manifest)["predictions"]))[rows],
        "v1": [],
        "v2": [],
    }
    table, client = pd.read_csv(manifest), InferenceServerClient(address.removeprefix("http://"))
    for part in np.array_split(rows, len(rows) // MANY):
        files = [(manifest.parent / name).read_bytes() for name in table.image[part]]
        places = table.loc[part, ["pixel_x", "pixel_y"]]
        reply = requests.post(
            f"{address}/v1/models/paper/predict",
            files=[("file", f) for f in files],
            data=places.to_dict("list"),
        )
        found["v1"] += probabilities(reply.json()["predictions"])
        inputs = [
            InferInput("image", [len(part)], "BYTES").set_data_from_numpy(np.array(files, object)),
            InferInput("position", places.shape, "INT32").set_data_from_numpy(
                places.to_numpy(np.int32)
            ),
        ]
        found["v2"] += client.infer("paper", inputs).as_numpy("probabilities").tolist()
    for way, values in found.items():
        different = int((np.argmax(values, 1) != expected.argmax(1)).sum())
        show(
            way=way,
            images=len(rows),
            different_labels=different,
            gap=f"{np.abs(values - expected).max():.1e}",
        )


def overload(url):
    """Requests of 128 positions in one image, which cost little to send, arrive by the clock."""
    url += "?" + "&".join(["pixel_x=45&pixel_y=45"] * 128)
    capacity = rate(url, NOISE, {}, 5, 8)["requests_per_second"]

    def ask(number):
        time.sleep(max(0, began + number / (5 * capacity) - time.perf_counter()))
        seconds, reply = timed(requests.post, url, NOISE, timeout=60)
        return reply.status_code, seconds * 1000

    with ThreadPoolExecutor(200) as pool:
        began = time.perf_counter()
        statuses, times = np.array([*pool.map(ask, range(round(5 * capacity * 15)))]).T
    show(
        capacity=capacity,
        statuses={str(int(status)): int((statuses == status).sum()) for status in set(statuses)},
        refusal_p50_p99_ms=[*np.percentile(times[statuses == 503], [50, 99])],
        afterwards=rate(url, NOISE, {}, 5, 8),
    )


@contextmanager
def deployed():
    """As on a cluster."""
    yield [api.deploy(port=0, replicas=2)["address"]]
    api.stop_serving()


def ways_in(seconds):
    """Two replicas behind each way in, one image a request, with a key."""
    key = secrets.token_hex(16)
    ways = {"gateway": deployed(), "shared_socket": on_a_shared_socket(key, 2)}
    with environment(DEFECTFARM_API_KEY=key), private_ray():
        for way, running in (ways | {mode: served(mode, key, 2) for mode in MODES}).items():
            with running as addresses:
                urls = [f"{address}/v1/models/paper/predict" for address in addresses]
                show(
                    way=way,
                    **rate(urls, NOISE, {"Authorization": f"Bearer {key}"}, seconds),
                    addresses=len(urls),
                    without_the_key={port: status(port) for *_, port in listeners()},
                    beyond_loopback=[found for found in listeners() if found[1] != "127.0.0.1"],
                )


def status(port):
    """Nothing for a port that speaks only gRPC."""
    with suppress(requests.ConnectionError):
        return requests.get(f"http://127.0.0.1:{port}/v1/models", timeout=10).status_code


def main(data: Path, only_ways_in: bool = False, seconds: float = SECONDS):
    with cold_workspace():
        promote_the_papers_network(data)
        ways_in(seconds)
        if only_ways_in:
            return
        onnx = str(Bundle.open("paper").folder / "model.onnx")
        line = [sys.executable, "-m", "tests.benchmarks.yardsticks.plain_serve"]
        show(plain=json.loads(subprocess.check_output(line, cwd=ROOT).splitlines()[-1]))
        show(bare_requests_per_second={f"{n} cores": bare_rate(onnx, n) for n in (1, 2)})
        with server("defectfarm", "serve") as address:
            url = f"{address}/v1/models/paper/predict"
            show(ours_one_at_first=rate(url, NOISE, {}, 10))
            load(url, NOISE, {}, 30)  # in which it adds a replica
            show(ours_one=rate(url, NOISE, {}, 60))
            show(ours_one_in_a_form=rate(url, *form([NOISE]), 10))
            show(ours_many=rate(url, *form([NOISE] * MANY), SECONDS))
            overload(url)
            agreement(address, data)
        with server("tests.benchmarks.litserve_peer", onnx, health="/health") as address:
            show(litserve_one_in_a_form=rate(f"{address}/predict", *form([NOISE]), 10))
            show(litserve_many=rate(f"{address}/predict", *form([NOISE] * MANY), SECONDS))


if __name__ == "__main__":
    typer.run(main)
