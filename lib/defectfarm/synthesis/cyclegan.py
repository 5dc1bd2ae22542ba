"""The four networks and one step of their training. Side 0 is good and side 1 is defective.

A step is tensor operations alone: the caller draws the randomness and nothing waits for the
device, so that it can be replayed as a CUDA graph.
"""

import copy

import torch
from torch import Tensor, nn

from defectfarm.models.augmentation import DRAWS, augment
from defectfarm.models.devices import channels_last, mixed_precision
from defectfarm.models.lesson import Style
from defectfarm.models.randomness import seeded
from defectfarm.models.worker import State, Worker
from defectfarm.synthesis.losses import CycleLoss
from defectfarm.synthesis.networks import Translator, critic
from defectfarm.synthesis.region import Region
from defectfarm.synthesis.settings import Generator

LOSSES = ("adversarial", *CycleLoss.TERMS, "discriminator")
_POOL = 50


class CycleGan:
    def __init__(
        self,
        settings: Generator,
        region: Region,
        channels: int,
        seed: int,
        worker: Worker,
        style: Style,
    ) -> None:
        self.settings, self.region, self.worker, self.style = settings, region, worker, style
        device, width = worker.device, settings.width
        with seeded(seed):
            makers = [Translator(channels, width, settings.blocks, region.window()) for _ in "gd"]
            critics = [critic(channels, width) for _ in "gd"]
        self.makers = channels_last(nn.ModuleList(makers), device)
        self.critics = channels_last(nn.ModuleList(critics), device)
        self.averaged = copy.deepcopy(self.makers).requires_grad_(False)
        self.cycle_loss = CycleLoss(settings, channels, device)
        self.rate = torch.tensor(settings.learning_rate, device=device)
        self.optimisers = [
            torch.optim.Adam(
                networks.parameters(),
                self.rate,
                (0.5, 0.999),
                fused=True,
                capturable=self.rate.is_cuda,
            )
            for networks in (self.makers, self.critics)
        ]
        pool_shape = (2, max(_POOL, settings.batch_size), channels, region.side, region.side)
        self.pools = torch.zeros(pool_shape, device=device)
        steps = settings.pairs / (settings.batch_size * worker.world_size)
        self._averaging_rate = 1 / max(1, settings.averaging * steps)

    def draw(self, step: int, stream: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """A step's randomness: for augmentation, and for which fakes trade places with the pool."""
        batch, capacity = self.settings.batch_size, self.pools.shape[1]
        draws = torch.rand(2, 3 * batch, DRAWS, generator=stream)
        if (step + 1) * batch <= capacity:
            slots, keeps = torch.arange(batch) + step * batch, torch.ones(batch, dtype=torch.bool)
            return draws, slots, torch.stack([keeps, ~keeps])
        slots = torch.randperm(capacity // batch * batch, generator=stream)[:batch]
        return draws, slots, (torch.rand(batch, generator=stream) < 0.5).repeat(2, 1)

    def step(self, reals: Tensor, draws: Tensor, slots: Tensor, trades: Tensor) -> Tensor:
        """`reals` is sides × images × channels × height × width. Returns the `LOSSES`."""
        batch, sides = reals.shape[1], (0, 1)
        self.critics.requires_grad_(False)
        fakes = torch.stack([self._make(side, reals[1 - side]) for side in sides])
        back = torch.cat([self._make(side, fakes[1 - side]) for side in sides])
        verdicts = torch.stack(
            [self._judge(side, fakes[side], draws[side, :batch]) for side in sides]
        )
        # Each loss is the sum over both directions, which is twice their mean.
        adversarial = 2 * (verdicts - 1).square().mean()
        cycle = 2 * self.cycle_loss(back, reals.flatten(0, 1), self.style.precision)
        self._descend(adversarial + cycle.sum(), self.makers, self.optimisers[0])

        self.critics.requires_grad_(True)
        shown = torch.cat([reals, self._through_pools(fakes.detach(), slots, trades)], 1)
        verdicts = torch.stack(
            [self._judge(side, shown[side], draws[side, batch:]) for side in sides]
        )
        judging = (verdicts[:, :batch] - 1).square().mean() + verdicts[:, batch:].square().mean()
        self._descend(judging, self.critics, self.optimisers[1])

        with torch.no_grad():
            averaged, current = list(self.averaged.parameters()), list(self.makers.parameters())
            torch._foreach_lerp_(averaged, current, self._averaging_rate)  # type: ignore[arg-type]
        return torch.cat([adversarial[None], cycle, judging[None]]).detach()

    def state(self) -> State:
        """Every rank must call it, since each has its own pool of fakes."""
        pools = self.worker.gather(self.pools)
        return {name: part.state_dict() for name, part in self._parts().items()} | {"pools": pools}

    def load_state(self, state: State) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.rate
        self.pools.copy_(state["pools"][self.worker.rank])

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        return {
            "makers": self.makers,
            "critics": self.critics,
            "averaged": self.averaged,
            "makers_optimiser": self.optimisers[0],
            "critics_optimiser": self.optimisers[1],
        }

    def _make(self, side: int, images: Tensor) -> Tensor:
        with mixed_precision(images.device, self.style.precision):
            return torch.as_tensor(
                self.makers[side](images.contiguous(memory_format=torch.channels_last))
            )

    def _judge(self, side: int, images: Tensor, draws: Tensor) -> Tensor:
        if self.settings.augment:
            images = 2 * augment((images + 1) / 2, draws, self.style.turns) - 1
        with mixed_precision(images.device, self.style.precision):
            return torch.as_tensor(
                self.critics[side](images.contiguous(memory_format=torch.channels_last))
            ).float()

    def _through_pools(self, fakes: Tensor, slots: Tensor, trades: Tensor) -> Tensor:
        """The discriminators also see older fakes, which damps oscillation."""
        keeps, recalls = trades[:, :, None, None, None]
        older = self.pools[:, slots]
        self.pools.index_copy_(1, slots, torch.where(keeps, fakes, older))
        return torch.where(recalls, older, fakes)

    def _descend(self, loss: Tensor, networks: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        optimiser.zero_grad()
        loss.backward()
        # By hand, as DistributedDataParallel expects one forward pass for each backward one.
        self.worker.average([p.grad for p in networks.parameters() if p.grad is not None])
        optimiser.step()
