"""`auto_mask` through the Python API, with the miniature's VAE and a scripted axis."""

from dataclasses import replace

import pytest
import torch

from tests.support.devices import DEVICES
from tests.support.references import resize_image
from tests.support.synthetic_edits import add_drift, make_scripted_editor, paint_patch, render_moving_patch
from unislider_core import Settings, animate, edit, load_editor, make_slider, pick
from unislider_core.images.geometry import Box
from unislider_core.model_manager import ModelManager

SETTINGS = Settings(frames=3, megapixels=0.035, distance="rmse")
WORKING_SIZE = (160, 240)
SOURCE_SIZE = (320, 480)
WORKING_PATCH = Box(50, 30, 90, 80)
PATCH_INTERIOR = Box(110, 70, 170, 150)  # in the source
FAR_FROM_PATCH = Box(0, 240, 320, 480)
INSTRUCTION = "Add fog"  # any that the miniature accepts


def render_local_edit(image, strength):
    return add_drift(paint_patch(image, WORKING_PATCH, strength), strength, 1, 4 * strength)


def has_auto_mask_note(result):
    return any("auto_mask" in note for note in result.notes)


@pytest.fixture(scope="module")
def source(source_image):
    return resize_image(source_image, *SOURCE_SIZE)


@pytest.fixture(scope="module")
def local_editor(editor):
    return make_scripted_editor(editor, render_local_edit)


@pytest.fixture(scope="module")
def local_slider(local_editor, source):
    return make_slider(local_editor, source, INSTRUCTION, SETTINGS)


def test_slider_keeps_the_source_away_from_a_local_edit(local_slider, source):
    for frame in local_slider.compose_frames():
        assert torch.equal(FAR_FROM_PATCH.crop(frame), FAR_FROM_PATCH.crop(source))


def test_local_edit_is_pasted_without_its_tint(local_slider):
    colour = PATCH_INTERIOR.crop(pick(local_slider, 1).picture()).mean((1, 2))
    assert colour.tolist() == pytest.approx([0.1, 0.8, 0.2], abs=1.5 / 255)


def test_result_says_that_auto_mask_acted(local_slider):
    assert has_auto_mask_note(local_slider)


def test_distance_is_measured_around_the_region(local_slider):
    metric_box = local_slider.request.canvas.metric_box
    assert metric_box.union(WORKING_PATCH) == metric_box
    assert metric_box.right < WORKING_SIZE[1] / 2


def test_exact_pick_is_confined(local_slider, source):
    actual = pick(local_slider, 0.7, exact=True).picture()
    assert torch.equal(FAR_FROM_PATCH.crop(actual), FAR_FROM_PATCH.crop(source))


def test_animation_is_confined(local_slider, source):
    (actual,) = animate(local_slider, [0.7])
    assert torch.equal(FAR_FROM_PATCH.crop(actual), FAR_FROM_PATCH.crop(source))


def test_change_mask_is_confined(local_slider):
    change_mask = pick(local_slider, 1).compute_change_mask()
    assert PATCH_INTERIOR.crop(change_mask).min() == pytest.approx(1)
    assert FAR_FROM_PATCH.crop(change_mask).max() == 0


@pytest.mark.parametrize("device", DEVICES)
def test_single_edit_is_confined(source, device):
    editor = make_scripted_editor(load_editor("miniature", model_manager=ModelManager(device)), render_local_edit)
    result = edit(editor, source, INSTRUCTION, 0.6, SETTINGS)
    assert torch.equal(FAR_FROM_PATCH.crop(result.picture()), FAR_FROM_PATCH.crop(source))
    assert has_auto_mask_note(result)


@pytest.mark.parametrize(
    "options",
    [{"settings": replace(SETTINGS, auto_mask=False)}, {"raw": True}, {"mask": torch.ones(SOURCE_SIZE)}],
    ids=["off", "raw strength", "user mask"],
)
def test_auto_mask_is_unused(local_editor, source, options):
    result = edit(local_editor, source, INSTRUCTION, 1, **{"settings": SETTINGS} | options)
    red_tint = FAR_FROM_PATCH.crop(result.picture() - source)[0].mean()
    assert red_tint == pytest.approx(4 / 255, abs=1 / 255)
    assert not has_auto_mask_note(result)


@pytest.mark.parametrize("is_faint_tint", [True, False], ids=["faint tint", "miniature"])
def test_global_edit_is_not_altered(editor, source, is_faint_tint):
    if is_faint_tint:
        editor = make_scripted_editor(editor, lambda image, strength: add_drift(image, 0, 1, 12 * strength))
    expected = edit(editor, source, INSTRUCTION, 1, replace(SETTINGS, auto_mask=False))
    assert torch.equal(edit(editor, source, INSTRUCTION, 1, SETTINGS).picture(), expected.picture())


@pytest.mark.parametrize("interface", ["slider", "pick", "animate"])
def test_region_grows_over_a_moving_object(editor, source, interface):
    def render_middle_frame(settings):
        frame_count = 3 if interface == "slider" else 2
        settings = replace(settings, frames=frame_count, placement="uniform", spacing="progress")
        slider = make_slider(make_scripted_editor(editor, render_moving_patch), source, INSTRUCTION, settings)
        assert has_auto_mask_note(slider)
        return animate(slider, [0.9])[0] if interface == "animate" else pick(slider, 0.5, exact=True).picture()

    frame = render_middle_frame(SETTINGS)
    green_pixel_count = (frame[1] - frame[0] > 0.15).sum()
    assert green_pixel_count == pytest.approx(60 * 60, rel=0.15)
