"""The default detector beside anomalib's PatchCore, on the same solar cells, one core each.

PYTHON is that of an environment with anomalib.
    python -m tests.benchmarks.patchcore misses DATA ELPV_DATA PYTHON
    python -m tests.benchmarks.patchcore speed ELPV_DATA PYTHON
"""

import json
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import typer

from defectfarm.data import images
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.detection import detection_scores
from defectfarm.experiments.rare import Draw, RareDefectConfig
from defectfarm.models.registry import DETECTOR_PREFIX, build
from defectfarm.registry.export import to_onnx
from defectfarm.registry.runtime import OnnxModel
from defectfarm.training.inputs import Shape
from defectfarm.workspace.runs import Run
from tests.benchmarks.harness import cold_workspace, show
from tests.benchmarks.rare_defects import SHOWN, compare, import_elpv

app = typer.Typer()
GOOD_IMAGES, PATCHES_AN_IMAGE = 200, 1024
OUR_BANKS = {"good_bank": (16_384, 384), "defect_bank": (64, 384), "direction": (384,)}


def started(python):
    line = [python, Path(__file__).with_name("patchcore_peer.py")]
    return subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(peer, **request):
    print(json.dumps(request), file=peer.stdin, flush=True)


def answer(peer):
    return json.loads(next(line for line in peer.stdout if line.startswith("{")))


@app.command()
def misses(data: Path, elpv_data: Path, python: Path, coreset: float = 0.01):
    with cold_workspace() as folder, started(python) as peer:
        import_elpv(data, elpv_data, folder)
        dataset = Dataset.open("data")
        files = np.array([str(folder / name) for name in dataset.table.image])
        good = Draw(RareDefectConfig(good_images=GOOD_IMAGES), dataset, 0).good
        test = dataset.labelled("test")
        ask(peer, good=files[good].tolist(), share=coreset, test=files[test].tolist())
        keys = "recognisers=default", "augmentations=none", "seeds=1", "workers=1"
        run = Run.open(compare(*keys, f"good_images={GOOD_IMAGES}")["run"])
        margins = (run.unit_folder("default-none-seed0") / "margins.parquet").read_table()
        margins = margins.set_index("row").loc[test]
        sides = {"ours": margins.margin.to_numpy(), "patchcore": np.array(answer(peer)["scores"])}
    for name, scores in sides.items():
        found = detection_scores(scores, margins.defective.to_numpy())
        show(detector=name, **{key: found[key] for key in SHOWN[:3]})


def with_random_banks():
    """They are as large as real ones, and what they hold does not change the time."""
    model = build(DETECTOR_PREFIX + "default", Shape(1, 224, 2))
    model.load_pretrained()
    for name, shape in (OUR_BANKS | {"usual": (3,), "weights": (3,)}).items():
        setattr(model, name, torch.rand(shape))
    return model.eval()


@app.command()
@torch.no_grad()
def speed(elpv_data: Path, python: Path, turns: int = 5):
    """Processor time from files to scores, in turns. A promoted detector runs in ONNX Runtime."""
    torch.set_num_threads(1)
    files, rates = sorted(map(str, (elpv_data / "images").iterdir()))[:8], defaultdict(list)
    model, cut = with_random_banks(), Preprocessing(crop=None, size=224, channels=1)
    ours = {
        "ours, in torch": lambda crops: model.outputs(model.images(torch.from_numpy(crops))),
        "ours, as promoted": OnnxModel(to_onnx(model), threads=1).run,
    }
    with started(python) as peer:
        for _ in range(turns):
            for share in (0.01, 0.1):
                ask(peer, patches=round(share * GOOD_IMAGES * PATCHES_AN_IMAGE), test=files)
                rates[f"patchcore, coreset {share}"].append(len(files) / answer(peer)["seconds"])
            for name, run in ours.items():
                began = time.process_time()
                for batch in np.split(np.array(files), 2):
                    run(np.stack([cut.apply(images.decode(Path(f).read_bytes())) for f in batch]))
                rates[name].append(len(files) / (time.process_time() - began))
    for name, found in rates.items():
        show(detector=name, images_a_second=np.median(found), turns=found)


if __name__ == "__main__":
    app()
