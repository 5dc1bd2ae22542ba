"""From the endpoint's answers to alarms, to labels, and to the next model."""

import pandas as pd
import requests

from defectfarm import api
from defectfarm.console.campaign import Campaign
from defectfarm.console.event_log import Event
from defectfarm.data import images
from defectfarm.data.store.datasets import Dataset
from tests.helpers import wait_for
from tests.line import NAME, pictures, usual


def send(address, labels, seed, **fields):
    files = [("file", images.encode(picture[..., None])) for picture in pictures(labels, seed)]
    return requests.post(f"{address}/v1/models/{NAME}/predict", files=files, data=fields)


def test_a_trace_is_checked_and_echoed_in_both_protocols(address, line):
    [answer] = send(address, ["pit"], 0, lot="=L 7", tool="sem", id="42").json()["predictions"]
    assert (answer["lot"], answer["tool"], answer["id"]) == ("=L 7", "sem", "42")
    assert "signals" not in answer
    for fields in ({"wafer": ["1", "2"]}, {"lot": "a\nb"}, {"id": "x" * 201}, {"lots": "L"}):
        assert send(address, ["pit"], 0, **fields).status_code == 400
    tensor = {"name": "image", "datatype": "UINT8", "shape": [16, 16]}
    inputs = [tensor | {"data": pictures(["new"], 0).ravel().tolist()}]
    body = {"id": "b", "parameters": {"lot": "by v2", "wafer": 3}, "inputs": inputs}
    outputs = requests.post(f"{address}/v2/models/{NAME}/infer", json=body).json()["outputs"]
    assert {one["name"]: one["data"] for one in outputs}["reason"] == ["unfamiliar"]
    wait_for(lambda: api.monitor(NAME, lot="by v2").images == 1)


def test_a_new_class_raises_an_alarm_is_labelled_and_is_learnt(address, line, tmp_path):
    labels = usual(170) + ["new"] * 30
    trace = {"lot": "odd", "wafer": [n % 25 for n in range(200)], "id": range(200)}
    send(address, labels, 5, **trace).raise_for_status()
    assert (
        f'defectfarm_alarm{{kind="new_kind",model="{NAME}"}} 1.0'
        in requests.get(f"{address}/metrics").text
    )
    [lot] = api.monitor(NAME, lot="odd").lots
    assert (lot["images"], lot["alarms"][0]["kind"]) == (200, "new_kind")
    api.export_log(NAME, tmp_path)
    logged = pd.read_parquet(tmp_path / "predictions.parquet").query("lot == 'odd'")
    assert logged.id.tolist() == [*map(str, range(200))]

    campaign = Campaign.open(NAME)
    queue = campaign.dataset.table.query("lot == 'odd'")
    assert (len(queue), set(queue.split)) == ((logged.reason != "").sum(), {"train"})
    assert set(queue.index) <= set(campaign.hand_out("tab", [], len(queue) + 5))
    campaign.log.record(Event(action="add", by="Ana", name="new"))
    for row, id_, sent_as in zip(queue.index, queue.id, queue["meta.id"], strict=True):
        assert (campaign.suggestion(row) is None) == (campaign.purpose(row) == "audit")
        campaign.log.record(
            Event(action="label", by="Ana", name=labels[int(sent_as)], defects=[id_])
        )
    audit = api.monitor(NAME).audit
    assert audit["labelled"] == (logged.reason == "audit").sum() > 0
    assert audit["precision_interval"][0] < audit["precision"] == 1
    assert Campaign.open(NAME).dataset.record.version == campaign.dataset.record.version

    retrained = api.retrain(NAME)
    assert "new" in Dataset.open(NAME).record.classes
    assert retrained.against["model"] == NAME
    assert retrained.verdict[0].startswith("No difference shown")
    assert api.show("models", NAME).origin["run"] == line != retrained.run
