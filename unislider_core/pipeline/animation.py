"""Animations along a slider."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..config.choices import EasingName
from ..config.fields import check_value, validate_value
from ..config.limits import MAX_ANIMATION_FRAMES
from ..errors import UniSliderError
from ..images.allocation import allocate_images
from ..images.geometry import MEGAPIXEL, Size, limit_frame_size_for_batch, limit_size_to_area
from .exact import ExactRenderer
from .renderer import FrameCallback
from .slider import Slider, Stop

EASINGS: dict[str, Callable[[float], float]] = {
    "ease in and out": lambda t: t * t * (3 - 2 * t),
    "ease in": lambda t: t * t,
    "ease out": lambda t: t * (2 - t),
    "linear": lambda t: t,
}
MAX_STEP_ERROR = 0.15  # a frame that misses its value by more than this share of a step is rendered again
FRAMES_PER_RETRY = 6


def eased(count: int, easing: EasingName = "ease in and out") -> list[float]:
    """Return values from 0 to 1 for `animate`.

    Args:
        count: How many values, at most 1,000.
        easing: How the value moves over time: `ease in and out`, `ease in`, `ease out` or `linear`.

    Returns:
        `count` increasing values.

    Raises:
        UniSliderError: `count` is out of range, or `easing` is unknown.
    """
    count = validate_value("count", count, int, 1, MAX_ANIMATION_FRAMES)
    ease = EASINGS[validate_value("easing", easing, EasingName)]
    return [ease(time) for time in np.linspace(0, 1, count).tolist()]


def make_ping_pong(values: Sequence[float]) -> list[float]:
    """Append the reversed values, for a loop. Neither end is repeated, so the loop has no pause.

    Args:
        values: The forward half.

    Returns:
        Values for `animate`, which renders the reversed half at no cost.
    """
    return [*values, *values[-2:0:-1]]


@torch.no_grad()
def animate(
    slider: Slider,
    values: Sequence[float],
    size: Size | None = None,
    callback: FrameCallback | None = None,
    exact: bool = True,
) -> Tensor:
    """Return the frame at each of `values`.

    Args:
        slider: From `make_slider`, `make_morph_slider` or `load_slider`.
        values: From -0.5 to 1.5, in any order: at most 1,000 distinct ones, and 2,000 in all.
        size: The frames' (height, width); by default the source's. They shrink if the batch would exceed 1 GB.
        callback: Called with each render, [3, h, w]; for a morph, with each frame.
        exact: Have the slider's model, if it has one, render each distinct value between 0 and 1, and up to a sixth
            of them again. Otherwise, and on the `morph` axis, the frames are morphs and take no render.

    Returns:
        float32 [N, 3 or 4, H, W] in 0..1.

    Raises:
        UniSliderError: `values` is empty, too long or out of range.
    """
    _check_values(values)
    canvas = slider.path.canvas
    size = limit_frame_size_for_batch(size or canvas.size, len(values), canvas.channel_count)
    canvas = canvas.resize_to(size)
    batch = allocate_images(len(values), canvas.channel_count, *size)
    for stop in generate_stops(slider, sorted(set(values)), exact, callback):
        image = stop.compose(canvas.with_edit_region(stop.path.canvas.edit_region))
        batch[[index for index, value in enumerate(values) if value == stop.value]] = image
        if callback and stop.path is slider.path:
            callback(image[:3])
    return batch


def render_video_frames(
    slider: Slider,
    values: Sequence[float],
    ping_pong: bool = False,
    megapixels: float | None = None,
    callback: FrameCallback | None = None,
    exact: bool = True,
) -> Tensor:
    """Return `animate`'s frames with even sides, which H.264 requires, and with at most `megapixels` each."""
    timeline = make_ping_pong(values) if ping_pong else values
    _check_values(timeline)
    canvas = slider.request.canvas
    size = limit_size_to_area(canvas.size, megapixels * MEGAPIXEL) if megapixels else canvas.size
    height, width = limit_frame_size_for_batch(size, len(timeline), canvas.channel_count)
    return animate(slider, timeline, (max(2, height - height % 2), max(2, width - width % 2)), callback, exact)


def _check_values(values: Sequence[float]) -> None:
    if not 0 < len(set(values)) <= MAX_ANIMATION_FRAMES or len(values) > 2 * MAX_ANIMATION_FRAMES:
        raise UniSliderError(
            f"values must hold 1 to {MAX_ANIMATION_FRAMES} distinct values and at most {2 * MAX_ANIMATION_FRAMES} "
            f"frames, got {len(set(values))} in {len(values)} frames."
        )
    for value in values:
        check_value(value)


def generate_stops(
    slider: Slider, values: Sequence[float], exact: bool, callback: FrameCallback | None = None
) -> Iterator[Stop]:
    """Yield the frame at each of the increasing `values`. Only one exact frame is held at a time."""
    rendered_values = [value for value in values if 0 < value < 1 and exact and slider.editor]
    if not rendered_values:
        yield from (replace(slider.get_stop(value), value=value) for value in values)
        return
    renderer = ExactRenderer(slider, callback)
    targets = renderer.plan_animation(rendered_values)
    tolerances = MAX_STEP_ERROR * np.gradient([0, *targets, 1])[1:-1]
    aims = dict(zip(rendered_values, zip(targets, tolerances, strict=True), strict=True))
    retry_budget = len(values) // FRAMES_PER_RETRY
    for value in values:
        if value in aims:
            target, tolerance = aims[value]
            render_count = renderer.session.render_count
            stop = renderer.render_stop(target, 2 if retry_budget > 0 else 1, tolerance)
            retry_budget -= max(0, renderer.session.render_count - render_count - 1)
        else:
            stop = slider.get_stop(value)
        yield replace(stop, value=value)
