"""Sliders from a user's own images, through `make_morph_slider` and `unislider morph`."""

import json
from dataclasses import replace

import pytest
import torch
from PIL import Image

from tests.support.commands import SOURCE_IMAGE_PATH, run_failing_command, run_module
from tests.support.devices import DEVICES
from tests.support.image_files import make_master_samples, write_master
from tests.support.known_motion import compute_psnr
from tests.support.paths import REPOSITORY_ROOT
from tests.support.references import resize_image
from tests.support.synthetic_edits import PATCH_COLOUR, add_drift, paint_patch
from unislider_core import (
    Settings,
    SourceImage,
    UniSliderError,
    load_slider,
    make_morph_slider,
    pick,
    read_image,
    read_photo,
    save_slider,
    write_image,
)
from unislider_core.images.geometry import Box, box_blur
from unislider_core.model_manager import ModelManager

# With this placement, a value is the morph's weight.
SETTINGS = Settings(frames=3, distance="cielab", placement="uniform")
SIZE = (128, 192)
INTERIOR = Box(12, 16, 116, 176)


def shift_right(image, pixel_count):
    return add_drift(image, pixel_count, 1, 0)


def measure_fine_detail(image):
    return (image - box_blur(image[None])[0]).square().mean().sqrt()


@pytest.fixture(scope="module")
def photo(source_image):
    return resize_image(source_image, *SIZE)


@pytest.fixture(scope="module")
def moving_slider(photo):
    """The whole image moves by 8 pixels, and darkens."""
    return make_morph_slider(photo, 0.7 * shift_right(photo, 8), SETTINGS)


def test_ends_are_the_photo_and_the_edit(moving_slider, photo):
    assert torch.equal(pick(moving_slider, 0).picture(), photo)
    expected = 0.7 * shift_right(photo, 8)
    torch.testing.assert_close(pick(moving_slider, 1).picture(), expected, atol=0.51 / 255, rtol=0)


@pytest.mark.parametrize("value", [0.25, 0.5])
def test_content_moves_instead_of_fading(moving_slider, photo, value):
    expected = (1 - 0.3 * value) * shift_right(photo, 8 * value)
    assert compute_psnr(INTERIOR.crop(pick(moving_slider, value).picture()), INTERIOR.crop(expected)) > 36


@pytest.mark.parametrize(("value", "brightness_range"), [(-0.5, (1.08, 1.25)), (1.5, (0.5, 0.64))])
def test_motion_and_colour_continue_past_the_ends(moving_slider, photo, value, brightness_range):
    actual, expected = INTERIOR.crop(pick(moving_slider, value).picture()), INTERIOR.crop(shift_right(photo, 8 * value))
    assert brightness_range[0] < actual.mean() / expected.mean() < brightness_range[1]
    assert torch.corrcoef(torch.stack([actual.diff().flatten(), expected.diff().flatten()]))[0, 1] > 0.85


def test_inserted_object_leaves_no_negative_image_below_0(photo):
    box = Box(40, 70, 70, 110)
    inserted = photo.clone()
    box.crop(inserted).copy_(resize_image(read_photo(REPOSITORY_ROOT / "photos/coffee.jpg"), *box.size).flip(0))
    change = pick(make_morph_slider(photo, inserted, SETTINGS), -0.5).picture() - photo
    assert box.crop(change).abs().mean() < 0.1 * box.crop(inserted - photo).abs().mean()


def test_sweep_passes_through_each_edit_in_even_steps(photo):
    slider = make_morph_slider(photo, [0.9 * photo, 0.4 * photo], Settings(frames=7, distance="rmse"))
    brightness = [frame.mean() / photo.mean() for frame in slider.compose_frames()]
    assert brightness == pytest.approx([1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4], abs=0.01)


@pytest.mark.parametrize("device", DEVICES)
def test_region_of_a_local_sweep_covers_each_edit(photo, device):
    boxes = [Box(20, 80, 40, 100), Box(20, 20, 50, 50)]
    edits = [paint_patch(photo, box) for box in boxes]
    slider = make_morph_slider(photo, edits, SETTINGS, model_manager=ModelManager(device))
    middle = pick(slider, 0.5).picture()
    assert "auto_mask" in slider.notes[0]
    torch.testing.assert_close(boxes[0].crop(middle), boxes[0].crop(edits[0]), atol=2 / 255, rtol=0)


