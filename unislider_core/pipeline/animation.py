"""Animations along a slider."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..config.choices import EasingName
from ..config.fields import validate_value
from ..config.limits import MAX_ANIMATION_FRAMES
from ..errors import UniSliderError
from ..images.allocation import allocate_images
from ..images.geometry import MEGAPIXEL, Size, limit_frame_size_for_batch, limit_size_to_area
from ..placement.curve import SOURCE_POSITION, refine_position
from ..placement.path_length import compute_path_values
from .renderer import FrameCallback
from .single_edit import check_value
from .slider import Slider, measure_value

EASINGS: dict[str, Callable[[float], float]] = {
    "ease in and out": lambda t: t * t * (3 - 2 * t),
    "ease in": lambda t: t * t,
    "ease out": lambda t: t * (2 - t),
    "linear": lambda t: t,
}
CROSSFADE_POSITIONS = (-0.9, -0.7, -0.4, 0.0)  # measured for an animation, which spends many frames near the source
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
    slider: Slider, values: Sequence[float], size: Size | None = None, callback: FrameCallback | None = None
) -> Tensor:
    """Render a frame at each of `values`: one render for each distinct value, and a sixth more at most.

    Args:
        slider: From `make_slider` or `load_slider`.
        values: From 0 to 1, in any order: at most 1,000 distinct ones, and 2,000 in all.
        size: The frames' (height, width); by default the source's. They shrink if the batch would exceed 1 GB.
        callback: Called with each render, [3, h, w].

    Returns:
        float32 [N, 3 or 4, H, W] in 0..1.

    Raises:
        UniSliderError: `values` is empty, too long or out of range, or the slider has no editor.
    """
    _check_values(values)
    slider = slider.prepare_for_rendering()
    channel_count = slider.request.canvas.channel_count
    size = limit_frame_size_for_batch(size or slider.request.canvas.size, len(values), channel_count)
    canvas = slider.request.canvas.prepare_batch(size)
    batch = allocate_images(len(values), channel_count, *size)
    for value, frame, edit_region in _render_values(slider, sorted(set(values)), callback):
        canvas = canvas.with_edit_region(edit_region)
        image = canvas.compose(frame) if value else canvas.source.to_srgb()
        batch[[index for index, other in enumerate(values) if other == value]] = image
    return batch


def render_video_frames(
    slider: Slider,
    values: Sequence[float],
    ping_pong: bool = False,
    megapixels: float | None = None,
    callback: FrameCallback | None = None,
) -> Tensor:
    """Return `animate`'s frames with even sides, which H.264 requires, and with at most `megapixels` each."""
    timeline = make_ping_pong(values) if ping_pong else values
    _check_values(timeline)
    canvas = slider.request.canvas
    size = limit_size_to_area(canvas.size, megapixels * MEGAPIXEL) if megapixels else canvas.size
    height, width = limit_frame_size_for_batch(size, len(timeline), canvas.channel_count)
    return animate(slider, timeline, (max(2, height - height % 2), max(2, width - width % 2)), callback)


def _check_values(values: Sequence[float]) -> None:
    if not 0 < len(set(values)) <= MAX_ANIMATION_FRAMES or len(values) > 2 * MAX_ANIMATION_FRAMES:
        raise UniSliderError(
            f"values must hold 1 to {MAX_ANIMATION_FRAMES} distinct values and at most {2 * MAX_ANIMATION_FRAMES} "
            f"frames, got {len(set(values))} in {len(values)} frames."
        )
    for value in values:
        check_value(value)


def _render_values(
    slider: Slider, values: Sequence[float], callback: FrameCallback | None
) -> Iterator[tuple[float, Tensor, Tensor | None]]:
    """Yield each of the increasing `values`, its frame, and an edit region that covers the frame.

    Each frame is measured, which corrects the aim at the next.
    """
    trajectory = slider.restore_trajectory(callback)
    settings = slider.request.settings
    stop_values = {stop.position: stop.value for stop in slider.stops}
    value_by_position = dict(slider.value_by_position)
    measure = partial(measure_value, trajectory, settings, stop_values)
    value_by_position |= {position: measure(position) for position in CROSSFADE_POSITIONS}
    retained_positions = {*stop_values, 0.0}
    targets = list(values)
    if settings.spacing == "steps":  # the stops are only nearly even, and an animation need not inherit that
        path_values = compute_path_values(trajectory.compute_step_length, list(stop_values))
        targets = np.interp(values, list(path_values.values()), list(stop_values.values())).tolist()
    tolerances = MAX_STEP_ERROR * np.gradient([0, *targets, 1])[1:-1]
    retry_budget = len(values) // FRAMES_PER_RETRY
    for value, target, tolerance in zip(values, targets, tolerances, strict=True):
        if value in (0, 1):
            attempts = [1.0 if value else SOURCE_POSITION]
        else:
            attempts = refine_position(value_by_position, measure, target, tolerance, 2 if retry_budget else 1)
        retry_budget -= len(attempts) - 1
        yield value, trajectory.get_frame(attempts[0]), trajectory.request.canvas.edit_region
        for position in set(attempts) - retained_positions:
            trajectory.discard(position)
