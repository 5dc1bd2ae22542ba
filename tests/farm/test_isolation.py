"""A training on a private Ray, as another host on the network sees it."""

import json
import subprocess
import sys

from defectfarm import api
from defectfarm.settings import to_yaml
from tests.helpers import QUICK_TRAINING, ROOT, needs_namespaces

# Two network namespaces with a cable between them. All that starts here ends with the shell.
TWO_HOSTS = """
set -e
unshare -n sleep 600 & peer=$!
until [ "$(readlink /proc/$peer/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.1; done
ip link set lo up
ip link add here type veth peer name there netns $peer
ip address add 10.0.0.1/24 dev here && ip link set here up
nsenter -t $peer -n sh -c 'ip address add 10.0.0.2/24 dev there && ip link set there up'
"$1" -m http.server 8080 >/dev/null 2>&1 &  # shows that an open port would be found
"$1" -m defectfarm run "$2" >&2 & run=$!
until ls "$DEFECTFARM_HOME"/runs/*/units/*/checkpoint.pt >/dev/null 2>&1
do kill -0 $run; sleep 0.2; done
nsenter -t $peer -n "$1" -c "$3" $(ss -Hltn | awk '{ sub(/.*:/, "", $4); print $4 }')
"""
KNOCK = """
import json, socket, sys
print(json.dumps({p: socket.socket().connect_ex(("10.0.0.1", int(p))) == 0 for p in sys.argv[1:]}))
"""


@needs_namespaces
def test_two_workers_open_no_port_to_another_host(manifest, workspace, tmp_path):
    api.import_dataset(manifest, name="wafers")
    job = QUICK_TRAINING | {"workers": 2, "epochs": 100_000, "checkpoint_seconds": 0}
    (tmp_path / "job.yaml").write_bytes(to_yaml(job))
    line = ["unshare", "-rnpf", "--mount-proc", "--kill-child", "bash", "-c", TWO_HOSTS, "-"]
    line += [sys.executable, tmp_path / "job.yaml", KNOCK]
    answers = json.loads(subprocess.check_output(line, cwd=ROOT, timeout=300))
    assert len(answers) > 5, "Ray's own ports were tried"
    assert [port for port, is_open in answers.items() if is_open] == ["8080"]
