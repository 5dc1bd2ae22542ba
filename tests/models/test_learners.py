"""The kernel head, the choice between learners, the pool, stacks and distillation."""

import copy
from functools import partial
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from defectfarm import api
from defectfarm.errors import UserError
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers import auto, kernel_head
from defectfarm.models.classifiers.auto import Auto
from defectfarm.models.classifiers.kernel_head import KernelHead
from defectfarm.models.classifiers.model_selection import TrialOutcome, compare
from defectfarm.models.registry import build
from defectfarm.training.batcher import ModelBatcher
from defectfarm.training.config import ModelConfig
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.training.stacked import Stacked
from defectfarm.training.tensors import as_images
from tests.helpers import QUICK_SIMULATION, QUICK_TRAINING, assignment, run_inline

LABELS = np.arange(60) % 3
NOISE = np.random.default_rng(0).integers(100, size=(60, 16, 16, 3))
PIXELS = torch.from_numpy((NOISE + 150 * np.eye(3)[LABELS, None, None]).astype(np.uint8))
CROPS, SHAPE, EVERY = ArrayCrops(PIXELS), Shape(3, 16, 3), np.arange(60)


def inputs(count, seed=0, crops=CROPS, round_=None):
    return FitInputs(crops, EVERY[:count], LABELS[:count], seed, round_, unlabelled=EVERY[count:50])


def test_left_out_answers_are_those_of_a_head_that_never_saw_the_row():
    features = torch.randn(40, 200, generator=torch.Generator().manual_seed(0))
    features[:, :90] += 1.5 * torch.eye(3)[LABELS[:40]].repeat(1, 30)
    labels = torch.from_numpy(LABELS[:40].copy())
    labels[0] = 1
    left_out = (head := KernelHead()).fit(features, labels, torch.ones(3))
    assert (head(features).argmax(1) == labels).all()
    assert left_out.argmax(1).tolist() == LABELS[:40].tolist()


def test_a_head_with_many_centres_keeps_only_their_main_axes_and_answers_alike(monkeypatch):
    stream = torch.Generator().manual_seed(0)
    causes = torch.randn(300, 6, generator=stream)
    features = causes @ torch.randn(6, 400, generator=stream)
    features += 0.5 * torch.randn(300, 400, generator=stream)
    labels, whole, small = causes[:200, :3].argmax(1), KernelHead(), KernelHead()
    whole.fit(features[:200], labels, torch.ones(3))
    monkeypatch.setattr(kernel_head, "_RANK", 16)
    small.fit(features[:200], labels, torch.ones(3))
    assert small.centres.numel() + small.axes.numel() < whole.centres.numel() / 8
    found, expected = (head(features[200:]).softmax(1) for head in (small, whole))
    assert (found - expected).abs().mean() < 0.02


def test_a_head_that_was_stored_without_axes_loads():
    state = KernelHead().state_dict()
    del state["axes"]
    assert not KernelHead().load_state_dict(state).missing_keys


@pytest.mark.parametrize(
    ("trials", "chosen"),
    [
        ([0.2, -0.9], ["dinov2", "dinov2"]),
        ([-0.2, 1.5], ["compact-coarse", "dinov2"]),
        ([1.5, -1.5], ["dinov2", "compact-coarse"]),
    ],
)
def test_auto_takes_the_leader_and_then_changes_only_for_a_clear_lead(
    untrained_weights, monkeypatch, trials, chosen
):
    leads = iter(trials)
    monkeypatch.setattr(Auto, "_trial", lambda *_: TrialOutcome(0.5, 0.5, next(leads)))
    model, found = build("auto", SHAPE, {"epochs": 1}), []
    for count in (6, 9, 12):  # 9 labels are too few for a new trial
        model.fit(inputs(count), TrainContext())
        found.append(model.outcome("auto")[0])
    assert found == [chosen[0], *chosen]
    (resumed := build("auto", SHAPE, {"epochs": 1})).load_training_state(
        copy.deepcopy(model.training_state())
    )
    assert (resumed.predict(CROPS, EVERY[:12]) == model.predict(CROPS, EVERY[:12])).all()


