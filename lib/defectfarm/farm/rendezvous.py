"""Joins Ray Train's workers into a torch process group, on the node's own address only.

torch's own rendezvous store listens on every interface and asks for no token.
"""

import os
import socket
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch.distributed import TCPStore  # type: ignore[attr-defined]

_servers: list[TCPStore] = []
"""The first rank's store, which serves for as long as it is referred to."""


class NodeBoundTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NodeBoundBackend


class _NodeBoundBackend(Backend):
    share_cuda_visible_devices = True  # NCCL must see the node's other GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        host, port = worker_group.execute_single(0, _open_store)
        worker_group.execute(_join, host, port, backend_config.backend, backend_config.timeout_s)


def _open_store() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    port = listener.getsockname()[1]
    _servers.append(TCPStore(host, port, is_master=True, master_listen_fd=listener.detach()))
    return host, port


def _join(host: str, port: int, backend: str, seconds: int) -> None:
    from defectfarm.training.devices import worker_device  # the controller has no use for it

    _keep_gloo_on_the_nodes_address()
    # NCCL's own error would not say why a GPU cannot be used, and pretend GPUs need Gloo.
    if backend == "nccl" and worker_device(True).type == "cpu":
        backend = "gloo"
    context, timeout = ray.train.get_context(), timedelta(seconds=seconds)
    dist.init_process_group(
        backend,
        store=TCPStore(host, port, timeout=timeout),
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
        timeout=timeout,
    )


def _keep_gloo_on_the_nodes_address() -> None:
    """It would listen where the host's name leads, which on Debian is a loopback address."""
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(one.address == own for one in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
