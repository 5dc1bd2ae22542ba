"""A fab's computers: an S3 server, a Ray head with no CPU, workers and a laptop."""

import json
import secrets
import subprocess

import pytest

from tests.cluster.hosts import HOME, ROOT, SERVERS, Network, output_of

CLIENT = ROOT / ".venv/client/bin"
"""An environment with ray[default] and nothing else."""
WEED = SERVERS / "weed"
needs_servers = pytest.mark.skipif(
    not WEED.exists(),
    reason="`make test` installs SeaweedFS and OpenSSH only if it finds micromamba",
)

# SeaweedFS puts sockets in /tmp, where the checkout may be too.
_S3_SERVER = """
cd "$(dirname "$0")" && mount -t tmpfs none /tmp
exec env ./weed server -dir="$HOME" -ip=127.0.0.1 -master.peers=none -master.telemetry=false \
    -master.volumeSizeLimitMB=64 -volume.max=100 -s3 -s3.ip.bind="$1" -s3.port.iceberg=0 \
    >>"$HOME/log" 2>&1
"""
_MAKE_BUCKET = """
from pyarrow import fs
from defectfarm.workspace.outages import retried, waiting_out_outages
s3, bucket = fs.FileSystem.from_uri("s3://fab?allow_bucket_creation=true")
with waiting_out_outages(60):
    retried(lambda: s3.create_dir(bucket))
"""


class Site(Network):
    def __init__(self):
        super().__init__()
        keys = {"AWS_ACCESS_KEY_ID": "fab", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
        self.storage = self.add("storage", **keys)
        self.settings = keys | {
            "DEFECTFARM_HOME": "s3://fab/farm",
            "DEFECTFARM_API_KEY": secrets.token_hex(16),
            "AWS_ENDPOINT_URL": f"http://{self.storage.address}:8333",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        self.head = self.add("head", **self.settings)
        jobs = f"http://{self.head.address}:8265"
        self.laptop = self.add("laptop", **self.settings, RAY_API_SERVER_ADDRESS=jobs)
        self.workers = []

    def start(self, workers):
        self.start_storage()
        self._start_ray(
            self.head, "--head", "--num-cpus=0", f"--dashboard-host={self.head.address}"
        )
        for _ in range(workers):
            self.add_worker()
        self.make_bucket()

    def make_bucket(self):
        self.laptop.run("python", "-c", _MAKE_BUCKET)

    def add_worker(self, *prefix):
        """`prefix` is a command to start its Ray under."""
        worker = self.add(f"worker{len(self.hosts)}", **self.settings)
        self._start_ray(
            worker, f"--address={self.head.address}:6379", "--num-cpus=1", prefix=prefix
        )
        self.workers.append(worker)

    def replace(self, worker):
        self.workers.remove(worker)
        self.add_worker()

    def _start_ray(self, host, *options, prefix=()):
        own = [f"--node-ip-address={host.address}", "--object-store-memory=100000000"]
        # Ray's processes inherit the output, so a pipe would never close.
        with (host.home / "ray.log").open("a") as log:
            line = [*prefix, "python", "cluster/start_node.py", *own, *options]
            code = host.start(*line, stdout=log, stderr=log).wait(300)
        assert code == 0, (host.home / "ray.log").read_text()

    def start_storage(self):
        line = ["unshare", "--mount", "bash", "-c", _S3_SERVER, WEED, self.storage.address]
        self._server = self.storage.start(*line, stdout=subprocess.DEVNULL, stderr=None)

    def kill_storage(self):
        [server] = self._server.children()
        server.kill()
        self._server.wait()

    def submit(self, *arguments):
        """Starts a command on the cluster, from a laptop that has no defectfarm."""
        return self.laptop.start(CLIENT / "python", "cluster/submit.py", *arguments)

    def farm(self, *arguments):
        return result_of(self.submit(*arguments, "--json"))

    def here(self, *arguments):
        """Runs a command on a laptop that has defectfarm, and reads the bucket itself."""
        return json.loads(self.laptop.run("defectfarm", *arguments, "--json"))

    def import_demo(self, demo, name, count):
        """The images are on the laptop's disk alone."""
        script = "from defectfarm.data.demo import generate; from pathlib import Path; "
        script += f"print(generate({demo!r}, Path('{HOME}/{name}'), count={count}))"
        return self.here("import", self.laptop.run("python", "-c", script).strip(), "--name", name)


def result_of(process):
    return json.loads(output_of(process))
