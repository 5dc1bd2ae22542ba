import pytest

from defectfarm import api
from defectfarm.data.demo import GENERATORS
from defectfarm.errors import UserError
from defectfarm.experiments.loading import KINDS, load_job
from defectfarm.shipped import shipped_jobs
from tests import job_reference
from tests.helpers import QUICK_SIMULATION, ROOT, assignment


@pytest.mark.parametrize("name", shipped_jobs())
def test_a_shipped_job_loads_by_its_name(name):
    assert load_job(name) == load_job(ROOT / f"jobs/{name}.yaml")
    assert load_job(name).dataset in GENERATORS


def test_a_missing_file_is_not_taken_for_a_shipped_job_and_an_edited_copy_stays(tmp_path):
    with pytest.raises(UserError, match="`defectfarm run train` runs the shipped job"):
        load_job(tmp_path / "train.yaml")
    (tmp_path / "train.yaml").write_text("kind: train\ndataset: mine")
    api.jobs(tmp_path)
    assert load_job(tmp_path / "train.yaml").dataset == "mine"
    assert load_job(tmp_path / "simulate.yaml").kind == "simulate"


@pytest.mark.parametrize("kind", KINDS.values())
def test_every_field_is_described(kind):
    assert [name for name, field in kind.known_keys().items() if not field.description] == ["kind"]


def test_overrides_reach_every_arm_that_does_not_set_its_own():
    overrides = ["filter.eps=3", "model=mlp", "arms.random=null", "dataset=007"]
    job = load_job(ROOT / "jobs/simulate-paper.yaml", [*overrides, "class_weights=false"])
    assert (job.dataset, "random" in job.arms) == ("007", False)
    assert {job.arm(arm).resolved()["class_weights"] for arm in job.arms} == {False}
    assert (job.arm("cnn").model, job.arm("svm").model) == ("mlp", "svm")
    assert job.arm("cnn-no-filter").active.filter.model_dump(include={"eps", "scope"}) == {
        "eps": 3,
        "scope": "none",
    }


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("budgit=5", "unknown key 'budgit'. Did you mean 'budget'?"),
        ("filter.epz=5", "filter: unknown key 'epz'. Did you mean 'eps'?"),
        ("arms.random.stratgy=entropy", "arms.random: unknown key 'stratgy'. Did you mean"),
        ("model=squeeznet", "Did you mean 'squeezenet'?"),
        ("kind=simulat", "Did you mean 'simulate'?"),
        ("seeds=0", "seeds: Input should be greater than or equal to 1"),
        ("crop=big", "or Input should be 'auto' or 'frame'"),
        ("promote_as=../x", "cannot name a model"),
        ("budget", "Write it as key=value"),
        ("arms={a: 1", "not valid YAML"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(override, message):
    with pytest.raises(UserError) as error:
        load_job(ROOT / "jobs/simulate.yaml", [override])
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "job.yaml").write_text("kind: train\ndataset: a\ndataset: b")
    with pytest.raises(UserError, match="duplicate key"):
        load_job(tmp_path / "job.yaml")


def test_the_job_that_a_run_stores_loads_as_the_same_job(wafers):
    work = assignment(QUICK_SIMULATION)
    assert load_job(str(work.run.folder / "job.yaml")).resolved() == work.job.resolved()


def test_the_job_reference_is_current():
    assert job_reference.PATH.read_text() == job_reference.reference()
