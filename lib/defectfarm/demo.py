"""From generated wafers to a served prediction, with no download."""

import json
import time
import urllib.request
from typing import Any

from defectfarm import api
from defectfarm.data.demo import open_or_generate
from defectfarm.data.store.datasets import Dataset
from defectfarm.farm.resources import largest_team
from defectfarm.farm.startup import ray_session
from defectfarm.workspace.outputs import say

_WAFERS = "demo-wafers"
# The default learner would download weights, and learning from the pool takes minutes.
_WAFER_JOB = {"dataset": _WAFERS, "size": 48, "model": "compact", "use_pool": False}
# Without LPIPS, which would download VGG16.
_GENERATOR = {"size": 32, "width": 8, "pairs": 1200, "beta": 0, "gamma": 1}
_CYCLEGAN_JOB = {
    "kind": "synthesize",
    "dataset": "demo-epoxy",
    "classes": "missing",
    "generator": _GENERATOR,
}
_RARE_JOB = {
    "kind": "compare",
    "dataset": _WAFERS,
    "crop": 32,
    "size": 32,
    "real_defects": 8,
    "recognisers": "compact",
    "augmentations": ["classic", "classic+scratches+transplant"],
    "restorer_steps": 300,
    "epochs": 8,
    "seeds": 4,
}


def demo() -> dict[str, Any]:
    began = time.perf_counter()
    say("Generating synthetic wafers.")
    dataset = open_or_generate(_WAFERS)
    with ray_session():
        workers = largest_team(2)
        team = "two Ray Train workers" if workers > 1 else "one worker"
        say("\nSimulating active learning beside random picks.")
        reports = [_run(kind="simulate", **_WAFER_JOB, budget=200, seeds=3, start=50, query=25)]
        say(f"\nTraining on all labels with {team}, and promoting the model.")
        reports.append(
            _run(kind="train", **_WAFER_JOB, epochs=15, workers=workers, promote_as=_WAFERS)
        )
        say("\nTraining a small CycleGAN to turn good epoxy drops into missing ones.")
        reports.append(_run(**_CYCLEGAN_JOB))
        say("\nFrom 8 wafer defects: do synthetic ones help beside classic augmentation?")
        reports.append(_run(**_RARE_JOB))
        say("\nServing the wafer model, and asking about one synthetic test image.\n")
        served = _ask_the_endpoint(dataset)
    return {"served": served, "reports": reports, "seconds": round(time.perf_counter() - began)}


def _run(**job: Any) -> str:
    result = api.run(job)
    say("\n".join(result["verdict"]))
    return str(result["report"])


def _ask_the_endpoint(dataset: Dataset) -> dict[str, Any]:
    defect = dataset.table.iloc[dataset.labelled("test")[0]]
    place = f"pixel_x={defect.pixel_x:.0f}&pixel_y={defect.pixel_y:.0f}"
    file = dataset.files(defect.shard)[defect.frame]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        api.serve(port=0) as address,
        direct.open(f"{address}/v1/models/{_WAFERS}/predict?{place}", file, timeout=60) as reply,
    ):
        [prediction] = json.load(reply)["predictions"]
    answer = {key: prediction[key] for key in ("label", "confidence", "review")}
    return {"image": defect.image, "true_label": defect.label, **answer}
