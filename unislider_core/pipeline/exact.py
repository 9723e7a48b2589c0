"""Exact frames: the attached model renders a slider's frame at any value from 0 to 1."""

from functools import partial

import numpy as np

from ..errors import UniSliderError
from ..placement.curve import refine_position
from ..placement.path_length import VALUE_TOLERANCE, compute_path_values
from .editor import Editor
from .renderer import FrameCallback
from .session import RenderSession
from .slider import Slider, Stop

DISTANCES_WITHOUT_WEIGHTS = ("cielab", "rmse", "histogram")
FIRST_SEGMENT_POSITIONS = (-0.9, -0.7, -0.4, 0.0)  # measured for an animation, which has many frames near the source


class ExactRenderer:
    """Renders frames of a slider that has an editor. Each is measured, which corrects the aim at the next."""

    def __init__(self, slider: Slider, callback: FrameCallback | None = None) -> None:
        assert slider.editor
        check_distance_is_permitted(slider.request.settings.distance, slider.permitted_distance, slider.editor)
        path = slider.path
        frames = dict(zip(path.positions, map(path.canvas.convert_to_srgb, path.keyframes), strict=True))
        self.session = RenderSession(slider.editor, slider.request, callback, frames, slider.shared_latents)
        self.value_by_position = dict(slider.value_by_position)
        self._slider = slider
        self._stop_values = {stop.position: stop.value for stop in slider.stops}
        self._measure_value = partial(self.session.measure_value, self._stop_values)

    def render_stop(self, value: float, max_attempts: int, tolerance: float = VALUE_TOLERANCE / 2) -> Stop:
        """Return the best of at most `max_attempts` renders that aim at `value`."""
        attempts = refine_position(self.value_by_position, self._measure_value, value, tolerance, max_attempts)
        position = attempts[0]
        stop = Stop(value, position, self.session.metric.compute_progress(position), self.session.make_path([position]))
        for attempt in set(attempts) - {*self._stop_values, 0.0}:
            self.session.discard(attempt)
        return stop

    def plan_animation(self, values: list[float]) -> list[float]:
        """Return what to aim at for each of `values`. The stops are only nearly even, but an animation is even."""
        self.value_by_position |= {position: self._measure_value(position) for position in FIRST_SEGMENT_POSITIONS}
        if self._slider.request.settings.spacing != "steps":
            return values
        path_values = compute_path_values(self.session.metric.compute_step_length, list(self._stop_values))
        return np.interp(values, list(path_values.values()), list(self._stop_values.values())).tolist()


def check_distance_is_permitted(name: str, permitted_name: str | None, editor: Editor) -> None:
    """Loading a distance can import code or download weights, so a stored record alone must not select one."""
    if permitted_name not in (None, name):
        raise UniSliderError(f"The slider was made with distance {name}, got {permitted_name}.")
    is_default = ":" not in name and name.removesuffix("+cielab") == editor.default_distance.removesuffix("+cielab")
    if not (permitted_name or is_default or name in DISTANCES_WITHOUT_WEIGHTS):
        action = "imports and runs that code" if ":" in name else "may download its weights"
        raise UniSliderError(
            f"The directory was made with distance {name}. A render {action}: to permit that, set distance to {name}."
        )
