"""Promotions, overload and access, on real Ray Serve."""

import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import grpc
import psutil
import pytest
import requests
from ray.serve.schema import ServeDeploySchema
from ruamel.yaml import YAML

from defectfarm import api
from defectfarm.data import images
from defectfarm.errors import UserError
from defectfarm.serving.deployment import application
from defectfarm.serving.settings import Serving
from tests.benchmarks.load import flooded
from tests.benchmarks.serve_modes import listeners
from tests.helpers import ROOT, wait_for


def kill(deployment):
    children = psutil.Process().children(True)
    [found] = [p for p in children if f":{deployment}" in "".join(p.cmdline()[:1])]
    found.kill()
    wait_for(lambda: not found.is_running())


def test_promotion_rollback_and_a_broken_bundle_fail_no_request(
    address, defect, trained, shared_workspace
):
    def served(pin=""):
        reply = requests.post(
            f"{address}/v1/models/moving{pin}/predict", defect[0], params=defect[1]
        )
        assert reply.status_code == 200, reply.text
        return reply.json()["version"]

    first = api.promote(trained.id, "moving", "seed0")["version"]
    assert served() == first
    second = api.promote(trained.id, "moving", "seed1", force=True)["version"]
    wait_for(lambda: served() == second)
    assert served(f"/versions/{first}") == first
    api.rollback("moving")
    wait_for(lambda: served() == first)

    folder = shared_workspace / "models/moving"
    (folder / "versions/broken").mkdir()
    for name in ("bundle.json", "familiar.safetensors"):
        (folder / "versions/broken" / name).write_bytes(
            (folder / "versions" / second / name).read_bytes()
        )
    (folder / "versions/broken/model.onnx").write_text("half a file")
    (folder / f"history/{'9' * 19:0>20}-promote-broken").touch()
    marker = api.promote(trained.id, "marker")["name"]  # once it is listed, the replica has looked
    wait_for(lambda: marker in requests.get(f"{address}/v1/models").text)
    wait_for(lambda: all(served() == first for _ in range(100)))
    assert requests.get(f"{address}/v1/models/moving").json()["version"] == first
    api.delete("models", "moving")


def test_overload_gets_503_with_retry_after_and_then_passes(address, defect):
    assert flooded(address, defect[0]) == [{(200, None), (503, "1")}, (200, None)]


def test_a_killed_replica_comes_back_and_a_client_waits_for_it(address, defect):
    kill("Endpoint")
    assert requests.post(f"{address}/v1/models/wafers/predict", defect[0], params=defect[1]).ok


def test_a_killed_gateway_comes_back_and_finds_the_replicas(address):
    kill("Gateway")
    wait_for(lambda: requests.get(f"{address}/-/healthz"), ignoring=OSError)


def test_nothing_listens_beyond_loopback(address):
    assert len(listeners()) == 6, "the gateway and a replica, each with two gRPC ports of Ray's"
    assert {host for _, host, _ in listeners()} == {"127.0.0.1"}


def refuses(port):
    """A caller with neither the key nor Ray's token, in HTTP or else in gRPC."""
    with suppress(requests.ConnectionError):
        return requests.get(f"http://127.0.0.1:{port}/v1/models").status_code == 401
    codes = set()
    for method in ("serve.ASGIService/HandleRequest", "rpc.CoreWorkerService/NumPendingTasks"):
        with (
            grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
            pytest.raises(grpc.RpcError) as refusal,
        ):
            channel.unary_unary(f"/ray.{method}")(b"", timeout=30)
        codes.add(refusal.value.code())
    return codes - {grpc.StatusCode.UNIMPLEMENTED} == {grpc.StatusCode.UNAUTHENTICATED}


def test_without_a_key_only_the_gateway_answers(address):
    answering = [port for *_, port in listeners() if not refuses(port)]
    assert answering == [int(address.rpartition(":")[2])]


