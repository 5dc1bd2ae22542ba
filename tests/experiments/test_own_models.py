"""`timm/NAME` and `package.module:Class`, in every kind of job."""

import pytest

from defectfarm.errors import UserError
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.sweep import records
from defectfarm.registry.trained import TrainedModel
from defectfarm.training.context import TrainContext
from tests.experiments.test_sweep import swept
from tests.helpers import TINY_JOBS, assignment, run_inline
from tests.untrained_weights import TINY_CNN, TINY_VIT

pytestmark = pytest.mark.usefixtures("pairs", "untrained_weights")
SMALL, NEAREST_MEAN, SHAPED, CLASHING = (
    f"tests.experiments.own_models:{name}"
    for name in ("Small", "NearestMean", "Shaped", "Clashing")
)


def first_unit(run):
    """The teacher, where there is one."""
    return run.unit_folder(max(unit.name for unit in run.finished_units()))


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        *((kind, model) for kind in TINY_JOBS for model in (SMALL, TINY_CNN)),
        ("train", TINY_VIT),
        ("simulate", NEAREST_MEAN),
        ("compare", NEAREST_MEAN),
    ],
)
def test_it_runs_and_the_stored_model_answers_as_it_did(kind, model, pairs):
    job = TINY_JOBS[kind] | {"model": model, "precision": "float32", "width": 3}
    if model != SMALL:
        del job["width"]
    folder = first_unit(run_inline(job))
    trained = TrainedModel.load(folder)
    assert trained.card.model.endswith(model)
    assert len((folder / "model.safetensors").read_bytes()) < 1e6, "a frozen backbone is not stored"
    assert trained.card.settings.get("width") == job.get("width")
    if kind == "compare":
        # One good image sets the threshold, and rounding decides on which side it falls.
        margins = (folder / "margins.parquet").read_table()
        table = margins[margins.margin.abs() > 1e-3].eval("guess = margin > 0")
    elif kind == "cluster":
        table = (folder / "pca.parquet").read_table().eval("guess = flagged")
    else:
        table = (folder / "guesses.parquet").read_table().drop_duplicates("row", keep="last")
    crops = TrainContext().crops(pairs, trained.card.preprocessing)
    # From the pixels and not from cached features, as a served model computes them.
    logits = trained.classifier(trained.classifier.images(crops[table.row.to_numpy(copy=True)]))
    assert len(table) >= 30
    assert logits.argmax(1).tolist() == table.guess.astype(int).tolist()


def test_a_comparison_leaves_a_models_own_aspect_alone():
    folder = first_unit(run_inline(TINY_JOBS["compare"] | {"model": SHAPED, "aspect": 3}))
    assert TrainedModel.card_in(folder).settings["aspect"] == 3


@pytest.mark.parametrize("kind", ["train", "compare"])
def test_a_sweep_searches_models_and_their_own_settings(kind):
    job = TINY_JOBS[kind] | {"kind": "sweep", "of": kind, "model": SMALL}
    for key, space, values in [
        ("width", {"choice": [2, 4]}, [4, 2]),
        ("model", {"choice": [SMALL, TINY_CNN]}, [SMALL, TINY_CNN]),
    ]:
        results = records.results(swept(job | {"search": {key: space}}).run)
        assert [(r.params[key], r.state) for r in results] == [(v, "complete") for v in values]


def test_one_arm_can_have_its_own_model_and_settings():
    arms = {"listed": {}, "own": {"model": SMALL, "width": "7"}}
    job = load_job(TINY_JOBS["simulate"] | {"arms": arms})
    assert [job.arm(arm).resolved().get("width") for arm in arms] == [None, 7]
    assert job.notes() == []


@pytest.mark.parametrize("kind", TINY_JOBS)
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("timm/resnet19", "unknown model 'timm/resnet19'. Did you mean"),
        ("timm/resnet18.nope", "unknown model 'timm/resnet18.nope'"),
        ("timm/resnet34", "timm/resnet34.a1_in1k/model.safetensors is missing"),
        ("no_such_module:Net", "Cannot import no_such_module:Net: ModuleNotFoundError"),
        (SMALL + "er", "has no attribute 'Smaller'"),
        ("pathlib:Path", "pathlib:Path is not a subclass"),
        ("__main__:Net", "Move it into a file of its own"),
        (CLASHING, "cannot have the setting seed"),
    ],
)
def test_a_bad_name_gets_one_line_before_anything_starts(kind, model, cause):
    with pytest.raises(UserError) as error:
        assignment(TINY_JOBS[kind] | {"model": model})
    assert cause in str(error.value)
    assert "\n" not in str(error.value)


def test_a_model_without_an_embedding_cannot_cluster():
    with pytest.raises(UserError, match="NearestMean has no `embedding`"):
        run_inline(TINY_JOBS["cluster"] | {"model": NEAREST_MEAN})


@pytest.mark.parametrize(
    ("override", "cause"),
    [("widht=3", "Did you mean 'width'"), ("width=wide", "width: Input should be a valid integer")],
)
def test_its_own_settings_are_checked(override, cause):
    with pytest.raises(UserError, match=cause):
        load_job(TINY_JOBS["train"] | {"model": SMALL}, [override])
