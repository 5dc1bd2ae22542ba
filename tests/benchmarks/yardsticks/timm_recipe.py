"""What a user might do without us: timm's usual fine-tuning, served as ONNX by LitServe.

It is given our crop and a network that suits a CPU, and trains for a set time on one core.
"""

import io
import json
import math
import time
from itertools import chain, repeat
from pathlib import Path

import litserve
import numpy as np
import pandas as pd
import typer
from fastapi import Request
from PIL import Image

from tests.benchmarks.bare import Bare

NETWORK, CROP, SIZE = "convnext_atto.d2_in1k", 180, 128
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
app = typer.Typer()


def cropped(file, x, y):
    half = CROP // 2
    return Image.open(file).convert("RGB").crop((x - half, y - half, x + half, y + half))


def as_input(crop):
    pixels = np.asarray(crop.resize((SIZE, SIZE), Image.Resampling.BICUBIC), np.float32)
    return ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


@app.command()
def train(manifest: Path, out: Path, seconds: float):
    import timm
    import torch
    from timm.data import create_transform
    from timm.optim import create_optimizer_v2

    from defectfarm.models.pretrained import weights_file

    torch.set_num_threads(1)
    torch.manual_seed(0)
    began, table = time.process_time(), pd.read_csv(manifest)
    labels = torch.tensor(pd.factorize(table.label)[0])
    crops = [cropped(manifest.parent / r.image, r.pixel_x, r.pixel_y) for r in table.itertuples()]
    file = {"file": str(weights_file(f"timm/{NETWORK}"))}
    model = timm.create_model(
        NETWORK, True, pretrained_cfg_overlay=file, num_classes=table.label.nunique()
    ).to(memory_format=torch.channels_last)
    augment = create_transform(
        SIZE, is_training=True, scale=(0.5, 1), vflip=0.5, auto_augment="rand-m7-mstd0.5-inc1"
    )
    optimiser = create_optimizer_v2(model, "adamw", lr=3e-4, weight_decay=0.05)
    rows, steps = np.flatnonzero(table.split == "train"), 0
    loader = torch.utils.data.DataLoader(rows, 32, shuffle=True, drop_last=True)
    batches = chain.from_iterable(repeat(loader))
    while (done := (time.process_time() - began) / seconds) < 1:
        for group in optimiser.param_groups:
            group["lr"] = 3e-4 * min(done / 0.1, (1 + math.cos(math.pi * done)) / 2)
        batch, steps = next(batches), steps + 1
        images = torch.stack([augment(crops[row]) for row in batch])
        logits = model(images.contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels[batch], label_smoothing=0.1).backward()
        optimiser.step()
    model.eval().requires_grad_(False)
    scores = {"epochs": steps / len(loader)}
    for split in ("validation", "test"):
        rows = np.flatnonzero(table.split == split)
        answers = torch.cat([model(torch.tensor(as_input(crops[row]))) for row in rows]).argmax(1)
        scores[split] = (answers == labels[rows]).float().mean().item()
    example = (torch.tensor(as_input(crops[0])),)
    torch.onnx.export(model, example, out, input_names=["x"], external_data=False, verbose=False)
    print(json.dumps(scores))


class Peer(litserve.LitAPI):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def setup(self, device):
        self.session = Bare(self.path).session

    def decode_request(self, request: Request):
        file = io.BytesIO(request["file"].file.read())
        return as_input(cropped(file, int(request["pixel_x"]), int(request["pixel_y"])))

    def predict(self, images):
        return {"logits": self.session.run(None, {"x": images})[0].tolist()}


@app.command()
def serve(path: str, port: int = 8000):
    server = litserve.LitServer(Peer(path), accelerator="cpu", workers_per_device=2)
    server.run("127.0.0.1", port, log_level="error", generate_client_file=False)


if __name__ == "__main__":
    app()
