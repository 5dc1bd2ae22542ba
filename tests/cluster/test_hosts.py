"""The farm on several hosts with a real S3 server, driven from a laptop."""

import json
import re

import pandas as pd
import pytest

from tests.cluster.hosts import HOME, output_of
from tests.cluster.site import Site, needs_servers, result_of
from tests.helpers import TINY_GENERATOR, needs_namespaces

pytestmark = [needs_namespaces, needs_servers, pytest.mark.slow]

SMALL = ["dataset=wafers", "model=compact", "size=16"]
SIMULATION = ["run", "simulate", *SMALL, "start=20", "budget=40", "seeds=1", "epochs=2"]
LONG = ["model=mlp", "checkpoint_seconds=1", "--json"]
LONG_SIMULATION = [
    *SIMULATION,
    "start=50",
    "query=25",
    "budget=100",
    "epochs=100",
    "seeds=5",
    *LONG,
]


@pytest.fixture(scope="module")
def site():
    with Site() as site:
        site.start(workers=2)
        site.import_demo("demo-wafers", "wafers", count=10)
        yield site


def cached(host):
    return list(host.home.glob(".cache/defectfarm/*.npy"))


def units(site, run):
    """Each has the time that it took, so one that ran again would differ."""
    return {unit["name"]: unit for unit in site.here("runs", "show", run)["units"]}


def table(site, run, name):
    site.here("fetch", run, name, "--out", f"{HOME}/{run}")
    return pd.read_parquet(site.laptop.home / run / name)


def until(process, pattern):
    for line in process.stderr:
        assert not line.startswith("Error"), line
        if found := re.search(pattern, line):
            return found
    pytest.fail(f"The command ended without saying {pattern}")


def test_a_simulation_is_run_by_the_workers_and_fetched_by_the_laptop(site):
    run = site.farm(*SIMULATION)["run"]
    assert [bool(cached(host)) for host in (site.head, site.laptop)] == [False, False]
    assert any(map(cached, site.workers))
    assert set(table(site, run, "curves.parquet").arm) == {"default", "random"}


def test_a_cnn_trains_on_two_nodes_and_is_promoted_and_served(site):
    run = site.farm("run", "train", *SMALL, "epochs=5", "workers=2")["run"]
    site.here("fetch", run, "units/seed0/unit.json", "--out", f"{HOME}/unit")
    unit = json.loads((site.laptop.home / "unit/units/seed0/unit.json").read_text())
    assert unit["details"]["workers"] == 2
    assert all(map(cached, site.workers))

    version = site.farm("promote", run, "--as", "wafers")["version"]
    site.farm("serve", "--detach", "--host", "0.0.0.0", "--replicas", "1")
    image = f"{HOME}/wafers/images/synthetic-00000.png"
    request = ["serve/with_curl.sh", f"http://{site.head.address}:8000", "wafers", image, 20, 20]
    assert version in site.laptop.run("bash", *request)
    keyless = site.laptop.start("env", "-u", "DEFECTFARM_API_KEY", "bash", *request)
    assert "401" in keyless.communicate()[1]
    site.farm("serve", "--stop")
    assert not cached(site.head)


def test_a_cyclegan_trains_on_two_nodes(site):
    site.import_demo("demo-epoxy", "epoxy", count=160)
    generator = [f"generator.{key}={value}" for key, value in TINY_GENERATOR.items()]
    job = ["dataset=epoxy", "synthetic_images=24", "workers=2", *generator]
    run = site.farm("run", "synthesize", *job)["run"]
    site.here("fetch", run, "units", "--out", f"{HOME}/generators")
    records = [json.loads(f.read_text()) for f in site.laptop.home.glob("generators/*/*/unit.json")]
    assert 2 in {record["details"]["workers"] for record in records}


def test_a_sweep_is_listed_and_reported(site):
    job = [*SMALL, "epochs=2", "folds=2", "trials=4", "search.crop={choice: [16, 24, 32, 64]}"]
    run = site.farm("run", "sweep-crop", *job)["run"]
    assert list(table(site, run, "trials.parquet").state) == ["complete"] * 4
    assert re.search(rf"^{run} +wafers +finished", output_of(site.submit("runs")), re.M)
    site.farm("report", run, "--out", f"{HOME}/report.html")
    assert run in (site.laptop.home / "report.html").read_text()


MANY_RUNS = """
from defectfarm.workspace.runs import Run, RunRecord, RunState
from defectfarm.workspace.storage import home, read_each

def write(number):
    run = Run(home() / "runs" / f"many-{number:04}")
    run.set_state(RunState(status="finished"))
    record = RunRecord(kind="train", job={}, dataset="none", dataset_version="1", code={})
    record.save(run.folder / "run.json")

read_each(range(1100), write)
"""
DELETE_THEM = 'from defectfarm.workspace.storage import home; (home() / "runs").delete()'


def test_more_keys_than_one_page_of_a_listing_holds(site):
    elsewhere = ["env", "DEFECTFARM_HOME=s3://fab/many"]
    site.laptop.run(*elsewhere, "python", "-c", MANY_RUNS)
    listed = json.loads(site.laptop.run(*elsewhere, "defectfarm", "runs", "--json"))["runs"]
    assert sorted(run["run"] for run in listed) == [f"many-{number:04}" for number in range(1100)]
    site.laptop.run(*elsewhere, "python", "-c", DELETE_THEM)
    assert site.laptop.run(*elsewhere, "defectfarm", "runs") == "There are no runs yet.\n"


def test_nothing_calls_out(site):
    hosts = [site.storage, site.head, site.laptop, *site.workers]
    assert {host.name: host.calls_out() for host in hosts} == {host.name: 0 for host in hosts}
    # The count does rise, here on a host that has lost its route to our own server.
    stray = site.add("stray")
    stray.run("ip", "route", "flush", "dev", "eth0")
    stray.start("bash", "-c", f"echo >/dev/tcp/{site.storage.address}/8333").communicate()
    assert stray.calls_out()


def test_a_simulation_outlives_the_storage_and_a_link_with_the_same_curves(site):
    driver = site.submit(*LONG_SIMULATION)
    run = until(driver, r"^Run (\S+)")[1]
    until(driver, r"[1-9] of 10 done")
    site.set_link(site.workers[0], "down")
    early = units(site, run)
    site.kill_storage()
    assert len(early) < 9, "both workers still had work"
    until(driver, "The workspace does not answer")
    site.start_storage()
    result_of(driver)
    final = units(site, run)
    assert len(final) == 10
    assert {name: final[name] for name in early} == early

    site.replace(site.workers[0])
    undisturbed = result_of(site.submit(*LONG_SIMULATION))["run"]
    curves = (
        table(site, one, "curves.parquet").drop(columns="seconds") for one in (run, undisturbed)
    )
    pd.testing.assert_frame_equal(*curves)


def test_training_on_two_nodes_goes_on_when_a_cut_off_worker_is_replaced(site):
    job = ["run", "train", *SMALL, "epochs=100", "workers=2", *LONG]
    driver = site.submit(*job)
    run = until(driver, r"^Run (\S+)")[1]
    until(driver, "seed0: ")
    site.set_link(site.workers[0], "down")
    assert not units(site, run)
    site.replace(site.workers[0])
    result_of(driver)
    assert list(units(site, run)) == ["seed0"]
