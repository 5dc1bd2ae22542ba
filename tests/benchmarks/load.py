"""A bounded load on a server on loopback, and the model that the serving benchmarks use."""

import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle
from urllib.parse import urlsplit

import aiohttp
import numpy as np
import requests
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from urllib3 import encode_multipart_formdata

from defectfarm.data import images
from defectfarm.serving.settings import UPLOAD_SECONDS
from tests.benchmarks.harness import ROOT, defectfarm
from tests.helpers import background, free_port, wait_for

NOISE = images.encode(np.random.default_rng(0).integers(256, size=(90, 90, 3), dtype=np.uint8))
"""The yardstick's image."""


def promote_the_papers_network(data, seeds=1):
    """As `paper`, trained briefly on wafer-optical, for the yardstick's 90 px. Returns its run."""
    defectfarm("import", data.resolve() / "wafer-optical/manifest.csv", "--name", "optical")
    job = [
        "dataset=optical",
        "model=squeezenet",
        "crop=90",
        "size=90",
        "epochs=1",
        f"seeds={seeds}",
    ]
    return defectfarm("run", "jobs/train.yaml", *job, "promote_as=paper")["run"]


@contextmanager
def server(module, *arguments, health="/v2/health/ready"):
    port = free_port()
    line = [sys.executable, "-m", module, *arguments, "--port", str(port)]
    with background(line, cwd=ROOT, stdout=subprocess.DEVNULL):
        wait_for(lambda: requests.get(f"http://127.0.0.1:{port}{health}"), ignoring=OSError)
        yield f"http://127.0.0.1:{port}"


def form(files, **fields):
    parts = [*(("file", ("image", file)) for file in files), *fields.items()]
    body, kind = encode_multipart_formdata(parts, boundary="0a9f3c1e7b5d42688624d5b7e1c3f9a0")
    return body, {"Content-Type": kind}


def inference(files):
    """The same files as a request of the Open Inference Protocol."""
    tensor = InferInput("image", [len(files)], "BYTES").set_data_from_numpy(np.array(files, object))
    outputs = [InferRequestedOutput("label", binary_data=False)]
    body, length = InferenceServerClient.generate_request_body([tensor], outputs)
    return body, {"Inference-Header-Content-Length": str(length)}


def load(url, body, headers, seconds, connections=16, check=lambda reply: None):
    """Each connection asks again as soon as it is answered. Returns (status, seconds) pairs.

    A lost connection has the status 0. Given a list of URLs, the connections share them evenly.
    A list of bodies is sent in turn.
    """
    urls = cycle([url] if isinstance(url, str) else url)
    bodies = cycle(body if isinstance(body, list) else [body])
    results, end = [], time.perf_counter() + seconds

    async def client(http, url):
        while (start := time.perf_counter()) < end:
            try:
                async with http.post(url, data=next(bodies), headers=headers) as reply:
                    check(await reply.json()) if reply.ok else await reply.read()
            except aiohttp.ClientError:
                results.append((0, time.perf_counter() - start))
                continue
            results.append((reply.status, time.perf_counter() - start))
            if reply.status == 503:
                await asyncio.sleep(float(reply.headers.get("Retry-After", 0)))

    async def clients():
        limits = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout(60)}
        async with aiohttp.ClientSession(**limits) as http:
            await asyncio.gather(*(client(http, next(urls)) for _ in range(connections)))

    asyncio.run(clients())
    return np.array(results)


def rate(url, body, headers, seconds, connections=16):
    load(url, body, headers, 2, connections)
    began = time.perf_counter()
    statuses, times = load(url, body, headers, seconds, connections).T
    assert set(statuses) == {200}
    p50, p99 = np.percentile(times, [50, 99]) * 1000
    return {
        "requests_per_second": len(times) / (time.perf_counter() - began),
        "p50_ms": p50,
        "p99_ms": p99,
    }


def flooded(address, image, headers=None):
    """Each status and Retry-After that 200 clients get at once, then what one gets afterwards."""

    def ask(_):
        places = {"pixel_x": [48] * 256, "pixel_y": [48] * 256}
        url = f"{address}/v1/models/wafers/predict"
        reply = requests.post(url, image, params=places, headers=headers)
        return reply.status_code, reply.headers.get("Retry-After")

    with ThreadPoolExecutor(200) as pool:
        return [set(pool.map(ask, range(300))), ask(0)]


def while_uploads_stall(address, image, place, headers=None):
    """The statuses of both health checks and of a prediction, beside 200 uploads that never end."""
    path, where = "/v1/models/wafers/predict", urlsplit(address)
    with ExitStack() as stalled:
        for _ in range(200):
            connection = stalled.enter_context(closing(HTTPConnection(where.hostname, where.port)))
            connection.request("POST", path, b"x", {"Content-Length": "1000", **(headers or {})})
        time.sleep(UPLOAD_SECONDS + 2)
        replies = [requests.get(f"{address}/v2/health/{check}") for check in ("live", "ready")]
        replies.append(requests.post(address + path, image, params=place, headers=headers))
    return [reply.status_code for reply in replies]
