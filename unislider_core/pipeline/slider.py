"""The slider: a request's stops, placed and measured."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..canvas.canvas import Canvas
from ..config.settings import Settings
from ..images.geometry import Size
from ..images.source_image import SourceImage
from ..placement.curve import SOURCE_POSITION, Points, ProgressCurve
from ..placement.dispatch import get_render_budget, place_stops
from ..placement.path_length import interpolate_value
from .editor import Editor
from .renderer import FrameCallback
from .request import EditRequest
from .trajectory import EditTrajectory
from .warnings import collect_warnings, describe_unevenness

type CandidateCallback = Callable[["Stop", Canvas], object]  # called with a frame whose value is not known yet


@dataclass(frozen=True, eq=False)
class Stop:
    """One frame of a slider.

    Attributes:
        value: The handle's position, from 0 to 1.
        position: The strength, or from -1 to 0 a cross-fade between the source and the frame of strength 0.
        progress: The distance from the source, as a share of the edit's.
        frame: [1, 3, h, w] at the working size, on the CPU. Several mask regions are packed side by side.
        step: In a slider, the visible change from the previous stop, as a share of the sum of all steps.
    """

    value: float
    position: float
    progress: float
    frame: Tensor = field(repr=False)
    step: float = 0.0

    @classmethod
    def from_trajectory(cls, trajectory: EditTrajectory, value: float, position: float, step: float = 0.0) -> "Stop":
        return cls(value, position, trajectory.compute_progress(position), trajectory.get_frame(position).cpu(), step)

    @property
    def strength(self) -> float:
        return max(0.0, self.position)

    @property
    def blended(self) -> bool:
        return SOURCE_POSITION < self.position < 0

    def compose(self, canvas: Canvas) -> Tensor:
        """Return the frame at the size of `canvas`, as a float32 sRGB tensor [3 or 4, H, W]."""
        return canvas.source.to_srgb() if self.position == SOURCE_POSITION else canvas.compose(self.frame)

    def compose_image(self, canvas: Canvas) -> SourceImage:
        """Return the frame at the size of `canvas`, in the source's bit depth and colour space."""
        return canvas.source if self.position == SOURCE_POSITION else canvas.compose_image(self.frame)


@dataclass(frozen=True, eq=False)
class Slider:
    """Measured frames from a source image to its edit. `make_slider` creates one.

    Attributes:
        request: The editor, inputs and resolved settings.
        stops: The frames, by increasing value.
        value_by_position: The value of every measured position. Under `progress` spacing, its progress.
        shared_latents: Each crop's result of the axis's shared steps, on the CPU, which later frames reuse.
        render_count: How many frames were rendered.
        notes: Warnings for the user.
    """

    request: EditRequest
    stops: tuple[Stop, ...]
    value_by_position: dict[float, float]
    shared_latents: tuple[Tensor, ...] = field(repr=False)
    render_count: int
    notes: tuple[str, ...]

    def compose_frames(self, size: Size | None = None) -> Iterator[Tensor]:
        """Yield each stop's image, one at a time, at `size` or else the source's size."""
        canvas = self.request.canvas.prepare_batch(size or self.request.canvas.size)
        return (stop.compose(canvas) for stop in self.stops)

    def find_nearest_stop(self, value: float) -> Stop:
        """A tie goes to the higher stop, by the same float operations as in the scrubber."""
        return self.stops[math.floor(value * (len(self.stops) - 1) + 0.5)]

    def prepare_for_rendering(self) -> "Slider":
        """Return the slider that new frames are rendered from. A slider read from disk checks its model here."""
        return self

    def restore_trajectory(self, callback: FrameCallback | None = None) -> EditTrajectory:
        """Return a trajectory that renders more frames of this slider, and none that it holds."""
        return EditTrajectory(
            self.request, callback, {stop.position: stop.frame for stop in self.stops}, self.shared_latents
        )


@torch.no_grad()
def make_slider(
    editor: Editor,
    source_image: Tensor | SourceImage,
    instruction: str,
    settings: Settings | None = None,
    *,
    mask: Tensor | None = None,
    references: Sequence[Tensor] = (),
    callback: FrameCallback | None = None,
) -> Slider:
    """Render evenly spaced frames from `source_image` to its edit.

    Args:
        editor: From `load_editor`.
        source_image: An sRGB tensor [C, H, W] in 0..1, or the result of `read_image`.
        instruction: What to change, without how much. On the `lora` axis, trigger words or nothing.
        settings: By default, `Settings()`.
        mask: [H, W] in 0..1. Pixels where it is 0 do not change.
        references: More images for the instruction to refer to.
        callback: Called with each render, [3, h, w].

    Returns:
        The slider, for `pick`, `animate` and `save_slider`.

    Raises:
        UniSliderError: An input is invalid, the distance cannot be loaded, or the edit changes nothing.
    """
    request = EditRequest.create(editor, source_image, instruction, settings or Settings(), mask, references)
    return render_slider(request, callback)


@torch.no_grad()
def render_slider(
    request: EditRequest, callback: FrameCallback | None = None, candidate_callback: CandidateCallback | None = None
) -> Slider:
    """Do the work of `make_slider`. `candidate_callback` gets the source, then each render that placement measures."""
    editor = request.editor
    get_render_budget(request.settings)  # rejects too small a budget before any model loads
    trajectory = EditTrajectory(request, callback)

    def measure_candidate(position: float) -> float:
        is_crossfade = SOURCE_POSITION < position < 0
        if candidate_callback and not is_crossfade:
            stop = Stop.from_trajectory(trajectory, math.nan, position)  # the render may grow the canvas's edit region
            candidate_callback(stop, trajectory.request.canvas)
        return trajectory.compute_progress(position)

    measure_candidate(SOURCE_POSITION)
    curve = ProgressCurve(measure_candidate)
    positions = place_stops(curve, trajectory.compute_step_length, request.settings, editor.adapter_metadata.mean_curve)
    stop_values = dict(zip(positions, np.linspace(0, 1, len(positions)).round(10).tolist(), strict=True))
    steps = [0.0, *trajectory.compute_visible_steps(positions)]
    stops = tuple(
        Stop.from_trajectory(trajectory, stop_values[position], position, step)
        for position, step in zip(positions, steps, strict=True)
    )
    value_by_position = {
        position: measure_value(trajectory, request.settings, stop_values, position)
        for position in sorted({*curve.points, *positions})
    }
    is_aimed = request.settings.placement in ("aimed", "dense")
    measured_values = {stop.value: value_by_position[stop.position] for stop in stops if is_aimed}
    notes = (
        *collect_warnings(editor, measured_values, curve.points.get(0.0)),
        *trajectory.request.canvas.collect_notes(),
        *describe_unevenness(request.settings, steps[1:]),
    )
    shared_latents = tuple(latents.cpu() for latents in trajectory.renderer.shared_latents)
    return Slider(trajectory.request, stops, value_by_position, shared_latents, trajectory.renderer.render_count, notes)


def measure_value(trajectory: EditTrajectory, settings: Settings, stop_values: Points, position: float) -> float:
    """Return the value of the frame at `position`, on a slider whose stops have `stop_values` by position."""
    if settings.spacing == "progress":
        return trajectory.compute_progress(position)
    return interpolate_value(trajectory.compute_step_length, stop_values, position)
