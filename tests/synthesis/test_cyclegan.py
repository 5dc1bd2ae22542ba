from importlib.resources import files

import pytest
import torch
from pytorch_msssim import ssim

from defectfarm.errors import UserError
from defectfarm.models.pretrained import VGG16, load_weights
from defectfarm.synthesis import baselines, checks
from defectfarm.synthesis.cyclegan import networks, training
from defectfarm.synthesis.cyclegan.config import CycleGanConfig, StepConfig
from defectfarm.synthesis.cyclegan.losses import CycleLoss, perceptual_on
from defectfarm.synthesis.cyclegan.model import CycleGan
from defectfarm.synthesis.cyclegan.region import Region, likest_first
from defectfarm.synthesis.cyclegan.sampling import make
from defectfarm.training.context import TrainContext
from defectfarm.training.inputs import Shape
from defectfarm.workspace.storage import Location
from tests.benchmarks.yardsticks import plain_cyclegan
from tests.helpers import TINY_GENERATOR
from tests.synthesis.crops import DEFECTIVE, GOOD, blotchy, spotted

CPU, COLOUR = torch.device("cpu"), Shape(3, 32, 0)


def gan(context=None, centred=False, **changes):
    settings = CycleGanConfig(**TINY_GENERATOR | changes)
    region, shape = Region.of(settings, centred), Shape(1, settings.size, 0)
    return CycleGan(settings, region, shape, 0, context or TrainContext(), StepConfig())


def test_the_full_preset_has_the_yardsticks_networks():
    images = torch.rand(2, 3, 32, 32)
    for ours, plain in [
        (networks.Generator(COLOUR, 4, 6, None), plain_cyclegan.generator(4)),
        (networks.discriminator(3, 4), plain_cyclegan.discriminator(4)),
    ]:
        ours_and_theirs = (
            [m for m in n.modules() if "Conv" in type(m).__name__] for n in (ours, plain)
        )
        for layer, twin in zip(*ours_and_theirs, strict=True):
            layer.load_state_dict({name: twin.state_dict()[name] for name in layer.state_dict()})
        torch.testing.assert_close(ours(images), plain(images), atol=1e-4, rtol=0)


def test_the_cycle_loss_is_the_libraries_in_either_precision(untrained_weights):
    real = torch.rand(2, 3, 32, 32) * 2 - 1
    back = (0.7 * real + 0.2 * torch.rand_like(real)).requires_grad_()
    library = perceptual_on(CPU).lpips(back, real).mean()
    structure = 1 - ssim((back + 1) / 2, (real + 1) / 2, data_range=1)
    expected = torch.stack([2 * (back - real).abs().mean(), 3 * library, 4 * structure])
    loss = CycleLoss(CycleGanConfig(alpha=2, beta=3, gamma=4), COLOUR, CPU)
    torch.testing.assert_close(loss(back, real, "float32"), expected)
    torch.testing.assert_close(loss(back, real, "auto"), expected, rtol=0.02, atol=0)


def test_lpips_has_the_stored_weights_or_refuses(untrained_weights, monkeypatch, tmp_path):
    [stored] = load_weights(VGG16, ["features.28.weight"]).values()
    assert (perceptual_on(CPU).lpips.net.slice5[-2].weight == stored).all()
    perceptual_on.cache_clear()
    monkeypatch.setenv("DEFECTFARM_WEIGHTS", str(tmp_path))
    with pytest.raises(UserError, match="is missing"):
        gan(beta=1)
    assert training.train(gan(pairs=4), GOOD, DEFECTIVE, 0).steps == 1, "plain needs no weights"


def test_lpips_has_its_five_linear_layers_and_opens_no_other_file(
    untrained_weights, monkeypatch, tmp_path
):
    shipped = (files("lpips") / "weights/v0.1/vgg.pth").read_bytes()
    layers = [linear.model[-1].weight.numpy() for linear in perceptual_on(CPU).lpips.lins]
    assert [layer.tobytes() in shipped for layer in layers] == [True] * 5
    (tmp_path / "weights/v0.1").mkdir(parents=True)
    (tmp_path / "weights/v0.1/vgg.pth").write_bytes(shipped + b" ")
    monkeypatch.setattr("defectfarm.synthesis.cyclegan.losses.files", lambda package: tmp_path)
    perceptual_on.cache_clear()
    with pytest.raises(UserError, match="is not the file that lpips"):
        perceptual_on(CPU)


def test_it_learns_a_plain_defect_from_16_images():
    trained = gan(width=8, pairs=800)
    training.train(trained, GOOD, DEFECTIVE, 0)
    made = trained.region.translate(trained.averaged[1], GOOD)
    assert (checks.screen(made, GOOD, DEFECTIVE) == "kept").mean() > 0.8
    assert (made.float() - GOOD).amin((1, 2, 3)).median() < -60


def test_an_edit_stays_inside_its_region_at_any_size():
    local, crops = gan(centred=True, size=64), blotchy(3, 0, 128)
    changed = local.region.translate(local.generators[1], crops) != crops
    assert changed.sum() == changed[:, 32:96, 32:96].sum() > 0


def test_a_bad_loss_stops_the_run_and_its_last_checkpoint_ends_the_same(tmp_path):
    def context():
        return TrainContext(checkpoint=Location(str(tmp_path)) / "saved", checkpoint_seconds=0)

    whole, broken, resumed = (gan(w, pairs=120, gamma=1) for w in (None, context(), context()))
    training.train(whole, GOOD, DEFECTIVE, 0)

    def poison_after_80_pairs(message, share):
        if message.startswith("80 "):
            broken.cycle_loss._window *= torch.nan

    broken.context.progress = poison_after_80_pairs
    with pytest.raises(UserError, match=r"stopped at 120 pairs: .*the ssim loss"):
        training.train(broken, GOOD, DEFECTIVE, 0)
    assert context().restore()["log"]["steps"] == 20
    training.train(resumed, GOOD, DEFECTIVE, 0)
    for part in ("makers", "critics", "averaged", "pools"):
        torch.testing.assert_close(resumed.state()[part], whole.state()[part], rtol=0, atol=0)


@pytest.mark.parametrize("centred", [True, False])
def test_pasting_carries_the_defect_and_leaves_the_originals(centred):
    defects = GOOD[:4].clone()
    place = (slice(None), *[slice(14, 18) if centred else slice(3, 7)] * 2)
    defects[place] = 0
    good, defective = baselines.paste(GOOD, defects, 50, torch.Generator().manual_seed(0), centred)
    assert (defective[place] == 0).all()
    assert min(good.min(), GOOD.min()) >= 100


@pytest.mark.slow
def test_lpips_on_the_real_weights_tells_a_small_change_from_noise(real_weights):
    perceptual = perceptual_on(CPU)
    real = GOOD[:4].permute(0, 3, 1, 2) / 128 - 1
    near, far = (perceptual(x, real, "auto").mean() for x in (0.95 * real, torch.rand_like(real)))
    assert near < 0.02 < 0.3 < far


def test_the_likest_good_images_come_first_however_they_are_turned():
    defects = spotted(GOOD[[7, 30]]).rot90(1, (1, 2))
    assert set(likest_first(GOOD, defects, gan().region, turns=True)[:2].tolist()) == {7, 30}


def test_black_and_white_data_gives_black_and_white_defects():
    binary, untrained = (GOOD[:5] > 150).byte() * 255, gan()
    made = make(untrained.generators[1], untrained.region, binary, binary, 100, turns=True)
    assert made.crops.unique().tolist() == [0, 255]
    assert made.sources.tolist() == [0, 1, 2, 3, 4] * 8
