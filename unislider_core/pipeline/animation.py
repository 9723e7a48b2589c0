"""Animations along a slider."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from ..config.choices import EasingName
from ..config.fields import check_value, validate_value
from ..config.limits import MAX_ANIMATION_FRAMES
from ..errors import UniSliderError
from ..images.allocation import allocate_images
from ..images.geometry import MEGAPIXEL, Size, limit_frame_size_for_batch, limit_size_to_area
from ..images.source_image import SourceImage
from .exact import ExactRenderer
from .progress import ProgressCallback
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
    *,
    progress_callback: ProgressCallback | None = None,
) -> Tensor:
    """Return the frame at each of `values`. `save_animation` writes a video with no limit on its size.

    Args:
        slider: From `make_slider`, `make_morph_slider` or `load_slider`.
        values: From -0.5 to 1.5, in any order: at most 1,000 distinct ones, and 2,000 in all.
        size: The frames' (height, width); by default the source's. They shrink if the batch would exceed 1 GB.
        callback: Called with each render, [3, h, w]; for a morph, with each frame.
        exact: Have the slider's model, if it has one, render each distinct value between 0 and 1, and up to a sixth
            of them again. Otherwise, and on the `morph` axis, the frames are morphs and take no render.
        progress_callback: Called with the number of finished distinct values, and their total.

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
    for stop in generate_stops(slider, sorted(set(values)), exact, callback, progress_callback):
        image = stop.compose(canvas.with_edit_region(stop.path.canvas.edit_region))
        batch[[index for index, value in enumerate(values) if value == stop.value]] = image
        if callback and stop.path is slider.path:
            callback(image[:3])
    return batch


@torch.no_grad()
def generate_images(
    slider: Slider,
    values: Sequence[float],
    size: Size,
    exact: bool,
    temporary_directory: Path,
    progress_callback: ProgressCallback | None = None,
) -> Iterator[SourceImage]:
    """Yield the frame at each of `values`, in the source's bit depth and colour space, and in constant memory.

    A morph is composed again when its value returns. An exact frame would take a render, so it is read from a file.
    """
    _check_values(values)
    canvas = slider.path.canvas.resize_to(size)
    stop_values = sorted(set(values)) if exact and slider.editor else list(values)
    stops = generate_stops(slider, stop_values, exact, None, progress_callback)
    images = (stop.compose_image(canvas.with_edit_region(stop.path.canvas.edit_region)) for stop in stops)
    if stop_values == list(values):
        yield from images
        return
    with TemporaryFile(dir=temporary_directory) as file:
        entries = {}
        for value, image in zip(stop_values, images, strict=True):
            entries[value] = (file.tell(), image.metadata)
            file.write(image.samples.permute(1, 2, 0).contiguous().numpy().data)
        for offset, metadata in map(entries.__getitem__, values):
            samples = allocate_images(canvas.channel_count, *size, dtype=image.samples.dtype)
            file.seek(offset)
            file.readinto(samples.permute(1, 2, 0).numpy().data)
            yield replace(image, samples=samples, metadata=metadata)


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
    slider: Slider,
    values: Sequence[float],
    exact: bool,
    callback: FrameCallback | None = None,
    progress_callback: ProgressCallback | None = None,
) -> Iterator[Stop]:
    """Yield the frame at each of `values`, which must increase if they are exact. One frame is held at a time."""
    rendered_values = [value for value in values if 0 < value < 1 and exact and slider.editor]
    stops = (
        _render_stops(slider, values, rendered_values, callback) if rendered_values else map(slider.get_stop, values)
    )
    for index, (value, stop) in enumerate(zip(values, stops, strict=True), 1):
        yield replace(stop, value=value)
        if progress_callback:
            progress_callback(index, len(values))


def _render_stops(
    slider: Slider, values: Sequence[float], rendered_values: list[float], callback: FrameCallback | None
) -> Iterator[Stop]:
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
        yield stop
