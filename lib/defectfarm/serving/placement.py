"""Where the endpoint runs, what each replica reserves, and how many there may be."""

from dataclasses import dataclass
from typing import Any

import ray

from defectfarm.errors import UserError
from defectfarm.farm.autoscaler import has_autoscaler
from defectfarm.farm.resources import Nodes, gpus_would_come, present_nodes, room_on
from defectfarm.registry.runtime import can_use_a_gpu
from defectfarm.serving.settings import Serving

GPU_SHARE = 1 / 16
"""For what stays up all day. It is small, so that a training finds room beside it."""

_MOST_REPLICAS = 16
_REPLICAS_A_GPU = 8
_HEAD = "node:__internal_head__"


@dataclass(frozen=True)
class Placement:
    cpus: int
    gpus: float
    fewest: int
    most: int

    @classmethod
    def on_this_cluster(cls, settings: Serving) -> Placement:
        present, can_grow = present_nodes(), has_autoscaler()
        wants_a_gpu = can_use_a_gpu() if settings.gpus is None else settings.gpus > 0
        return cls.of(settings, present, can_grow, can_grow and wants_a_gpu and gpus_would_come())

    @classmethod
    def of(
        cls,
        settings: Serving,
        present: list[Nodes],
        can_grow: bool = False,
        gpus_come: bool = False,
    ) -> Placement:
        """With `can_grow`, an autoscaler may add nodes, and with `gpus_come` those have GPUs."""
        cpus, cards = (
            sum(getattr(n, kind) * n.count for n in present) for kind in ("cpus", "gpus")
        )
        gpus, most = settings.gpus, _MOST_REPLICAS
        if gpus is None:
            gpus = GPU_SHARE if (cards or gpus_come) and can_use_a_gpu() else 0
        if gpus and (cpus or can_grow) and not (cards or gpus_come):
            raise UserError("This cluster can never hold a replica with a GPU. Leave out --gpus.")
        # Only a reservation makes an autoscaler add a node. Elsewhere it would keep jobs out.
        must_reserve = can_grow or not cpus
        if not must_reserve:
            room = room_on(present, 1, gpus)
            most = max(1, min(most, room, _REPLICAS_A_GPU * int(cards) if gpus else most))
        return cls(int(must_reserve), gpus, settings.replicas or 1, settings.replicas or most)

    def __str__(self) -> str:
        reserved = {"CPU": self.cpus, "GPU": self.gpus}
        each = " and ".join(f"{amount:g} {kind}" for kind, amount in reserved.items() if amount)
        return f"{self.fewest} replica{'s' * (self.fewest > 1)}" + f" of {each}" * bool(each)

    def gateway_options(self) -> dict[str, Any]:
        return {"num_cpus": 0, "resources": {_HEAD: 0.001}}

    def replica_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"num_cpus": self.cpus, "num_gpus": self.gpus}
        head = next(node for node in ray.nodes() if node["Alive"] and _HEAD in node["Resources"])
        if not self.cpus and not head["Resources"].get("CPU"):  # such a head only coordinates
            options["label_selector"] = {"ray.io/node-id": f"!{head['NodeID']}"}
        return options
