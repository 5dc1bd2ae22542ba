from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Predictor
from tests.helpers import QUICK_SIMULATION, QUICK_TRAINING, run_inline


def test_a_worse_model_or_one_that_lacks_a_class_needs_force(trained):
    good = api.promote(trained.id, "guarded")["version"]
    worse = run_inline(QUICK_TRAINING | {"model": "mlp", "size": 8, "epochs": 1})
    narrow = run_inline(QUICK_SIMULATION | {"model": "mlp", "budget": 5, "seeds": 1})
    for run, cause in ((worse, r"macro F1 is 0\.\d+ against 0\.\d+"), (narrow, "has not learnt")):
        with pytest.raises(UserError, match=cause):
            api.promote(run.id, "guarded")
    assert api.show("models", "guarded")["versions"] == [good]
    assert api.promote(worse.id, "guarded", force=True)["model"] == "mlp"
    assert api.rollback("guarded")["version"] == api.show("models", "guarded")["version"] == good
    with pytest.raises(UserError, match="no earlier version"):
        api.rollback("guarded")


def test_the_threshold_moves_without_retraining_and_changes_at_once_lose_nothing(trained):
    first = api.promote(trained.id, "moved", precision=0.99)
    lenient = api.review("moved", precision=0.6)["review"]
    assert lenient["automatic_share"] > first["review"]["automatic_share"]
    assert lenient["automatic_precision"] >= 0.6
    assert api.evaluate("moved", "wafers", "validation")["review_share"] == pytest.approx(
        1 - lenient["automatic_share"], abs=0.02
    )
    with ThreadPoolExecutor(8) as pool:
        versions = {
            found["version"]
            for found in pool.map(lambda n: api.review("moved", below=n / 10), range(8))
        }
    assert set(Bundle.standing_versions("moved")[2:]) == versions
    assert len(versions) == 8
    assert Bundle.open("moved", first["version"]).record.review.asked_precision == 0.99


def test_images_unlike_the_training_data_are_marked_however_sure_the_model_is(
    trained, wafers, epoxy
):
    api.promote(trained.id, "trusting")
    api.review("trusting", below=0, unfamiliar_share=0)
    predictor = Predictor.open(Bundle.open("trusting"))
    whole = predictor.record.preprocessing.model_copy(update={"crop": None})
    own = wafers.pixels(predictor.record.preprocessing)[wafers.labelled("test")]
    unlike = {
        "blank": np.full_like(own, 128),
        "saturated": (own * 3.0).clip(0, 255).astype(np.uint8),
        "dark": own // 12,
        "noise": np.random.default_rng(0).integers(256, size=own.shape, dtype=np.uint8),
        "another product": Dataset.open("epoxy").pixels(whole),
    }
    marked = {
        name: np.mean([a.review for a in predictor.predict(crops)])
        for name, crops in unlike.items()
    }
    assert marked == pytest.approx(dict.fromkeys(unlike, 1), abs=0.05)
    assert np.mean([answer.review for answer in predictor.predict(own)]) < 0.05
