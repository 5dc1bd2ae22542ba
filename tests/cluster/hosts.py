"""Hosts on one machine, joined by a switch, with no route to anywhere else.

Each has its own network, name, processes and disk. All that runs on one ends with it.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
SERVERS = ROOT / ".venv/servers/bin"
HOME = "/run/home"
"""The same path on every host, and another folder on each."""

_IS_ROOT = os.geteuid() == 0
# Debian maps a host's own name to a loopback address, so the name is no way to find the network.
_BOOT = """
set -e
hostname "$0"
mount -t tmpfs -o mode=755 none /run && mount -t tmpfs none /dev/shm
mkdir /run/home /run/tmp
printf '127.0.0.1 localhost\\n::1 localhost\\n127.0.1.1 %s\\n' "$0" >/run/hosts
printf 'root:*:0:0::/run/home:/bin/bash\\nsshd:*:99:99::/:/bin/false\\n' >/run/passwd
printf 'passwd: files\\ngroup: files\\nshadow: none\\nhosts: files\\n' >/run/nsswitch.conf
for file in hosts passwd nsswitch.conf; do mount --bind /run/$file /etc/$file; done
ip link set lo up
# Ray finds its own address by aiming a UDP socket here. That sends nothing, so it is not counted.
ip route add prohibit 8.8.8.8
"""
_UNTIL_CLOSED = "echo ready; read"


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self.hosts = []
        as_root = [] if _IS_ROOT else ["--map-root-user"]
        bridge = "ip link add switch up type bridge || exit"
        self._switch = self._hold("unshare", *as_root, "--net", "bash", "-c", script=bridge).pid

    def add(self, name, **environment):
        spaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        line = [*_enter(self._switch), "unshare", *spaces, "bash", "-c"]
        [first] = self._hold(*line, script=_BOOT, name=name).children()
        host = Host(name, f"10.0.0.{len(self.hosts) + 1}", first.pid, environment)
        self.hosts.append(host)
        self._ip(f"link add {name} up master switch type veth peer name eth0 netns {first.pid}")
        host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        return host

    def set_link(self, host, state):
        """At the switch, so the host's packets are lost and nobody is told."""
        self._ip(f"link set {host.name} {state}")

    def _ip(self, command):
        subprocess.run([*_enter(self._switch), "ip", *command.split()], check=True)

    def _hold(self, *line, script, name="switch"):
        """The namespaces last until their input closes, which it also does if the tests die."""
        line = [*line, f"{script}\n{_UNTIL_CLOSED}", name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self.enter_context(psutil.Popen(line, **pipes))
        assert holder.stdout.readline(), f"{name} did not start"
        return holder


class Host:
    def __init__(self, name, address, pid, environment):
        self.name, self.address, self._pid = name, address, pid
        self.home = Path(f"/proc/{pid}/root{HOME}")
        """As seen from outside."""
        path = f"{Path(sys.executable).parent}:{SERVERS}:{os.environ['PATH']}"
        own = {"PATH": path, "HOME": HOME, "TMPDIR": "/run/tmp", "LANG": "C.UTF-8"}
        self.environment = own | environment

    def start(self, *line, **options):
        spaces = ["--mount", "--uts", "--pid", f"--wd={ROOT}"]
        line = [*_enter(self._pid), *spaces, *map(str, line)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return psutil.Popen(line, env=self.environment, text=True, **pipes | options)

    def run(self, *line):
        return output_of(self.start(*line))

    def cpu_seconds(self):
        """Of the processes that run here, and of those that they have waited for."""
        space, seconds = Path(f"/proc/{self._pid}/ns/pid").readlink(), 0
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == space:
                    seconds += sum(process.cpu_times()[:4])
        return seconds

    def calls_out(self):
        """How often any program here, native or not, tried an address that has no route."""
        names, counts = Path(f"/proc/{self._pid}/net/snmp").read_text().splitlines()[:2]
        return int(counts.split()[names.split().index("OutNoRoutes")])


def output_of(process):
    output, log = process.communicate(timeout=900)
    assert process.returncode == 0, output + log
    return output


def _enter(pid):
    user = [] if _IS_ROOT else ["--user", "--preserve-credentials"]
    return ["nsenter", f"--target={pid}", *user, "--net"]