def test_small_edit_keeps_the_detail_of_a_large_photo(source_image):
    large = source_image
    slider = make_morph_slider(large, add_drift(resize_image(large, 100, 150), 1.5, 1, 10), SETTINGS)
    for value in (0.1, 0.5):
        assert measure_fine_detail(pick(slider, value).picture()) > 0.85 * measure_fine_detail(large)


def test_edit_larger_than_the_working_size_keeps_its_own_detail(photo):
    edited = (0.6 * photo + 0.1 * torch.rand(photo.shape)).mul(255).round().div(255)
    slider = make_morph_slider(photo, edited, replace(SETTINGS, megapixels=0.005))
    assert torch.equal(pick(slider, 1).picture(), edited)


def test_edit_that_was_cropped_to_another_aspect_ratio_is_not_stretched(source_image):
    edited = 0.6 * resize_image(source_image[:, :, 9:-9], 200, 288)
    actual = pick(make_morph_slider(source_image, edited, SETTINGS), 1).picture()
    assert compute_psnr(actual[..., 12:-12], 0.6 * source_image[..., 12:-12]) > 40


def test_local_edit_keeps_the_photo_elsewhere(source_image):
    edited = add_drift(paint_patch(resize_image(source_image, 200, 300), Box(60, 30, 110, 90)))
    slider = make_morph_slider(source_image, edited, SETTINGS)
    assert torch.equal(pick(slider, 0.7).picture()[..., 260:], source_image[..., 260:])
    assert "auto_mask" in slider.notes[0]


@pytest.mark.parametrize("edit_size", [SIZE, (96, 144)])
def test_soft_mask_acts_once(photo, edit_size):
    mask = torch.zeros(SIZE)
    mask[20:100, 30:120] = 0.5
    slider = make_morph_slider(photo, 0.4 * resize_image(photo, *edit_size), SETTINGS, mask=mask)
    actual = pick(slider, 1).picture()
    centre = Box(40, 50, 80, 100)
    assert torch.equal(actual[:, mask == 0], photo[:, mask == 0])
    torch.testing.assert_close(centre.crop(actual), 0.7 * centre.crop(photo), atol=0.02, rtol=0)


def test_alpha_moves_with_the_photo(photo):
    cut_out = torch.cat([photo, torch.zeros(1, *SIZE)])
    cut_out[3, 20:108, 40:140] = 1
    on_grey = torch.full_like(photo, 0.5).lerp(photo, cut_out[3])
    alpha = pick(make_morph_slider(cut_out, 0.8 * shift_right(on_grey, 8), SETTINGS), 0.5).picture()[3, 64]
    assert (alpha > 0.5).nonzero().flatten()[[0, -1]].tolist() == pytest.approx([44, 143], abs=1)


def test_alpha_of_the_edit_is_blended(photo):
    edited = torch.cat([photo, torch.ones(1, *SIZE)])
    edited[:, :, :60] = 0
    actual = pick(make_morph_slider(photo, edited, SETTINGS), 0.5).picture()
    expected = torch.cat([photo, torch.full((1, *SIZE), 0.5)])
    torch.testing.assert_close(actual[..., :40], expected[..., :40], atol=0.02, rtol=0)


@pytest.mark.parametrize("edit_size", [(96, 128), (72, 96)])
def test_srgb_edit_is_converted_to_the_profile_of_the_photo(tmp_path, edit_size):
    master = read_image(write_master(tmp_path / "master.tif", make_master_samples(96, 128)))
    result = pick(make_morph_slider(master, PATCH_COLOUR.expand(3, *edit_size), replace(SETTINGS, detail=False)), 1)
    assert result.image().samples.dtype == torch.uint16
    assert result.image().metadata.icc_profile == master.metadata.icc_profile
    assert result.picture()[:, 48, 64].tolist() == pytest.approx([0.1, 0.8, 0.2], abs=0.004)


