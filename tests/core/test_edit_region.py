"""`detect_edit_region` and drift correction, on edits computed by code."""

import pytest
import torch
import torchvision.transforms.v2.functional as TF

from tests.support.references import resize_image
from tests.support.synthetic_edits import PATCH_COLOUR, add_drift, paint_patch
from unislider_core import UniSliderError, detect_edit_region
from unislider_core.canvas.drift import Drift, align_image, match_colour
from unislider_core.images.geometry import Box

SIZE = (224, 336)
PATCH = Box(60, 100, 130, 190)

GLOBAL_EDITS = {
    "none": lambda image: image,
    "drift only": add_drift,
    "faint tint": lambda image: add_drift(image, 0, 1, tint_levels=3),
    "faint tint with a redrawn speck": lambda image: paint_patch(add_drift(image, 0, 1), Box(99, 99, 103, 103), 0.5),
    "tint with a patch": lambda image: paint_patch(add_drift(image, 0, 1, tint_levels=10), PATCH),
    "zoom with a patch": lambda image: paint_patch(add_drift(image, 0, 1.05, tint_levels=0), PATCH),
    "darken": lambda image: 0.4 * image,
    "gamma": lambda image: image**0.85,
    "saturate": lambda image: TF.adjust_saturation(image, 1.5),
    "desaturate": lambda image: TF.adjust_saturation(image, 0),
    "blur": lambda image: TF.gaussian_blur(image, [7, 7], [1.2, 1.2]),
    "grain": lambda image: (image + 0.03 * torch.randn(SIZE)).clamp(0, 1),
}


@pytest.fixture(scope="module")
def source(source_image):
    return resize_image(source_image, *SIZE)


@pytest.mark.parametrize(
    "patch", [PATCH, Box(0, 0, 50, 60), Box(100, 150, 124, 174)], ids=["centre", "corner", "small"]
)
def test_local_edit_is_covered_with_a_bounded_margin(source, patch):
    region = detect_edit_region(source, add_drift(paint_patch(source, patch)))
    assert patch.crop(region).min() == 1
    patch.pad(25, SIZE).crop(region).zero_()
    assert region.max() == 0


def test_region_has_no_hard_edge(source):
    region = detect_edit_region(source, paint_patch(source, PATCH))
    assert region.diff().abs().max() < 0.2


def test_region_covers_a_faint_shadow_beside_the_object(source):
    shadow = Box(130, 100, 165, 190)
    edit = paint_patch(source, PATCH)
    shadow.crop(edit).sub_(10 / 255).clamp_(0, 1)
    assert shadow.crop(detect_edit_region(source, edit)).min() > 0.9


def test_region_covers_smoothing_that_keeps_the_mean_colour(source):
    smoothed = Box(165, 30, 210, 110)
    edit = paint_patch(source, PATCH)
    smoothed.crop(edit).copy_(smoothed.crop(TF.gaussian_blur(source, [7, 7], [1.5, 1.5])))
    assert smoothed.crop(detect_edit_region(source, edit)).mean() > 0.9


@pytest.mark.parametrize("name", GLOBAL_EDITS)
def test_global_edit_has_no_region(source, name):
    assert detect_edit_region(source, GLOBAL_EDITS[name](source)) is None


def test_detect_edit_region_rejects_different_sizes(source):
    with pytest.raises(UniSliderError, match=r"\[3, 224, 336\], got \[3, 100, 336\]"):
        detect_edit_region(source, source[:, :100])


def test_noise_on_a_flat_background_does_not_change_the_objects_colour():
    source = torch.full((1, 3, *SIZE), 0.95)
    frame = paint_patch(source - 0.01 + 0.01 * torch.randn_like(source), PATCH)
    outside = torch.ones(1, 1, *SIZE)
    PATCH.crop(outside).zero_()
    corrected = Drift.estimate(frame, source, outside).correct(frame, source)
    assert corrected[0, :, 90, 140].tolist() == pytest.approx((PATCH_COLOUR.flatten() + 0.01).tolist(), abs=0.01)


@pytest.mark.parametrize("amount", [1, 2, 3])
def test_matching_removes_drift_around_an_edit(source, amount):
    source = source[None]
    expected = paint_patch(source, PATCH)
    offset = amount * torch.tensor([0.015, 0, 0.01])[:, None, None]
    frame = expected.roll((amount, -amount), (2, 3)) * (1 - 0.02 * amount) + offset
    editable_mask = torch.ones_like(source[:, :1])
    actual = match_colour(align_image(frame, source, editable_mask), source, editable_mask)
    assert (actual - expected)[..., 8:-8, 8:-8].abs().mean() < 0.003
