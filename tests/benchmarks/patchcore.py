"""The default detector beside anomalib's PatchCore, on the same solar cells, one core each.

PYTHON is that of an environment with anomalib. Both rates are for processor time, from files.
    python -m tests.benchmarks.patchcore DATA ELPV_DATA PYTHON
"""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import torch
import typer

from defectfarm.data import images
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.detection import detection_scores, ranking_scores
from defectfarm.evaluation.intervals import group_weights, paired_difference
from defectfarm.experiments.rare import Draw, RareDefectConfig
from defectfarm.registry.trained import TrainedModel
from defectfarm.workspace.runs import Run
from tests.benchmarks.harness import cold_workspace, show
from tests.benchmarks.rare_defects import SHOWN, compare, import_elpv

PEER = Path(__file__).with_name("patchcore_peer.py")
TIMED = 100


@torch.no_grad()
def our_rate(trained, files):
    torch.set_num_threads(1)
    cut, model, began = trained.card.preprocessing, trained.classifier, time.process_time()
    for batch in np.array_split(files, len(files) // 4):
        crops = np.stack([cut.apply(images.decode(Path(file).read_bytes())) for file in batch])
        model.outputs(model.images(torch.from_numpy(crops)))
    return len(files) / (time.process_time() - began)


def main(data: Path, elpv_data: Path, python: Path, good: int = 300, coreset: float = 0.01):
    with cold_workspace() as folder:
        import_elpv(data, elpv_data, folder)
        dataset = Dataset.open("data")
        files = np.array([str(folder / name) for name in dataset.table.image])
        test, draw = dataset.labelled("test"), Draw(RareDefectConfig(good_images=good), dataset, 0)
        lists = {"good": files[draw.good].tolist(), "test": files[test].tolist()}
        (folder / "files.json").write_text(json.dumps(lists))
        line = [python, PEER, folder / "files.json", str(coreset)]
        with subprocess.Popen(line, stdout=subprocess.PIPE) as peer:
            keys = "recognisers=default", "augmentations=none", "seeds=1", "workers=1"
            unit = Run.open(compare(*keys, f"good_images={good}")["run"]).unit_folder(
                "default-none-seed0"
            )
            rate = our_rate(TrainedModel.load(unit), files[test[:TIMED]])
            theirs = json.loads(peer.communicate()[0].splitlines()[-1])
        margins = (unit / "margins.parquet").read_table().set_index("row").loc[test]
    defective = margins.defective.to_numpy()
    sides = {"ours": margins.margin.to_numpy(), "patchcore": np.array(theirs["scores"])}
    for name, speed in (("ours", rate), ("patchcore", len(test) / theirs["seconds"])):
        found = detection_scores(sides[name], defective)
        show(detector=name, **{key: found[key] for key in SHOWN[:3]}, images_a_second=speed)
    weights = group_weights(len(test))
    recalls = (ranking_scores(s, defective, weights)[SHOWN[1]][None] for s in sides.values())
    show(more_recall_at_5pct=vars(paired_difference(*recalls, len(test))))


if __name__ == "__main__":
    typer.run(main)
