"""Animations along a slider."""

import os
from collections import Counter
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
from ..images.source_image import ImageMetadata, SourceImage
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
MAX_SPOOL_BYTES = 2_000_000_000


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
    distinct_values = sorted(set(values))
    for number, stop in enumerate(generate_stops(slider, distinct_values, exact, callback), 1):
        image = stop.compose(canvas.with_edit_region(stop.path.canvas.edit_region))
        batch[[index for index, value in enumerate(values) if value == stop.value]] = image
        if callback and stop.path is slider.path:
            callback(image[:3])
        if progress_callback:
            progress_callback(number, len(distinct_values))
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

    When a value returns, as in a ping-pong, its frame is read from a temporary file. Past `MAX_SPOOL_BYTES`, a morph
    is composed again instead.
    """
    _check_values(values)
    canvas = slider.path.canvas.resize_to(size)
    remaining_counts = Counter(values)
    is_spooled = (exact and slider.editor) or len(remaining_counts) * canvas.source.samples.nbytes <= MAX_SPOOL_BYTES
    stops = generate_stops(slider, sorted(remaining_counts) if is_spooled else values, exact)
    report_progress = progress_callback or (lambda *_: None)
    with TemporaryFile(dir=temporary_directory) as spool:
        entries: dict[float, tuple[int, ImageMetadata]] = {}  # the offset in `spool`, by value
        for index, value in enumerate(values):
            remaining_counts[value] -= 1
            if value in entries:
                samples = allocate_images(canvas.channel_count, *size, dtype=canvas.source.samples.dtype)
                spool.seek(entries[value][0])
                spool.readinto(samples.permute(1, 2, 0).numpy().data)
                image = replace(canvas.source, samples=samples, metadata=entries[value][1])
            else:
                for stop in stops:
                    image = stop.compose_image(canvas.with_edit_region(stop.path.canvas.edit_region))
                    if is_spooled and remaining_counts[stop.value]:
                        entries[stop.value] = (spool.seek(0, os.SEEK_END), image.metadata)
                        spool.write(image.samples.permute(1, 2, 0).contiguous().numpy().data)
                    if stop.value == value:
                        break
                    report_progress(index, len(values))  # lets the caller cancel
            yield image
            report_progress(index + 1, len(values))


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
    """Yield the frame at each of `values`, which must increase if they are exact. One frame is held at a time."""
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
