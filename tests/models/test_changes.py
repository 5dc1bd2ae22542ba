import torch

from defectfarm.models.changes import change_weights


def test_a_solid_change_outweighs_a_seam_of_more_pixels():
    differences = torch.zeros(1, 1, 64, 64)
    differences[..., 24:30, 17:23] = -1
    differences[..., :, 36] = 1
    weights = change_weights(differences, 8)[0, 0]
    assert divmod(int(weights.argmax()), 8) == (3, 2)
    assert weights[:, :4].sum() > 3 * weights[:, 4:].sum()


def test_without_a_change_every_place_counts_alike():
    weights = change_weights(torch.zeros(2, 3, 50, 50), 4)
    torch.testing.assert_close(weights, torch.full((2, 1, 4, 4), 1 / 16))
