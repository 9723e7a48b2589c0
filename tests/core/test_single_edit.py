"""`edit` and `pick`."""

import pytest
import torch

from tests.support.measurements import compute_cielab_steps, record_passes
from unislider_core import Settings, edit, pick


@pytest.mark.parametrize("value", [0.03, 0.37, 0.85])
def test_exact_pick_without_an_adapter_takes_at_most_2_passes(editor, velocity_slider, value):
    with record_passes(editor) as passes:
        pick(velocity_slider, value, exact=True)
    assert 1 <= len(passes) <= 2


@pytest.mark.parametrize("value", [0.2, 0.6, 0.8])
def test_edit_agrees_with_exact_pick(editor, source_image, velocity_slider, value):
    slider = velocity_slider
    edited = edit(
        editor.with_axis("velocity"), source_image, "Make it night", value, velocity_slider.request.settings
    ).picture()
    difference = compute_cielab_steps([edited, pick(slider, value, exact=True).picture()])
    assert difference <= 0.05 * compute_cielab_steps([source_image, pick(slider, 1).picture()])


@pytest.mark.parametrize("spacing", ["steps", "progress"])
def test_edit_solves_a_value_within_its_budget(editor, source_image, spacing):
    settings = Settings(megapixels=0.012, distance="rmse", spacing=spacing, budget=6)
    partial_edit = edit(editor, source_image, "Add fog", 0.6, settings)
    full_edit = edit(editor, source_image, "Add fog", 1.0, settings)
    share = partial_edit.picture().dist(source_image) / full_edit.picture().dist(source_image)
    assert share == pytest.approx(0.6, abs=0.03)
    assert partial_edit.render_count <= 6
    assert full_edit.render_count == 1


def test_pick_between_stops_is_a_morph_that_takes_no_pass(editor, velocity_slider):
    with record_passes(editor) as passes:
        results = [pick(velocity_slider, value) for value in (0.5, 0.53, 0.6)]
    first_step, second_step = compute_cielab_steps(result.picture() for result in results)
    assert not passes
    assert [result.stop.blended for result in results] == [False, True, False]
    assert first_step / (first_step + second_step) == pytest.approx(0.3, abs=0.05)


def test_exact_frame_does_not_depend_on_earlier_picks(velocity_slider):
    expected = pick(velocity_slider, 0.37, exact=True).picture()
    pick(velocity_slider, 0.85, exact=True)
    assert torch.equal(pick(velocity_slider, 0.37, exact=True).picture(), expected)


@pytest.mark.parametrize("value", [0.02, 0.1, 0.6])
def test_compositing_through_the_change_mask_gives_the_result(velocity_slider, source_image, value):
    result = pick(velocity_slider, value)
    composite = source_image.lerp(result.picture(), result.compute_change_mask())
    torch.testing.assert_close(composite, result.picture(), atol=1 / 255, rtol=0)


def test_values_past_the_ends_continue_a_rendered_edit(editor, source_image, fast_settings, velocity_slider):
    picked = [pick(velocity_slider, value, exact=True).picture().mean() for value in (-0.5, 0, 1, 1.5)]
    edited = [
        edit(editor, source_image, "Make it night", value, fast_settings).picture().mean()
        for value in (-0.5, 0, 1, 1.5)
    ]
    assert torch.tensor([picked, edited]).diff().lt(-0.02).all()


def test_exact_pick_lies_between_its_stops(velocity_slider):
    frames = [pick(velocity_slider, value, exact=True).picture() for value in (0.5, 0.55, 0.6)]
    first_step, second_step = compute_cielab_steps(frames)
    assert first_step / (first_step + second_step) == pytest.approx(0.5, abs=0.1)


def test_change_mask_grows_from_empty_to_full(velocity_slider):
    assert pick(velocity_slider, 0).compute_change_mask().max() == 0
    assert pick(velocity_slider, 1).compute_change_mask().mean() > 0.9