def test_with_a_key_every_port_and_every_path_but_health_asks_for_it(address, monkeypatch):
    monkeypatch.setenv("DEFECTFARM_API_KEY", key := "sixteen-or-more-characters")
    others = {port for *_, port in listeners()}
    with api.serve(port=0, request_timeout_s=3) as keyed:
        # On a busy machine the gateway may not know the replica yet, and then answers 503.
        wait_for(lambda: requests.get(f"{keyed}/v2/health/live"), 60, ignoring=OSError)
        assert [port for *_, port in listeners() if port not in others and not refuses(port)] == []
        with closing(HTTPConnection(keyed.removeprefix("http://"))) as stalled:
            headers = {"Content-Length": "1000", "Authorization": f"Bearer {key}"}
            stalled.request("POST", "/v1/models/wafers/predict", b"x", headers)
            assert stalled.getresponse().status == 408
        for path, methods in requests.get(f"{keyed}/openapi.json").json()["paths"].items():
            for method in methods:
                url = keyed + path.format(name="wafers", version="any")
                statuses = [
                    requests.request(method, url, headers={"Authorization": header}).status_code
                    == 401
                    for header in (f"Bearer {key}", f"Bearer {key}x", None)
                ]
                assert statuses == [False, *["/health/" not in path] * 2], path
    with pytest.raises(requests.ConnectionError):
        requests.get(keyed)
    assert requests.get(f"{address}/v2/health/ready").ok


def test_the_shipped_config_needs_a_key(monkeypatch):
    monkeypatch.delenv("DEFECTFARM_API_KEY", raising=False)
    [config] = ServeDeploySchema.model_validate(
        YAML(typ="safe").load(ROOT / "serve/config.yaml")
    ).applications
    assert config.import_path == f"{application.__module__}:{application.__name__}"
    with pytest.raises(UserError, match="Set DEFECTFARM_API_KEY"):
        application(config.args)
    monkeypatch.setenv("DEFECTFARM_API_KEY", "sixteen-or-more-characters")
    with pytest.raises(UserError, match="Move host and port"):
        application({"log_mb": 0})


def test_the_shipped_configs_have_a_timeout_and_leave_the_replicas_to_the_load():
    service = YAML(typ="safe").load(ROOT / "cluster/kuberay/rayservice.yaml")["spec"]
    for source in (ROOT / "serve/config.yaml", service["serveConfigV2"]):
        config = ServeDeploySchema.model_validate(YAML(typ="safe").load(source))
        settings = Serving.checked(config.applications[0].args)
        assert config.proxy_location == "Disabled"
        assert {"port", "request_timeout_s"} <= settings.model_fields_set
        assert settings.replicas is None


def test_no_other_address_without_a_key(address, monkeypatch):
    monkeypatch.delenv("DEFECTFARM_API_KEY", raising=False)
    with pytest.raises(UserError, match="Set DEFECTFARM_API_KEY"), api.serve(host="0.0.0.0"):
        pass
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    with pytest.raises(UserError, match="token authentication"), api.serve(port=0):
        pass


def test_a_second_endpoint_is_refused_and_leaves_the_first(address):
    port = int(address.rpartition(":")[2])
    with pytest.raises(UserError, match="already in use"), api.serve(port=port):
        pass
    with pytest.raises(UserError, match="already in use"):
        api.deploy(port=port)
    assert requests.get(f"{address}/v2/health/ready").ok


def test_the_documentation_page_sends_an_image_with_no_outside_request(
    address, browser, tmp_path, wafers
):

    crop = wafers.pixels(wafers.preprocessing("auto", 64))[0]
    (tmp_path / "crop.png").write_bytes(images.encode(crop))
    page, asked = browser.new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    page.get_by_role("link", name="the reference").click()
    form = page.locator(".opblock", has=page.locator('[data-path="/v1/models/{name}/predict"]'))
    form.locator(".opblock-summary-control").click()
    form.get_by_role("button", name="Try it out").click()
    form.get_by_placeholder("name").fill("wafers")
    form.locator("input[type=file]").first.set_input_files(tmp_path / "crop.png")
    form.get_by_role("button", name="Execute").click()
    assert '"confidence"' in form.locator(".live-responses-table").inner_text()
    assert [url for url in asked if not url.startswith((address, "blob:"))] == []


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(address, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "wafers"\n')
    checks = [
        "--checks",
        "not_a_server_error,response_schema_conformance",
        "--max-examples",
        "60",
        "--seed",
        "1",
    ]
    line = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{address}/openapi.json",
        *checks,
    ]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
