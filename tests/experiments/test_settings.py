"""A model owns its settings, and a job says so when a key has no effect."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from defectfarm.errors import UserError
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.sweep import records
from defectfarm.models.registry import MODELS, listed_keys
from defectfarm.shipped import shipped_jobs
from tests.experiments.test_sweep import swept
from tests.helpers import QUICK_SWEEP, ROOT, TINY_JOBS, assignment

CHANGED = {
    "turns": False,
    "precision": "float32",
    "cuda_graphs": True,
    "epochs": 3,
    "batch_size": 8,
    "learning_rate": 0.5,
    "weight_decay": 0.5,
    "augment": False,
    "class_weights": False,
    "use_pool": False,
    "svm_c": 5,
    "aspect": 2,
}
STORED_BY_0_1_0 = {
    "turns": True,
    "precision": "auto",
    "cuda_graphs": False,
    "epochs": None,
    "batch_size": None,
    "learning_rate": None,
    "weight_decay": None,
    "augment": True,
    "class_weights": True,
    "use_pool": True,
    "svm_c": 100.0,
}


def loaded(kind, **keys):
    return load_job({"kind": kind, "dataset": "wafers"} | keys)


def noted(job):
    return [
        note.removesuffix(" is ignored: no model of this job takes that setting.")
        for note in job.notes()
    ]


def test_every_model_setting_is_described_and_tested():
    assert listed_keys().keys() == CHANGED.keys()
    assert all(config.known_keys()[key].description for key, config in listed_keys().items())


@pytest.mark.parametrize(
    ("kind", "keys", "ignored"),
    [
        ("train", {"model": "dinov2", "learning_rate": 0.1}, ["learning_rate"]),
        ("cluster", {"svm_c": 5}, ["svm_c"]),
        ("compare", {"model": "compact", "augment": False, "epochs": 2}, ["augment"]),
        ("compare", {"recognisers": "default,compact", "epochs": 2}, []),
        ("distil", {"model": "svm", "turns": False, "epochs": 2}, ["epochs"]),
        ("simulate", {"svm_c": 5, "arms": {"a": {}, "b": {"model": "svm"}}}, []),
        ("simulate", {"arms": {"a": {"svm_c": 5}, "b": {"model": "svm"}}}, ["arms.a.svm_c"]),
        ("sweep", {"of": "train", "svm_c": 5, "search": {"size": {"choice": [32]}}}, ["svm_c"]),
        ("sweep", {"of": "train", "svm_c": 5, "search": {"model": {"choice": ["svm"]}}}, []),
    ],
)
def test_a_key_that_no_model_takes_is_noted(kind, keys, ignored):
    assert noted(loaded(kind, **keys)) == ignored


@given(st.sampled_from(list(MODELS)), st.sets(st.sampled_from(list(CHANGED))))
def test_a_key_either_takes_effect_or_is_noted_and_not_stored(model, keys):
    job = loaded("train", model=model, **{key: CHANGED[key] for key in keys})
    taken, stored = keys & MODELS[model].Config.known_keys().keys(), job.resolved()
    assert set(noted(job)) == keys - taken
    assert {key: stored[key] for key in keys & stored.keys()} == {k: CHANGED[k] for k in taken}
    assert (load_job(stored).resolved(), load_job(stored).notes()) == (stored, [])


@pytest.mark.parametrize("name", shipped_jobs())
def test_a_shipped_job_sets_nothing_in_vain_and_is_stored_as_it_runs(name):
    job = load_job(name)
    assert job.notes() == []
    assert load_job(job.resolved()).resolved() == job.resolved()


@pytest.mark.parametrize(
    ("job", "key"),
    [
        (QUICK_SWEEP | {"model": "dinov2"}, "learning_rate"),
        (QUICK_SWEEP, "svm_c"),
        (QUICK_SWEEP | {"of": "simulate"}, "svm_c"),
        (TINY_JOBS["compare"] | {"kind": "sweep", "of": "compare"}, "augment"),
    ],
)
def test_searching_a_key_that_no_model_takes_is_refused(wafers, pairs, job, key):
    search = {key: {"choice": [STORED_BY_0_1_0[key], CHANGED[key]]}}
    with pytest.raises(UserError, match=f"{key} cannot be searched: no model"):
        assignment(job | {"search": search})


def test_a_key_can_be_searched_beside_a_model_that_takes_it(wafers):
    search = {"model": {"choice": ["mlp", "svm"]}, "svm_c": {"choice": [1, 10]}}
    results = records.results(swept(QUICK_SWEEP | {"search": search, "trials": 5}).run)
    assert [result.state for result in results] == ["complete"] * 5
    assert results[-1].params == {"model": "svm", "svm_c": 10}


@pytest.mark.parametrize("kind", TINY_JOBS)
@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("learning_rte=1", "unknown key 'learning_rte'. Did you mean 'learning_rate'"),
        ("veiws=defect", "Did you mean 'views'"),
        ("model_settings={}", "unknown key 'model_settings'"),
        ("epochs=0", "epochs: Input should be greater than or equal to 1"),
        ("svm_c=-1", "svm_c: Input should be greater than 0"),
    ],
)
def test_a_mistake_is_an_error_whether_or_not_the_model_takes_the_key(kind, override, cause):
    with pytest.raises(UserError, match=cause):
        load_job(TINY_JOBS[kind], [override])


def test_a_job_without_models_has_none_of_their_keys():
    with pytest.raises(UserError, match="unknown key 'epochs'"):
        loaded("synthesize", epochs=3)


@pytest.mark.parametrize("kind", TINY_JOBS)
def test_the_keys_that_0_1_0_stored_in_every_job_change_nothing(kind):
    job = loaded(kind, **STORED_BY_0_1_0)
    assert (job.notes(), job.resolved()) == ([], loaded(kind).resolved())


def test_a_job_file_of_0_1_0_loads():
    [file] = (ROOT / "tests/formats/format-1/runs").glob("*/job.yaml")
    job = load_job(file)
    assert (job.model, job.resolved()["svm_c"], job.notes()) == ("svm", 100, [])


def test_other_spellings_mean_the_same():
    assert loaded("distil", pupil_steps=7) == loaded("distil", student_steps=7)
    assert loaded("cluster", model="autoencoder_kmeans").recogniser == "autoencoder_kmeans"
    assert load_job("compare", ["model=vgg16"]).recognisers == ["vgg16"]
    with pytest.raises(UserError, match="student_steps: Input should be greater than 0"):
        loaded("distil", pupil_steps=0)
