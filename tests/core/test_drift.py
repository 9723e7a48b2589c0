"""Drift correction, on edits computed by code."""

import pytest
import torch

from tests.support.devices import DEVICES
from tests.support.references import resize_image
from tests.support.synthetic_edits import PATCH_COLOUR, paint_patch
from unislider_core.canvas.drift import Drift
from unislider_core.images.geometry import Box

SIZE = (224, 336)
PATCH = Box(60, 100, 130, 190)


@pytest.fixture(scope="module")
def source(source_image):
    return resize_image(source_image, *SIZE)[None]


@pytest.mark.parametrize("device", DEVICES)
def test_shift_is_undone_and_the_uncovered_border_is_the_source(source, device):
    source = source.to(device)
    frame = source.roll(3, dims=3)
    drift = Drift.estimate(frame, source, torch.ones_like(source[:, :1]))
    assert drift.motion.tolist() == pytest.approx([2 * 3 / SIZE[1], 0, 0, 0], abs=5e-4)
    assert (drift.correct(frame, source) - source).abs().max() < 0.02


def test_noise_on_a_flat_background_does_not_change_the_objects_colour():
    source = torch.full((1, 3, *SIZE), 0.95)
    frame = paint_patch(source - 0.01 + 0.01 * torch.randn_like(source), PATCH)
    outside = torch.ones(1, 1, *SIZE)
    PATCH.crop(outside).zero_()
    corrected = Drift.estimate(frame, source, outside).correct(frame, source)
    assert corrected[0, :, 90, 140].tolist() == pytest.approx((PATCH_COLOUR.flatten() + 0.01).tolist(), abs=0.01)


@pytest.mark.parametrize("amount", [1, 2, 3])
def test_matching_removes_drift_around_an_edit(source, amount):
    expected = paint_patch(source, PATCH)
    offset = amount * torch.tensor([0.015, 0, 0.01])[:, None, None]
    frame = expected.roll((amount, -amount), (2, 3)) * (1 - 0.02 * amount) + offset
    actual = Drift.estimate(frame, source, torch.ones_like(source[:, :1])).undo(frame)
    assert (actual - expected)[..., 8:-8, 8:-8].abs().mean() < 0.003