def test_wide_gamut_edit_keeps_its_samples(tmp_path):
    master = read_image(write_master(tmp_path / "master.tif", make_master_samples(96, 128)))
    edited = SourceImage((master.samples.int() * 3 // 4).to(torch.uint16), master.colour_transform)
    assert torch.equal(pick(make_morph_slider(master, edited, SETTINGS), 1).image().samples, edited.samples)


def test_unrelated_pair_fades_and_says_so(photo):
    other = resize_image(read_photo(REPOSITORY_ROOT / "photos/rocket.jpg"), *SIZE)
    slider = make_morph_slider(photo, other, SETTINGS)
    assert "little in common" in slider.notes[0]
    torch.testing.assert_close(pick(slider, 0.5).picture(), (photo + other) / 2, atol=1 / 255, rtol=0)


@pytest.mark.parametrize(
    ("make_edit", "message"),
    [
        (lambda photo: photo, "identical"),
        (lambda photo: photo[:, :, :170], "170 x 128 and the photo is 192 x 128.*within 10%"),
        (lambda photo: [], "must hold 1 to 100 images, got 0"),
        (lambda photo: [0.5 * photo, 255 * photo], r"Edited image 2 must have values in 0\.\.1"),
    ],
)
def test_bad_pair_is_refused(photo, make_edit, message):
    with pytest.raises(UniSliderError, match=message):
        make_morph_slider(photo, make_edit(photo), SETTINGS)


def test_saved_morph_gives_the_same_frames_without_matching_again(moving_slider, tmp_path, monkeypatch):
    save_slider(moving_slider, tmp_path)
    monkeypatch.delattr("unislider_core.morph.path.estimate_correspondence")
    for value in (-0.2, 0.37, 1):
        assert torch.equal(pick(load_slider(tmp_path), value).picture(), pick(moving_slider, value).picture())


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("edit_size", [SIZE, (96, 144)])
def test_gpu_gives_the_frames_of_the_cpu(photo, device, edit_size):
    edited = resize_image(0.7 * shift_right(photo, 8), *edit_size)
    sliders = [make_morph_slider(photo, edited, SETTINGS, model_manager=ModelManager(name)) for name in (device, "cpu")]
    for value in (0.5, 1.3):
        assert compute_psnr(*(pick(slider, value).picture() for slider in sliders)) > 40


def test_command_saves_a_slider_and_single_values(photo, tmp_path):
    paths = [tmp_path / "photo.png", tmp_path / "edit.jpg"]
    write_image(paths[0], photo)
    write_image(paths[1], resize_image(0.7 * shift_right(photo, 8), 96, 144))
    run_module("unislider_core", "morph", *paths, "--frames", 3, "--out", tmp_path / "slider")
    run_module("unislider_core", "morph", *paths, "--value", 0.6, "--out", tmp_path / "direct.png")
    run_module("unislider_core", "pick", tmp_path / "slider", "--value", 0.6, "--out", tmp_path / "picked.png")
    record = json.loads((tmp_path / "slider/slider.json").read_bytes())
    assert (record["format_version"], record["axis"], record["settings"]["distance"]) == (3, "morph", "dinov2+cielab")
    assert record["inputs"]["edited"] == ["edit.jpg"]
    assert Image.open(tmp_path / "slider/frames/001.png").size == (192, 128)
    assert torch.equal(read_photo(tmp_path / "direct.png"), read_photo(tmp_path / "picked.png"))


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        ([], "Pass the photo and its edit"),
        (["missing.png"], "edited argument missing.png does not exist"),
        ([SOURCE_IMAGE_PATH], "identical"),
        ([SOURCE_IMAGE_PATH, "--value", 60], "60% is 0.6"),
        ([SOURCE_IMAGE_PATH, "--out", "a.png"], "pass --value"),
    ],
)
def test_command_rejects_invalid_arguments(tmp_path, monkeypatch, arguments, expected_cause):
    monkeypatch.chdir(tmp_path)
    assert expected_cause in run_failing_command(
        "unislider_core", "morph", "--out", "out", SOURCE_IMAGE_PATH, *arguments
    )
    assert not list(tmp_path.iterdir())
