import os
import shutil
from unittest.mock import patch

import pytest
import torch
from hypothesis import HealthCheck, settings

from defectfarm import api
from defectfarm.data.datasets import Dataset
from defectfarm.data.generated import generate
from tests.helpers import QUICK_TRAINING, run_inline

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


@pytest.fixture(scope="session", autouse=True)
def shared_workspace(tmp_path_factory):
    """No test sees the user's workspace, cache or cluster."""
    folder = tmp_path_factory.mktemp("shared")
    with patch.dict(
        os.environ,
        DEFECTFARM_HOME=str(folder / "workspace"),
        DEFECTFARM_CACHE=str(folder / "cache"),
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
def trained(wafers):
    return run_inline(QUICK_TRAINING | {"epochs": 25, "seeds": 2})


@pytest.fixture(scope="session")
def promoted(trained):
    return api.promote(trained.id, "wafers")


@pytest.fixture(scope="session")
def ray_cluster(shared_workspace):
    from defectfarm.farm.startup import private_ray

    with private_ray(num_cpus=2):
        yield


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop, which must be gone before Serve's tests."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)
