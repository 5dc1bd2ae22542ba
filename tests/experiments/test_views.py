"""Every kind of job, on a data set whose defects show only beside their references."""

import numpy as np
import pytest

from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.experiments.compare.augmentations import CHEAP
from defectfarm.experiments.sweep import records
from defectfarm.registry.trained import TrainedModel
from tests.experiments.test_sweep import swept
from tests.helpers import (
    QUICK_COMPARISON,
    QUICK_SWEEP,
    QUICK_SYNTHESIS,
    QUICK_TRAINING,
    TINY_GENERATOR,
    TINY_JOBS,
    assignment,
    run_inline,
)
from tests.untrained_weights import TINY_CNN

pytestmark = pytest.mark.usefixtures("pairs")
PAIRS, BOTH = {"dataset": "pairs"}, ("defect", "reference")
BRIEF = {"generator": TINY_GENERATOR | {"pairs": 8, "gamma": 1}, "synthetic_images": 8}


def views_of_models(run):
    folders = [run.unit_folder(unit.name) for unit in run.finished_units()]
    trained = [TrainedModel.load(f) for f in folders if (f / "model.json").exists()]
    return {one.classifier.shape.views for one in trained}


def test_the_reference_is_what_a_model_learns_from():
    job = QUICK_TRAINING | PAIRS | {"size": 16, "epochs": 30}
    both, alone = (run_inline(job | {"views": views}) for views in (None, "defect"))
    assert (views_of_models(both), views_of_models(alone)) == ({BOTH}, {("defect",)})
    assert both.state().metrics["accuracy"] > 0.9
    assert alone.state().metrics["accuracy"] < 0.8


@pytest.mark.parametrize(
    "job",
    [
        *(TINY_JOBS["train"] | {"model": name} for name in ("squeezenet", "svm", TINY_CNN)),
        TINY_JOBS["distil"],
        TINY_JOBS["simulate"],
        TINY_JOBS["cluster"],
        TINY_JOBS["compare"] | BRIEF | {"augmentations": [*CHEAP, "enhanced_cyclegan"]},
        TINY_JOBS["compare"] | {"recognisers": "autoencoder_mlp", "augmentations": "classic"},
    ],
    ids=lambda job: f"{job['kind']}-{job.get('recognisers') or job['model']}",
)
def test_a_job_takes_both_views(job, untrained_weights):
    assert views_of_models(run_inline(job)) == {BOTH}


def test_synthetic_defects_keep_a_clean_reference_and_can_be_learnt_from(
    pairs, nothing_screened_out, untrained_weights
):
    job = QUICK_SYNTHESIS | PAIRS | BRIEF | {"save_as": "more-pairs"}
    run_inline(job | {"generator": job["generator"] | {"beta": 1}})
    more = Dataset.open("more-pairs")
    made, real = (one.frame_reader() for one in (more, pairs))
    for row, source in enumerate(more.table["meta.source"]):
        original = pairs.table.id.tolist().index(source)
        np.testing.assert_equal(made(row, "reference"), real(original, "reference"))
        assert (made(row, "defect") != real(original, "defect")).any()
    training = TINY_JOBS["train"] | {"synthetic": "more-pairs"}
    stored = QUICK_COMPARISON | PAIRS | {"synthetic": "more-pairs", "augmentations": "stored"}
    assert views_of_models(run_inline(training)) == views_of_models(run_inline(stored)) == {BOTH}
    with pytest.raises(UserError, match="views=defect,reference"):
        assignment(training | {"views": "defect"})


def test_views_can_be_searched():
    search = {"search": {"views": {"choice": ["defect", "reference"]}}}
    results = records.results(swept(QUICK_SWEEP | PAIRS | search).run)
    assert [(result.params["views"], result.state) for result in results] == [
        (views, "complete") for views in (None, "defect", "reference")
    ]


@pytest.mark.parametrize("kind", TINY_JOBS)
def test_a_view_that_the_data_set_lacks_is_refused(kind):
    with pytest.raises(UserError, match=r"has no view 'top'\. Known: defect, reference"):
        assignment(TINY_JOBS[kind] | {"views": "defect,top"})
