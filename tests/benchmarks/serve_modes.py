"""Our app on one shared socket, and behind each of Ray Serve's own ways in, tuned for speed."""

import socket
import tempfile
import threading
from contextlib import contextmanager, suppress

import psutil
from ray import serve

from defectfarm.serving.admission import Admission
from defectfarm.serving.application import QUIET
from defectfarm.serving.metrics import Metrics
from defectfarm.serving.replica import LoadSpreader
from defectfarm.serving.settings import Serving
from defectfarm.web.access import digest
from defectfarm.web.sockets import BackgroundServer, listening
from tests.helpers import free_port

_TUNED = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0",
    "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
    "RAY_SERVE_HAPROXY_NBTHREAD": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}
MODES = {
    "proxy": _TUNED,
    "direct_ingress": _TUNED | {"RAY_SERVE_ENABLE_DIRECT_INGRESS": "1"},
    "haproxy": _TUNED | {"RAY_SERVE_ENABLE_HA_PROXY": "1"},
}
_REPLICA_PORTS = range(30_000, 31_000)


def listeners():
    """The title and the address of each port that the endpoint's processes listen on."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            title = "".join(process.cmdline()[:1]).strip()
            if any(name in title.lower() for name in ("servereplica", "proxy")):
                ports = [c.laddr for c in process.net_connections() if c.status == "LISTEN"]
                found += [(title, where.ip.removeprefix("::ffff:"), where.port) for where in ports]
    return found


def _app(key):
    from defectfarm.serving.app import build_app

    Metrics.publish = lambda self: None  # there is no gateway to take them
    return Admission(build_app(digest(key), 0), Serving().request_timeout_s)


@contextmanager
def _running(replica, arguments, replicas, mode, **options):
    environment = {"env_vars": MODES[mode]}
    serve.start(controller_options={"runtime_env": environment}, logging_config=QUIET, **options)
    deployment = serve.deployment(
        replica,
        name="Endpoint",
        num_replicas=replicas,
        max_ongoing_requests=1000,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=QUIET,
        ray_actor_options={"num_cpus": 0, "runtime_env": environment},
    )
    try:
        serve.run(deployment.bind(*arguments))
        yield
    finally:
        serve.shutdown()


@contextmanager
def served(mode, key, replicas):
    """Gives the addresses to ask. Direct ingress has one for each replica, and no balancer."""
    address = {"host": "127.0.0.1", "port": free_port()}
    with _running(serve.ingress(lambda: _app(key))(), [], replicas, mode, http_options=address):
        ports = [address["port"]]
        if mode == "direct_ingress":
            ports = [port for *_, port in listeners() if port in _REPLICA_PORTS]
        yield [f"http://127.0.0.1:{port}" for port in ports]


class _Borrower:
    def __init__(self, key, path):
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(path)
            listener = socket.socket(fileno=socket.recv_fds(line, 1, 1)[1][0])
        self._server = BackgroundServer(LoadSpreader(_app(key)), listener)


@contextmanager
def on_a_shared_socket(key, replicas):
    """Nothing stands between client and replica. It works only on one machine."""

    def lend():
        for _ in range(replicas):
            with lender.accept()[0] as line:
                socket.send_fds(line, [b"-"], [listener.fileno()])

    with (
        listening("127.0.0.1", 0) as listener,
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(path := f"{folder}/port", family=socket.AF_UNIX) as lender,
    ):
        threading.Thread(target=lend, daemon=True).start()
        with _running(_Borrower, [key, path], replicas, "proxy", proxy_location="Disabled"):
            yield [f"http://127.0.0.1:{listener.getsockname()[1]}"]
