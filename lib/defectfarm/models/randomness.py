"""Random draws that a seed alone decides."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def random_stream(*keys: int) -> torch.Generator:
    """Draws that depend only on `keys`, so they are the same on any device and after a restart."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For code that draws from torch's global generator, such as a layer's first weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
