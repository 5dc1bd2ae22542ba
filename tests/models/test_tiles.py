import pytest
import torch

from defectfarm.models.backbones import DinoV2
from defectfarm.training.inputs import Shape


@pytest.mark.parametrize(
    ("aspect", "grid"), [(1, (16, 16)), (4 / 3, (16, 21)), (3, (16, 48)), (0.4, (40, 16))]
)
def test_every_token_lies_where_its_patch_does(aspect, grid, monkeypatch):
    backbone = DinoV2(Shape(1, 224, 2), aspect)

    def mean_of_each_patch(tiles):
        means = torch.nn.functional.avg_pool2d(tiles, 14).flatten(2).mT
        return torch.cat([means[:, : backbone.network.num_prefix_tokens], means], 1)

    monkeypatch.setattr(backbone.network, "forward_features", mean_of_each_patch)
    images = torch.rand(2, 3, 14 * grid[0], 14 * grid[1])
    assert backbone.grid == grid
    expected = torch.nn.functional.avg_pool2d(images, 14).flatten(2).mT
    torch.testing.assert_close(backbone.encode(images), expected)
