"""Tiny good images, and the same with a dark spot."""

import numpy as np
import torch


def blotchy(count, seed, size=32):
    coarse = np.random.default_rng(seed).integers(100, 200, (count, 4, 4, 1), dtype=np.uint8)
    return torch.from_numpy(coarse.repeat(size // 4, 1).repeat(size // 4, 2))


def spotted(pixels):
    pixels, middle = pixels.clone(), pixels.shape[1] // 2
    pixels[:, middle - 4 : middle + 4, middle - 4 : middle + 4] = 0
    return pixels


GOOD, DEFECTIVE = blotchy(40, 0), spotted(blotchy(16, 1))
