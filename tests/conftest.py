import os
import shutil
import signal
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from defectfarm import api
from defectfarm.data.demo import generate, write_samples
from defectfarm.data.demo.epoxy import drops
from defectfarm.data.store.datasets import Dataset
from defectfarm.synthesis import checks
from defectfarm.synthesis.cyclegan.losses import perceptual_on
from tests import line as small_line
from tests.helpers import QUICK_TRAINING, run_inline
from tests.untrained_weights import write_untrained_weights

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
torch.set_num_threads(1)
# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def shared_workspace(tmp_path_factory):
    """No test sees the user's workspace, cache, weights or cluster."""
    folder = tmp_path_factory.mktemp("shared")
    with patch.dict(
        os.environ,
        DEFECTFARM_HOME=str(folder / "workspace"),
        DEFECTFARM_CACHE=str(folder / "cache"),
        DEFECTFARM_WEIGHTS=str(folder / "no-weights"),
        RAY_AUTH_TOKEN=os.urandom(32).hex(),
    ):
        os.environ.pop("RAY_ADDRESS", None)
        yield folder / "workspace"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty one. Ask for it after any fixture that lives in the shared one."""
    monkeypatch.setenv("DEFECTFARM_HOME", str(tmp_path / "workspace"))
    return tmp_path / "workspace"


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return generate("demo-wafers", tmp_path_factory.mktemp("wafers"), count=10)


@pytest.fixture(scope="session")
def wafers(manifest, shared_workspace):
    api.import_dataset(manifest, name="wafers")
    return Dataset.open("wafers")


@pytest.fixture(scope="session")
def epoxy(tmp_path_factory, shared_workspace):
    """Split as 21 + 12 to train, 7 + 3 to validate and 7 + 3 to test: backbones are slow."""
    good = (sample for sample in drops(40) if sample[1]["label"] == "good")
    defects = (sample for sample in drops(8 * 18, seed=1) if sample[1]["label"] != "good")
    manifest = write_samples([*good, *defects], tmp_path_factory.mktemp("epoxy"))
    api.import_dataset(manifest, name="epoxy")
    return Dataset.open("epoxy")


@pytest.fixture(scope="session")
def pairs(tmp_path_factory, shared_workspace):
    """Two views. Every image is noise, so only its reference tells a defect from a good one."""
    rng, samples = np.random.default_rng(0), []
    for number, split in enumerate(["train"] * 48 + ["validation"] * 16 + ["test"] * 16):
        reference = rng.integers(256, size=(8, 8, 1), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
        defect, label = reference.copy(), ("good", "spot")[number % 2]
        if label == "spot":
            defect[12:20, 12:20] += 128  # it wraps around
        samples.append(
            ({"defect": defect, "reference": reference}, {"label": label, "split": split})
        )
    api.import_dataset(write_samples(samples, tmp_path_factory.mktemp("pairs")), name="pairs")
    return Dataset.open("pairs")


@pytest.fixture
def nothing_screened_out(monkeypatch):
    """A generator of a few steps makes little that passes."""
    monkeypatch.setattr(checks, "screen", lambda made, *_: np.full(len(made), checks.KEPT))


@pytest.fixture(scope="session")
def untrained_weights_folder(tmp_path_factory):
    return write_untrained_weights(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def untrained_weights(untrained_weights_folder, monkeypatch):
    """The real architectures with random weights, loaded as a fab with no network loads its own."""
    monkeypatch.setenv("DEFECTFARM_WEIGHTS", str(untrained_weights_folder))
    yield
    perceptual_on.cache_clear()


@pytest.fixture
def real_weights(monkeypatch):
    """From Hugging Face."""
    monkeypatch.delenv("DEFECTFARM_WEIGHTS")


@pytest.fixture(scope="session")
def trained(wafers):
    return run_inline(QUICK_TRAINING | {"epochs": 25, "seeds": 2})


@pytest.fixture(scope="session")
def promoted(trained):
    return api.promote(trained.id, "wafers")


@pytest.fixture(scope="session")
def line(tmp_path_factory, shared_workspace):
    return small_line.promoted_once(tmp_path_factory)


@pytest.fixture
def own_line(line, shared_workspace, workspace):
    """A copy of that model with its run and data set, for tests that change them."""
    for entry in ("models/line", "datasets/line", f"runs/{line}"):
        shutil.copytree(shared_workspace / entry, workspace / entry)
    return line


@pytest.fixture(scope="session")
def ray_cluster(shared_workspace):
    from defectfarm.farm.startup import private_ray

    with private_ray(num_cpus=2):
        yield


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop, which must be gone before Serve's tests."""
    from tests.reports.pages import chromium

    with chromium() as browser:
        yield browser
