"""Nodes and ranks share the computing of frozen features, and the head decodes little."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from defectfarm import api
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.experiments.stored_runs import stored_work, write_report
from defectfarm.models.backbones import Backbone
from defectfarm.workspace import shared_cache
from defectfarm.workspace.cache import cached_items
from defectfarm.workspace.storage import Location
from tests.helpers import QUICK_TRAINING, ROOT, TINY_JOBS, assignment, learnt, run_inline
from tests.untrained_weights import TINY_CNN

FROZEN = TINY_JOBS["train"] | {"model": TINY_CNN}


@pytest.fixture
def move_to(monkeypatch, tmp_path):
    """Goes on as another node, which has its own cache."""
    return lambda node: monkeypatch.setenv("DEFECTFARM_CACHE", str(tmp_path / node))


def computed(folder, numbers, key="key", meanwhile=lambda: None):
    """Those of the items that this node had to compute."""
    into, done = np.zeros((len(numbers), 250), np.float32), []

    def compute(places, share):
        done.extend(numbers[place] for place in places)
        meanwhile()
        return np.array([[numbers[place]] for place in places])

    cached_items(key, [b"%d" % n for n in numbers], into, compute, 4, Location(str(folder)))
    assert (np.array(numbers) == into.T).all()
    return sorted(done)


def test_a_node_computes_only_what_no_other_has(move_to, tmp_path):
    for node, numbers, missing in [("a", 10, range(10)), ("b", 15, range(10, 15)), ("a", 15, [])]:
        move_to(node)
        assert computed(tmp_path / "shared", range(numbers)) == [*missing]
    assert computed(tmp_path / "shared", range(3), "other") == [0, 1, 2]


def test_nodes_that_work_at_once_share_the_items_out(move_to, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_cache, "_SECONDS_BETWEEN_EXCHANGES", 0)
    batches, theirs = [], []

    def other_node_starts_in_the_third_batch():
        batches.append(1)
        if len(batches) == 3:
            move_to("b")
            theirs.extend(computed(tmp_path / "shared", range(40)))

    move_to("a")
    ours = computed(tmp_path / "shared", range(40), meanwhile=other_node_starts_in_the_third_batch)
    assert (len(ours), len(theirs)) == (12, 32)


def test_the_oldest_parts_make_room(move_to, tmp_path, monkeypatch):
    monkeypatch.setenv("DEFECTFARM_SHARED_CACHE_GB", "0.0001")
    move_to("a")
    for key in "abcdefgh":
        computed(tmp_path / "shared", range(20), key)
    assert 50_000 < sum(part.stat().st_size for part in (tmp_path / "shared").iterdir()) <= 100_000
    move_to("b")
    assert [len(computed(tmp_path / "shared", range(20), key)) for key in "ha"] == [0, 20]


def test_a_damaged_part_or_an_unusable_folder_only_costs_the_computing(move_to, tmp_path):
    move_to("a")
    computed(tmp_path / "shared", range(5))
    [part] = (tmp_path / "shared").iterdir()
    part.write_bytes(part.read_bytes()[:-100])
    for node, folder in [("b", part.parent), ("c", part / "under-a-file")]:
        move_to(node)
        assert len(computed(folder, range(5))) == 5


@pytest.mark.slow
def test_features_serve_promotion_elsewhere_and_go_with_the_data_set(
    manifest, untrained_weights, workspace, move_to, monkeypatch
):
    api.import_dataset(manifest, name="wafers")
    move_to("worker")
    run, sizes, forward = run_inline(FROZEN | {"dataset": "wafers"}), [], Backbone.features
    move_to("head")

    def features(backbone, crops, rows, precision, context):
        context.progress = lambda *_: pytest.fail("features were computed again")
        sizes.append(len(rows))
        return forward(backbone, crops, rows, precision, context)

    monkeypatch.setattr(Backbone, "features", features)
    api.promote(run.id, "frozen")
    assert len(sizes) == 2  # for the familiar images, and for the folds
    api.delete("runs", run.id)
    api.delete("datasets", "wafers")
    assert not (workspace / "datasets/wafers").exists()


def test_a_report_and_a_promotion_decode_only_what_they_need(wafers, move_to, monkeypatch):
    run, cuts, apply = run_inline(QUICK_TRAINING), [], Preprocessing.apply
    expected = api.report(run.id)["html"]
    move_to("head")
    monkeypatch.setattr(Preprocessing, "apply", lambda *given: cuts.append(1) or apply(*given))
    write_report(stored_work(run))
    assert api.report(run.id)["html"] == expected
    assert 0 < len(cuts) <= 32
    cuts.clear()
    api.promote(run.id, "decoded")
    api.delete("models", "decoded")
    assert len(cuts) == len(wafers.rows("train")) + len(wafers.labelled("validation"))
    assert not list(Path(os.environ["DEFECTFARM_CACHE"]).glob("*.npy"))


RANK = """
import json, sys, torch
from datetime import timedelta
from defectfarm.experiments.stored_runs import stored_work
from defectfarm.models.backbones import Backbone
from defectfarm.workspace.runs import Run

rank, store, *runs = int(sys.argv[1]), *sys.argv[2:]
torch.distributed.init_process_group(
    "gloo", f"file://{store}", timedelta(seconds=200), world_size=2, rank=rank
)
sizes, forward = [], Backbone.forward
Backbone.forward = lambda self, images: sizes.append(len(images)) or forward(self, images)
for run in runs:
    work = stored_work(Run.open(run))
    work.execute(work.unfinished()[0], torch.device("cpu"), rank, 2)
print(sum(sizes))
"""


@pytest.mark.slow
def test_two_ranks_halve_the_features_and_agree_when_one_lacks_weights(
    pairs, untrained_weights, untrained_weights_folder, move_to, monkeypatch, tmp_path
):
    pairs.features_folder.delete()
    frozen, auto = (assignment(FROZEN | {"model": name}).run for name in (TINY_CNN, "auto"))
    (tmp_path / "few/timm").mkdir(parents=True)
    (tmp_path / "few" / TINY_CNN).symlink_to(untrained_weights_folder / TINY_CNN)
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, str(rank), tmp_path / "store", frozen.id, auto.id],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            env=os.environ
            | {"DEFECTFARM_CACHE": str(tmp_path / str(rank)), "DEFECTFARM_WEIGHTS": str(weights)}
            | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank, weights in enumerate([untrained_weights_folder, tmp_path / "few"])
    ]
    assert [json.loads(rank.communicate()[0]) for rank in ranks] == [40, 40]
    assert "rank 1 cannot find the weights" in auto.unit("seed0").details["because"]
    move_to("alone")
    monkeypatch.setenv("DEFECTFARM_SHARED_CACHE_GB", "0")
    assert learnt(run_inline(FROZEN)) == learnt(frozen)
