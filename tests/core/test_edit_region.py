"""`detect_edit_region`, on edits computed by code."""

import pytest
import torch
import torchvision.transforms.v2.functional as TF

from tests.support.paths import REPOSITORY_ROOT
from tests.support.references import resize_image
from tests.support.synthetic_edits import add_drift, add_vignette, draw_wires, paint_patch
from unislider_core import UniSliderError, detect_edit_region, read_photo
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
FAINT_GLOBAL_EDITS = {
    "contrast": lambda image: TF.adjust_contrast(image, 1.1),
    "low contrast": lambda image: TF.adjust_contrast(image, 0.9),
    "low saturation": lambda image: TF.adjust_saturation(image, 0.85),
    "saturation": lambda image: TF.adjust_saturation(image, 1.15),
    "brightness": lambda image: (image + 6 / 255).clamp(0, 1),
    "grain": lambda image: (image + 0.012 * torch.randn(SIZE)).clamp(0, 1),
    "vignette": lambda image: add_vignette(image, 0.15),
    "graduated filter": lambda image: image * torch.linspace(0.94, 1.06, SIZE[0])[:, None],
}


def read_resized_photo(name):
    return resize_image(read_photo(REPOSITORY_ROOT / f"photos/{name}.jpg"), *SIZE)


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


@pytest.mark.parametrize("photo_name", ["cat", "life", "rocket"])
def test_faint_global_change_makes_a_local_edit_global(photo_name):
    source = read_resized_photo(photo_name)
    edit = paint_patch(source, PATCH)
    assert detect_edit_region(source, edit) is not None
    local_names = [name for name, fn in FAINT_GLOBAL_EDITS.items() if detect_edit_region(source, fn(edit)) is not None]
    assert local_names == []


def test_contrast_drift_of_a_real_model_is_local(source):
    assert detect_edit_region(source, TF.adjust_contrast(paint_patch(source, PATCH), 1.05)) is not None


def test_region_covers_a_separate_faint_change(source):
    faint_patch = Box(160, 250, 200, 300)
    edit = paint_patch(source, PATCH)
    faint_patch.crop(edit).sub_(10 / 255).clamp_(0, 1)
    assert faint_patch.crop(detect_edit_region(source, edit)).mean() > 0.95


@pytest.mark.parametrize("level", [0.05, 0.9])
def test_region_covers_removed_wires(level):
    background = read_photo(REPOSITORY_ROOT / "photos/life.jpg")
    source = resize_image(draw_wires(background, level), 400, 600)
    without_wires = resize_image(background, 400, 600)
    wires = (source - without_wires).abs()
    region = detect_edit_region(source, paint_patch(without_wires, Box(150, 250, 200, 320)))
    assert (wires * region).sum() > 0.95 * wires.sum()