def test_with_a_reference_the_network_is_tried_again_only_once_the_pool_is_small(
    untrained_weights, monkeypatch
):
    tried = []

    def trial(model, inputs, context):
        tried.append(len(inputs.rows))
        return TrialOutcome(0.5, 0.6, 1 if len(tried) == 1 else -1)  # at first, a slight lead

    monkeypatch.setattr(Auto, "_trial", trial)
    model = build("auto", Shape(2, 16, 3, ("defect", "reference")), {"epochs": 1})
    for count in (6, 12, 24, 30):
        model.fit(inputs(count, crops=ArrayCrops(PIXELS[..., :2])), TrainContext())
    assert tried == [6, 30]


@pytest.mark.parametrize(
    ("lead", "round_", "trials"), [(5, None, 1), (-2, None, 1), (3, None, 2), (5, 0, 1)]
)
def test_a_brief_trial_settles_only_a_plain_case_and_never_queries(
    untrained_weights, monkeypatch, lead, round_, trials
):
    epochs = []

    def found(rivals, *_):
        epochs.append(rivals(100)[0][0].config.epochs)
        return TrialOutcome(0.5, 0.5, lead)

    monkeypatch.setattr(auto, "compare", found)
    rows = np.tile(EVERY, 5)
    build("auto", SHAPE)._trial(FitInputs(CROPS, rows, LABELS[rows], round=round_), TrainContext())
    assert epochs == ([100] if round_ == 0 else [25, 100][:trials])


def test_a_learner_is_not_judged_by_its_hardest_images_alone():
    class Expert(Classifier):
        """It is unsure and wrong about the images of one brightness."""

        def __init__(self, blind_to):
            super().__init__(Shape(1, 1, 2), ModelConfig())
            self.blind_to = blind_to

        def logits(self, images):
            return torch.tensor([[3, 0], [0, 0.1]])[
                (images.flatten() * 255 == self.blind_to).long()
            ]

        def learn(self, inputs, context):
            self.seen.fill_(True)

    # Nine in ten labels are of a kind that is one in ten of the pool.
    kinds = torch.from_numpy(np.r_[np.arange(90) % 10 > 0, np.arange(300) % 10 == 0]).byte()
    pixels, rows = kinds.view(-1, 1, 1, 1), np.arange(390)
    queried = FitInputs(ArrayCrops(pixels), rows[:90], np.zeros(90, int), unlabelled=rows[90:])
    verdict = compare(
        lambda _: [(Expert(n), queried.crops) for n in (1, 2)], queried, TrainContext()
    )
    assert verdict[:2] == pytest.approx((0.9, 1), abs=0.03)


def test_without_weights_auto_takes_the_compact_network_and_says_why(wafers):
    run = run_inline(QUICK_TRAINING | {"model": "auto"})
    assert "auto chose compact-coarse. DINOv2 could not be tried" in api.report(run.id)["html"]


@pytest.mark.parametrize("model", ["dinov2", "resnet18-tuned"])
def test_a_pretrained_learner_is_served_as_it_was_scored(epoxy, untrained_weights, model):
    job = {"dataset": "epoxy", "model": model, "epochs": 1, "precision": "float32"}
    run = run_inline(QUICK_TRAINING | job)
    api.promote(run.id, model)
    assert api.evaluate(model, "epoxy")["metrics"]["accuracy"] == run.state().metrics["accuracy"]
    api.delete("models", model)


def test_the_pool_is_learnt_from_and_nothing_beyond_it():
    def weights(changed=slice(0), **settings):
        pixels, model = PIXELS.clone(), build("compact", SHAPE, {"epochs": 20} | settings)
        pixels[changed] = 255 - pixels[changed]
        model.fit(inputs(12, crops=ArrayCrops(pixels)), TrainContext())
        return model.head.weight

    assert torch.equal(weights(), weights(slice(50, None)))
    assert not torch.equal(weights(), weights(slice(12, 50)))
    assert torch.equal(weights(use_pool=False), weights(slice(12, 50), use_pool=False))


