"""The four networks and one step of their training. Side 0 is good and side 1 is defective.

A step is tensor operations alone: the caller draws the randomness and nothing waits for the
device, so that it can be replayed as a CUDA graph.
"""

import copy

import torch
from torch import Tensor, nn

from defectfarm.synthesis.cyclegan.config import CycleGanConfig, StepConfig
from defectfarm.synthesis.cyclegan.losses import CycleLoss
from defectfarm.synthesis.cyclegan.networks import Generator, discriminator
from defectfarm.synthesis.cyclegan.region import Region
from defectfarm.training.augmentation import DRAWS, augment
from defectfarm.training.context import StateDict, TrainContext
from defectfarm.training.devices import channels_last, mixed_precision, seeded
from defectfarm.training.inputs import Shape

LOSSES = ("adversarial", *CycleLoss.TERMS, "discriminator")
_POOL = 50


class CycleGan:
    def __init__(
        self,
        settings: CycleGanConfig,
        region: Region,
        shape: Shape,
        seed: int,
        context: TrainContext,
        step_config: StepConfig,
    ) -> None:
        self.settings, self.region, self.context, self.step_config = (
            settings,
            region,
            context,
            step_config,
        )
        device, width, channels = context.device, settings.width, shape.channels
        self.shape = shape
        with seeded(seed):
            generators = [Generator(shape, width, settings.blocks, region.window()) for _ in "gd"]
            discriminators = [discriminator(channels, width) for _ in "gd"]
        self.generators = channels_last(nn.ModuleList(generators), device)
        self.discriminators = channels_last(nn.ModuleList(discriminators), device)
        self.averaged = copy.deepcopy(self.generators).requires_grad_(False)
        self.cycle_loss = CycleLoss(settings, shape, device)
        self.rate = torch.tensor(settings.learning_rate, device=device)
        self.optimisers = [
            torch.optim.Adam(
                networks.parameters(),
                self.rate,
                (0.5, 0.999),
                fused=True,
                capturable=self.rate.is_cuda,
            )
            for networks in (self.generators, self.discriminators)
        ]
        pool_shape = (2, max(_POOL, settings.batch_size), channels, region.side, region.side)
        self.pools = torch.zeros(pool_shape, device=device)
        steps = settings.pairs / (settings.batch_size * context.world_size)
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
        self.discriminators.requires_grad_(False)
        fakes = torch.stack([self._generate(side, reals[1 - side]) for side in sides])
        back = torch.cat([self._generate(side, fakes[1 - side]) for side in sides])
        scores = torch.stack(
            [self._discriminate(side, fakes[side], draws[side, :batch]) for side in sides]
        )
        # Each loss is the sum over both directions, which is twice their mean.
        adversarial = 2 * (scores - 1).square().mean()
        cycle = 2 * self.cycle_loss(back, reals.flatten(0, 1), self.step_config.precision)
        self._descend(adversarial + cycle.sum(), self.generators, self.optimisers[0])

        self.discriminators.requires_grad_(True)
        shown = torch.cat([reals, self._through_pools(fakes.detach(), slots, trades)], 1)
        scores = torch.stack(
            [self._discriminate(side, shown[side], draws[side, batch:]) for side in sides]
        )
        judging = (scores[:, :batch] - 1).square().mean() + scores[:, batch:].square().mean()
        self._descend(judging, self.discriminators, self.optimisers[1])

        with torch.no_grad():
            averaged, current = list(self.averaged.parameters()), list(self.generators.parameters())
            torch._foreach_lerp_(averaged, current, self._averaging_rate)  # type: ignore[arg-type]
        return torch.cat([adversarial[None], cycle, judging[None]]).detach()

    def state(self) -> StateDict:
        """Every rank must call it, since each has its own pool of fakes."""
        pools = self.context.gather(self.pools)
        return {name: part.state_dict() for name, part in self._parts().items()} | {"pools": pools}

    def load_state(self, state: StateDict) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.rate
        self.pools.copy_(state["pools"][self.context.rank])

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        return {
            "makers": self.generators,
            "critics": self.discriminators,
            "averaged": self.averaged,
            "makers_optimiser": self.optimisers[0],
            "critics_optimiser": self.optimisers[1],
        }

    def _generate(self, side: int, images: Tensor) -> Tensor:
        with mixed_precision(images.device, self.step_config.precision):
            return torch.as_tensor(
                self.generators[side](images.contiguous(memory_format=torch.channels_last))
            )

    def _discriminate(self, side: int, images: Tensor, draws: Tensor) -> Tensor:
        if self.settings.augment:
            images = (
                2 * augment((images + 1) / 2, draws, self.step_config.turns, len(self.shape.views))
                - 1
            )
        with mixed_precision(images.device, self.step_config.precision):
            return torch.as_tensor(
                self.discriminators[side](images.contiguous(memory_format=torch.channels_last))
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
        self.context.average([p.grad for p in networks.parameters() if p.grad is not None])
        optimiser.step()
