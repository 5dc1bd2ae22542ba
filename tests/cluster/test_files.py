import json
import os
import re
from importlib import import_module
from pathlib import Path

import jsonschema
import pytest
import ray
from ray.autoscaler._private.commands import AUTH_TOKEN_REMOTE_PATH
from ray.autoscaler._private.docker import docker_start_cmds
from ray.serve.schema import ServeDeploySchema
from ruamel.yaml import YAML

import defectfarm
from defectfarm.errors import UserError
from defectfarm.experiments.loading import load_job
from tests.helpers import ROOT

CLUSTER = ROOT / "cluster"
SCHEMAS = Path(os.environ.get("KUBERAY_SCHEMAS", ROOT.parent / "shared/data/kuberay-schemas"))


def read(name):
    return YAML(typ="safe").load(CLUSTER / name)


def strict(schema):
    """Kubernetes drops a misspelt key in silence, so the test must not allow it."""
    if not isinstance(schema, dict):
        return schema
    found = {key: strict(value) for key, value in schema.items()}
    closed = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False} | found if closed else found


@pytest.mark.skipif(not SCHEMAS.exists(), reason="set KUBERAY_SCHEMAS to KubeRay's JSON schemas")
@pytest.mark.parametrize("name", ["raycluster", "rayjob", "rayservice"])
def test_kuberay_accepts(name):
    schema = strict(json.loads((SCHEMAS / f"{name}s.json").read_text()))
    resource = read(f"kuberay/{name}.yaml")
    jsonschema.validate(resource, schema)
    resource["spec"]["misspelt"] = 1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(resource, schema)


def test_ray_up_accepts():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(read("ray-up.yaml"), schema)


def test_ray_up_mounts_the_token_where_the_images_user_looks_for_it():
    """Ray's own code makes the container's command, from the HOME that the image states."""
    image, docker = (CLUSTER / "Dockerfile").read_text(), read("ray-up.yaml")["docker"]
    [user], [home] = (
        re.findall(r"^USER (.+)", image, re.M),
        re.findall(r"^ENV HOME=(.+)", image, re.M),
    )
    mounts = {AUTH_TOKEN_REMOTE_PATH: "token"}
    line = docker_start_cmds(
        "me", docker["image"], mounts, "c", docker["run_options"], "c", home, "docker"
    )
    assert f":/home/{user}/.ray/auth_token " in line
    assert "NVIDIA_VISIBLE_DEVICES=all" in line


def test_the_service_is_a_serve_config_and_needs_a_key(monkeypatch):
    config = YAML(typ="safe").load(read("kuberay/rayservice.yaml")["spec"]["serveConfigV2"])
    [app] = ServeDeploySchema.model_validate(config).applications
    module, name = app.import_path.split(":")
    monkeypatch.delenv("DEFECTFARM_API_KEY", raising=False)
    with pytest.raises(UserError, match="Set DEFECTFARM_API_KEY"):
        getattr(import_module(module), name)({})


def test_the_files_agree_with_each_other_and_with_the_package():
    cluster, service = read("kuberay/raycluster.yaml"), read("kuberay/rayservice.yaml")
    for spec in (cluster["spec"], service["spec"]["rayClusterConfig"]):
        assert spec["authOptions"] == {"mode": "token"}
        assert spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
        [volume] = spec["headGroupSpec"]["template"]["spec"]["volumes"]
        assert (
            volume["persistentVolumeClaim"]["claimName"]
            == read("kuberay/storage.yaml")["metadata"]["name"]
        )
    job = read("kuberay/rayjob.yaml")["spec"]
    assert job["clusterSelector"]["ray.io/cluster"] == cluster["metadata"]["name"]
    file, *overrides = job["entrypoint"].split()[4:]
    assert load_job(file.replace("/opt/defectfarm", str(ROOT)), overrides).kind == "sweep"
    text = "".join(path.read_text() for path in CLUSTER.rglob("*.yaml"))
    assert set(re.findall(r"defectfarm:([\d.]+)", text)) == {defectfarm.__version__}
    for line in re.findall(r"^COPY (.*) \S+$", (CLUSTER / "Dockerfile").read_text(), re.M):
        assert all((ROOT / source).exists() for source in line.split())
