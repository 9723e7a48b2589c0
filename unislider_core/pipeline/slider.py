"""The slider: keyframes, the morphs between them, and the measured stops. It holds no model that it depends on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from ..canvas.canvas import Canvas
from ..images.geometry import Size
from ..images.source_image import SourceImage
from ..morph.path import KeyframePath
from .editor import Editor
from .identity import EditorIdentity
from .metric import PathMetric
from .request import EditRequest

STOP_VALUE_TOLERANCE = 1e-6  # a value this close to a stop's is that stop


@dataclass(frozen=True, eq=False)
class Stop:
    """One frame of a slider.

    Attributes:
        value: The handle's position: 0 is the source, and 1 the full edit.
        position: Its position on `path`. From 0 to 1 that is the strength.
        progress: The distance from the source, as a share of the edit's.
        path: The keyframes that it is made from.
        step: In a slider, the visible change from the previous stop, as a share of the sum of all steps.
    """

    value: float
    position: float
    progress: float
    path: KeyframePath = field(repr=False)
    step: float = 0.0

    @property
    def strength(self) -> float:
        return self.position if self.path.is_morph else min(1.0, max(0.0, self.position))

    @property
    def blended(self) -> bool:
        """Whether the frame is a morph, and not the source or an editor's own image."""
        return self.position not in self.path.positions or self.path.positions[0] < self.position < 0

    @property
    def frame(self) -> Tensor:
        """[1, 3, h, w] in sRGB at the working size, on the CPU. Several mask regions are packed side by side."""
        canvas = self.path.canvas
        return canvas.convert_to_srgb(canvas.atlas_layout.pack(self.path.blend_tiles(self.position)).cpu())

    def compose(self, canvas: Canvas | None = None) -> Tensor:
        """Return the frame as a float32 sRGB tensor [3 or 4, H, W], at the size of `canvas` or else the source's."""
        return self.path.compose(self.position, canvas)

    def compose_image(self, canvas: Canvas | None = None) -> SourceImage:
        """Return the frame in the source's bit depth and colour space."""
        return self.path.compose_image(self.position, canvas)


@dataclass(frozen=True, eq=False)
class Slider:
    """Measured frames from a source image to its edit. `make_slider` or `make_morph_slider` creates one.

    Attributes:
        request: The inputs and the resolved settings.
        identity: The model, adapter and axis that made it.
        stops: Evenly spaced frames, by increasing value.
        value_by_position: The value of every measured position. Under `progress` spacing, its progress.
        render_count: How many frames the model rendered.
        notes: Warnings for the user.
        shared_latents: Each crop's result of the axis's shared steps, on the CPU. Empty if no frame can be exact.
        editor: The model that renders exact frames, if one is attached.
        permitted_distance: The distance that an exact frame may load, other than the editor's default.
        inputs: The names of the files that a saved slider was made from.
    """

    request: EditRequest
    identity: EditorIdentity
    stops: tuple[Stop, ...]
    value_by_position: dict[float, float]
    render_count: int
    notes: tuple[str, ...]
    shared_latents: tuple[Tensor, ...] = field(default=(), repr=False)
    editor: Editor | None = field(default=None, repr=False)
    permitted_distance: str | None = None
    inputs: Mapping[str, Any] | None = None

    @property
    def path(self) -> KeyframePath:
        return self.stops[0].path

    def compose_frames(self, size: Size | None = None) -> Iterator[Tensor]:
        """Yield each stop's image, one at a time, at `size` or else the source's size."""
        canvas = self.path.canvas.resize_to(size or self.path.canvas.size)
        return (stop.compose(canvas) for stop in self.stops)

    def get_stop(self, value: float) -> Stop:
        """Return the stop at `value`, or else the morph there, whose progress is interpolated. No model runs."""
        for stop in self.stops:
            if abs(stop.value - value) < STOP_VALUE_TOLERANCE:
                return stop
        if not 0 <= value <= 1:
            return extrapolate_stop(self.path, value)
        stop_values = [stop.value for stop in self.stops]
        values = {stop.position: stop.value for stop in self.stops}
        if self.path.is_morph:  # a morph's measurements do not depend on the number of stops
            values = self.value_by_position
        progress = float(np.interp(value, stop_values, [stop.progress for stop in self.stops]))
        return Stop(value, interpolate_position(values, value), progress, self.path)


def extrapolate_stop(path: KeyframePath, value: float) -> Stop:
    """Return the frame at a `value` that is at or past an end of `path`."""
    return Stop(value, value + (path.positions[0] if value <= 0 else 0), value, path)


def interpolate_position(value_by_position: Mapping[float, float], value: float) -> float:
    return float(np.interp(value, np.maximum.accumulate(list(value_by_position.values())), list(value_by_position)))


def measure_stops(path: KeyframePath, positions: Sequence[float], metric: PathMetric) -> tuple[Stop, ...]:
    """Return evenly valued stops at `positions`."""
    values = np.linspace(0, 1, len(positions)).round(10).tolist()
    steps = [0.0, *metric.compute_visible_steps(positions)]
    return tuple(
        Stop(value, position, metric.compute_progress(position), path, step)
        for value, position, step in zip(values, positions, steps, strict=True)
    )
