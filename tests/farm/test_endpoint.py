"""`serve` on a Ray whose nodes have addresses on the network."""

import pytest
import requests
from ray import serve

from defectfarm import api
from defectfarm.errors import UserError


@pytest.mark.slow
def test_it_stands_behind_the_proxy_until_it_ends(ray_cluster, promoted, monkeypatch):
    monkeypatch.setattr("defectfarm.serving.deployment.is_loopback", lambda host: False)
    monkeypatch.setenv("DEFECTFARM_API_KEY", key := "sixteen-or-more-characters")
    with api.serve(port=0) as address:
        assert serve.status().proxies
        with pytest.raises(UserError, match="already listens"), api.serve(port=1):
            pass
        assert requests.get(f"{address}/v1/models").status_code == 401
        reply = requests.get(f"{address}/v1/models", headers={"Authorization": f"Bearer {key}"})
        assert "wafers" in [model["name"] for model in reply.json()["models"]]
    assert not serve.status().applications
