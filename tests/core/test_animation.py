"""`animate` and its values."""

from dataclasses import replace

import pytest
import torch

from tests.support.measurements import compute_cielab_steps
from unislider_core import (
    UniSliderError,
    animate,
    eased,
    make_ping_pong,
    make_slider,
)
from unislider_core.pipeline.animation import render_video_frames


def test_eased_animation_has_no_outlier_step(velocity_slider):
    steps = compute_cielab_steps(animate(velocity_slider, eased(24)))
    assert (steps[1:-1] / (steps[:-2] + steps[2:]) * 2).max() <= 1.6
    assert steps[0] <= steps.sort().values[2]


@pytest.mark.parametrize("spacing", ["steps", "progress"])
def test_animation_with_an_adapter_starts_smoothly(editor, source_image, fast_settings, spacing):
    slider = make_slider(editor, source_image, "Make it night", replace(fast_settings, spacing=spacing, budget=4))
    frames = animate(slider, eased(10))
    steps = -frames.mean((1, 2, 3)).diff()
    assert torch.equal(frames[0], source_image)
    assert steps.min() > -1e-3
    assert steps[0] < 0.3 * steps.max()


def test_ping_pong_repeats_frames_in_reverse(velocity_slider):
    frames = animate(velocity_slider, make_ping_pong([0, 0.45, 1]))
    assert len(frames) == 4
    assert torch.equal(frames[1], frames[3])


def test_video_frames_have_even_sides(velocity_slider):
    assert render_video_frames(velocity_slider, [0, 1]).shape == (2, 3, 300, 450)


def test_ping_pong_may_double_the_frame_limit(velocity_slider):
    assert len(render_video_frames(velocity_slider, [0, 1] * 300, ping_pong=True, megapixels=0.0001)) == 1198


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((3, "bounce"), "easing must be one of ease in and out.*'bounce'"), ((0,), "count must be")],
)
def test_eased_rejects_invalid_arguments(arguments, message):
    with pytest.raises(UniSliderError, match=message):
        eased(*arguments)
