"""Crops that do not fit on the device, and features that are computed once."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from defectfarm.models.backbones import Backbone
from defectfarm.training import crops as crops_module
from defectfarm.training.crops import ArrayCrops, JoinedCrops
from tests.helpers import TINY_JOBS, learnt, run_inline
from tests.untrained_weights import TINY_CNN

PIXELS = torch.from_numpy(
    np.random.default_rng(0).integers(256, size=(30, 4, 4, 2), dtype=np.uint8)
)
some_rows = st.lists(st.integers(0, 29), min_size=1, max_size=12).map(np.array)


def leave_no_room(monkeypatch, bytes_a_read):
    monkeypatch.setattr(crops_module, "room_for_crops", lambda device: 0)
    monkeypatch.setitem(crops_module._BYTES_A_READ, "cpu", bytes_a_read)


@given(st.lists(some_rows, max_size=9), st.integers(1, 1000), st.booleans())
def test_streamed_batches_are_the_rows_that_were_asked_for(batches, bytes_a_read, is_stacked):
    rows = [torch.from_numpy(np.stack([b, b[::-1]]) if is_stacked else b) for b in batches]
    with pytest.MonkeyPatch.context() as monkeypatch:
        held = ArrayCrops(PIXELS)
        leave_no_room(monkeypatch, bytes_a_read)
        streamed = ArrayCrops(PIXELS)
        assert (held.streams, streamed.streams) == (False, True)
        for crops in (held, streamed):
            torch.testing.assert_close(list(crops.batches(rows)), [PIXELS[r] for r in rows])


@given(some_rows, some_rows, st.booleans(), st.data())
def test_joined_crops_read_as_if_they_were_copied_together(first, last, one_streams, data):
    plain, inverted = ArrayCrops(PIXELS), ArrayCrops(255 - PIXELS)
    inverted.streams = one_streams
    joined = JoinedCrops([(plain, first), (plain, first[:0]), inverted, (plain, last)])
    copied = ArrayCrops(torch.cat([PIXELS[first], 255 - PIXELS, PIXELS[last]]))
    rows = np.array(data.draw(st.permutations(range(len(copied)))))
    assert (len(joined), joined.streams) == (len(copied), one_streams)
    assert torch.equal(torch.cat([*joined.batches(torch.from_numpy(rows).split(7))]), copied[rows])
    assert joined.names(rows) == copied.names(rows)


def test_a_data_sets_crops_are_not_copied_on_a_cpu(pairs, monkeypatch):
    preprocessing = pairs.preprocessing("frame", 16)
    mapped = pairs.pixels(preprocessing).copy()
    monkeypatch.setattr(type(pairs), "pixels", lambda *_: mapped)
    crops = ArrayCrops.of(pairs, preprocessing, torch.device("cpu"))
    assert crops[np.arange(1)].any()
    mapped[0] = 0
    assert not crops[np.arange(1)].any()


@pytest.mark.parametrize("kind", TINY_JOBS)
def test_a_job_learns_the_same_from_streamed_crops(kind, pairs, monkeypatch):
    job = (
        TINY_JOBS[kind] | {"epochs": 3} | ({"augmentations": "paste"} if kind == "compare" else {})
    )
    held = learnt(run_inline(job))
    leave_no_room(monkeypatch, 1)
    assert learnt(run_inline(job)) == held != {}


@pytest.fixture
def encoded(pairs, untrained_weights, monkeypatch, tmp_path):
    """The size of each batch that a backbone is given, from an empty cache on."""
    monkeypatch.setenv("DEFECTFARM_CACHE", str(tmp_path))
    pairs.features_folder.delete()
    sizes, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images)
    )
    return sizes


def test_cached_features_serve_later_jobs_without_a_crop_being_read(encoded, monkeypatch):
    job = TINY_JOBS["train"] | {"model": TINY_CNN}
    first = learnt(run_inline(job))
    assert sum(encoded) == 80
    monkeypatch.setattr(ArrayCrops, "_read", lambda *_: pytest.fail("a crop was read"))
    assert learnt(run_inline(job)) == first
    for kind in ("simulate", "cluster", "compare"):
        run_inline(TINY_JOBS[kind] | {"model": TINY_CNN})
    assert sum(encoded) == 80


def test_other_crops_get_features_of_their_own(encoded):
    changes = [{"views": "defect"}, {"views": "reference"}, {"crop": 20}]
    for change in changes:
        run_inline(TINY_JOBS["train"] | {"model": TINY_CNN} | change)
    assert sum(encoded) == 80 * len(changes)
