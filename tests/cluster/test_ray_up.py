"""`ray up` with cluster/ray-up.yaml, over SSH between the test hosts and without Docker."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from tests.cluster.hosts import HOME, ROOT, SERVERS
from tests.cluster.site import CLIENT, Site, needs_servers
from tests.helpers import needs_namespaces, wait_for

pytestmark = [
    pytest.mark.slow,
    needs_namespaces,
    needs_servers,
    pytest.mark.skipif(os.geteuid() != 0, reason="sshd changes its user, which needs root"),
]

RAY = "tmp/ray/session_2*"
SSH_SERVER = """
mount -t tmpfs -o mode=755 none /var && mkdir /var/empty
ssh-keygen -q -t ed25519 -N '' -f ~/host_key
exec "$0" -f /dev/null -h ~/host_key -o PidFile=none -o PasswordAuthentication=no -E ~/sshd.log
"""


def allow_ssh(host, key):
    """Its shell then has what the image and the container's options would give it, and no token."""
    (host.home / ".ssh").mkdir(mode=0o700)
    (host.home / ".ssh/authorized_keys").write_text(key)
    image = {"RAY_USAGE_STATS_REPORT_URL": "disabled", "RAY_TMPDIR": "/run/tmp"}
    values = host.environment | image
    del values["RAY_AUTH_TOKEN"]
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in values.items())
    (host.home / ".bashrc").write_text("".join(exports))
    host.run("unshare", "--mount", "bash", "-c", SSH_SERVER, SERVERS / "sshd")


def wait_for_ray(workers, head):
    try:
        wait_for(lambda: all(any(w.home.parent.glob(f"{RAY}/sockets/raylet")) for w in workers))
    finally:
        for log in head.home.parent.glob(f"{RAY}/logs/monitor.*"):
            print(log.read_text()[-4000:], file=sys.stderr)


def test_it_comes_up_and_runs_a_job_through_its_tunnel():
    with Site() as site:
        laptop, file = site.laptop, f"{HOME}/ray-up.yaml"
        workers = [site.add(name, **site.settings) for name in ("first", "second")]
        (laptop.home / ".ssh").mkdir()
        laptop.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", f"{HOME}/.ssh/defectfarm")
        for host in (site.head, *workers):
            allow_ssh(host, (laptop.home / ".ssh/defectfarm.pub").read_text())
        text = (ROOT / "cluster/ray-up.yaml").read_text().replace("YOUR_USER", "root")
        names = ["HEAD_ADDRESS", "WORKER_ADDRESS_1", "WORKER_ADDRESS_2"]
        for name, host in zip(names, [site.head, *workers], strict=True):
            text = text.replace(name, host.address)
        config = YAML(typ="safe").load(text)
        del config["docker"], laptop.environment["RAY_AUTH_TOKEN"]
        (laptop.home / "ray-up.yaml").write_text(json.dumps(config))
        site.start_storage()

        laptop.run(CLIENT / "ray", "up", "--yes", file)
        token = (laptop.home / ".ray/auth_token").read_text()
        wait_for_ray(workers, site.head)
        for worker in workers:
            assert (worker.home / ".ray/auth_token").read_text() == token
        assert "127.0.0.1:8265" in site.head.run("ss", "-Hltn")

        laptop.start(CLIENT / "ray", "dashboard", file, stdout=subprocess.DEVNULL)
        wait_for(lambda: ":8265" in laptop.run("ss", "-Hltn"))
        laptop.environment["RAY_API_SERVER_ADDRESS"] = "http://127.0.0.1:8265"
        site.make_bucket()
        site.import_demo("demo-wafers", "wafers", count=10)
        job = ["dataset=wafers", "model=mlp", "size=16", "epochs=1", "seeds=2"]
        assert site.farm("run", "train", *job)["verdict"]
        assert [host.name for host in site.hosts if host.calls_out()] == []