@pytest.mark.parametrize("name", ["compact", "squeezenet", "mlp"])
def test_a_stack_takes_the_steps_that_each_network_would_take_alone(name):
    def two_rounds(model, seed, context):
        for round_ in range(2):
            model.fit(inputs(9 + seed, seed, round_=round_), context)

    def network(seed):
        """The third trains for longer, so it cannot join the others."""
        return build(name, SHAPE, {"epochs": 3 + seed // 2, "precision": "float32"}, seed)

    alone, stacked = ([network(seed) for seed in range(3)] for _ in range(2))
    for seed, model in enumerate(alone):
        two_rounds(model, seed, TrainContext())
    batcher = ModelBatcher()
    batcher.run(
        [
            partial(two_rounds, m, seed, TrainContext(batcher=batcher))
            for seed, m in enumerate(stacked)
        ]
    )
    for one, other in zip(alone, stacked, strict=True):
        assert other.predict(CROPS, EVERY) == pytest.approx(one.predict(CROPS, EVERY), abs=0.01)
    assert np.ptp([model.predict(CROPS, EVERY) for model in alone], axis=0).max() > 0.05


@pytest.mark.skipif(not torch.backends.cudnn.is_available(), reason="this torch has no cuDNN")
def test_a_stack_has_a_batch_norm_that_runs_on_cuda(monkeypatch):
    monkeypatch.setattr(torch.optim, "AdamW", MagicMock())  # it reads values, and fakes have none
    with FakeTensorMode(), torch.no_grad(), torch.device("cuda"):
        layers = [torch.nn.BatchNorm2d(3) for _ in range(2)]
        for layer in layers:
            layer.optimiser = SimpleNamespace(state={})
        stack = Stacked(layers)
        assert stack(torch.empty(8, 3, 16, 16)).shape == (8, 3, 16, 16)


@pytest.mark.parametrize("name", ["compact", "squeezenet", "mlp"])
def test_a_stack_follows_autocast_as_a_single_network_does(name):
    def output_types(module, network):
        found, kinds = [], (torch.nn.Conv2d, torch.nn.Linear)
        for layer in (layer for layer in network.modules() if isinstance(layer, kinds)):
            layer.register_forward_hook(lambda layer, given, output: found.append(output.dtype))
        with torch.autocast("cpu", torch.bfloat16):
            outputs = module(as_images(PIXELS[:4]))
        outputs.sum().backward()
        return found

    alone, *networks = (build(name, SHAPE, seed=seed) for seed in range(3))
    expected = output_types(alone, alone)
    assert torch.bfloat16 in expected
    assert output_types(Stacked(networks), networks[0]) == expected


def test_a_failure_ends_every_unit_of_a_batcher():
    batcher = ModelBatcher()

    def fail():
        raise UserError("no")

    with pytest.raises(UserError, match="no"):
        batcher.run([lambda: batcher.together("kind", 1, print), fail])


def test_a_stacked_simulation_gives_the_plain_ones_curves(wafers, monkeypatch):
    sizes, hand_back = [], Stacked.hand_back
    monkeypatch.setattr(
        Stacked, "hand_back", lambda self: (sizes.append(len(self._networks)), hand_back(self))
    )
    job = QUICK_SIMULATION | {"precision": "float32", "size": 16, "strategy": "random"}
    plain, work = run_inline(job), assignment(job | {"stack": 4})
    work.execute_together(work.unfinished(), torch.device("cpu"))
    found, expected = (
        work.job.gather(run, wafers, "curves").drop(columns="seconds") for run in (work.run, plain)
    )
    assert sizes == [4] * 3
    pd.testing.assert_series_equal(found.accuracy, expected.accuracy, atol=0.03)


def test_a_student_follows_its_teacher_and_is_what_gets_promoted(wafers):
    job = {"kind": "distil", "size": 16, "epochs": 40, "student_steps": 600}
    run = run_inline(QUICK_TRAINING | job)
    teacher, student = (
        (run.unit_folder(f"{arm}-seed0") / "guesses.parquet").read_table().guess
        for arm in ("teacher", "pupil")
    )
    assert (teacher == student).mean() > 0.85 > teacher.value_counts(normalize=True).max()
    assert api.promote(run.id, "pupil")["origin"]["unit"] == "pupil-seed0"
    api.delete("models", "pupil")


@pytest.mark.parametrize("factor", [1, 2, 3, 5])
def test_crops_are_averaged_down_as_torch_would(factor):
    expected = torch.nn.functional.avg_pool2d(PIXELS.permute(0, 3, 1, 2) / 255, factor)
    torch.testing.assert_close(as_images(PIXELS, factor), expected)
