"""What every model in the catalogue must do."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.svm import SVC

from defectfarm.errors import UserError
from defectfarm.models.registry import MODELS, build
from defectfarm.training.augmentation import DRAWS, warp
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops
from defectfarm.training.inputs import FitInputs, Shape
from tests.benchmarks.yardsticks.plain_active_learning import squeezenet

LABELS = np.arange(120) % 3
NOISE = np.random.default_rng(0).integers(60, size=(120, 16, 16, 3))
PIXELS = torch.from_numpy((NOISE + 150 * np.eye(3)[LABELS, None, None]).astype(np.uint8))
CROPS = ArrayCrops(PIXELS)
EVERY, TAUGHT, UNSEEN = np.arange(120), np.arange(90), np.arange(90, 120)
SLOW = ("dinov2", "dinov2-tuned", "resnet18-tuned", "convnext-atto")
each_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in MODELS]
)
pytestmark = pytest.mark.usefixtures("untrained_weights")


def fitted(name, rows=TAUGHT, seed=0, pixels=PIXELS, labels=LABELS, **settings):
    model = build(name, Shape(3, 16, 4), {"epochs": 15} | settings, seed)
    model.fit(FitInputs(ArrayCrops(pixels), rows, labels[rows], seed), TrainContext())
    return model


@each_model
def test_learns_and_never_answers_with_a_class_that_had_no_label(name):
    # Twenty batch norms take the recipe's own number of steps to settle.
    model = fitted(name, epochs=None) if name == "resnet18-tuned" else fitted(name)
    logits = model.predict(CROPS, UNSEEN)
    assert (logits.argmax(1) == LABELS[UNSEEN]).all()
    assert (torch.tensor(logits).softmax(1)[:, 3] == 0).all()


@each_model
def test_one_label_is_enough_to_run(name):
    assert (fitted(name, np.array([1]), epochs=1).predict(CROPS, EVERY).argmax(1) == 1).all()


@each_model
def test_the_seed_and_the_labelled_rows_decide_everything(name):
    others_changed = torch.cat([PIXELS[:90], 255 - PIXELS[90:]])
    first, second = (fitted(name, pixels=pixels, epochs=2) for pixels in (PIXELS, others_changed))
    assert (first.predict(CROPS, EVERY) == second.predict(CROPS, EVERY)).all()


@pytest.mark.parametrize(("weighted", "rare_share"), [(True, 0.5), (False, 0.1)])
def test_class_weights_even_out_the_classes(weighted, rare_share):
    blank, labels = torch.zeros_like(PIXELS), (EVERY % 10 == 0).astype(int)
    model = fitted(
        "mlp", pixels=blank, labels=labels, class_weights=weighted, batch_size=90, epochs=150
    )
    rare = torch.tensor(model.predict(ArrayCrops(blank), EVERY[:1])).softmax(1)[0, 1]
    assert rare == pytest.approx(rare_share, abs=0.05)


def test_training_goes_on_exactly_from_a_saved_state():
    states = []
    whole, resumed = (build("compact", Shape(3, 16, 3), {"epochs": 25}, seed) for seed in (0, 9))

    def inputs(on_progress):
        return FitInputs(CROPS, TAUGHT, LABELS[TAUGHT], on_progress=on_progress)

    whole.fit(
        inputs(lambda *_: states.append(copy.deepcopy(whole.training_state()))), TrainContext()
    )
    resumed.load_training_state(states[0])
    resumed.fit(inputs(lambda *_: None), TrainContext())
    assert states[0]["steps_done"] == 50
    assert (whole.predict(CROPS, EVERY) == resumed.predict(CROPS, EVERY)).all()


def test_divergence_is_an_error_and_not_a_model():
    with pytest.raises(UserError, match="Lower learning_rate"):
        fitted("mlp", learning_rate=1e30)


def test_our_squeezenet_is_the_plain_one_reordered():
    plain, ours = squeezenet(3, 16, 4).eval(), build("squeezenet", Shape(3, 16, 4)).eval()
    with torch.no_grad():
        for source, target in zip(plain.parameters(), ours.parameters(), strict=True):
            target.copy_(source)
        ours.head.weight.copy_(plain[-1].weight.view(4, 256, 4).transpose(1, 2).flatten(1))
        images = torch.rand(5, 3, 16, 16)
        torch.testing.assert_close(ours.logits(images), plain(images))


def test_our_svm_decides_as_scikit_learns():
    noise = torch.from_numpy(NOISE.astype(np.uint8))
    labels = EVERY % 7 % 3
    flat = NOISE.reshape(120, -1) / 255
    theirs = SVC(C=100, class_weight="balanced").fit(flat[TAUGHT], labels[TAUGHT])
    ours = fitted("svm", pixels=noise, labels=labels).predict(ArrayCrops(noise), TAUGHT)
    assert ours[:, :3] == pytest.approx(theirs.decision_function(flat[TAUGHT]), abs=0.01)


def test_the_compact_network_is_under_a_megabyte():
    weights = build("compact", Shape(3, 224, 40)).state_dict()
    assert len(safetensors.torch.save({k: v.contiguous() for k, v in weights.items()})) < 1e6


def test_without_turns_an_upright_line_stays_upright():
    images = torch.zeros(50, 1, 16, 16)
    images[..., 7:9] = 1
    draws = torch.rand(50, DRAWS, generator=torch.Generator().manual_seed(0))
    assert warp(images, draws, turns=False).std(2).max() < 1e-5
    assert warp(images, draws, turns=True).std(2).max() > 0.1
