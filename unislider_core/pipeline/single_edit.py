"""Single images: a source edited to one value, or one more frame of a slider."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..config.settings import Settings
from ..errors import UniSliderError
from ..images.source_image import SourceImage
from ..placement.aimed import place_aimed
from ..placement.curve import SOURCE_POSITION, ProgressCurve, refine_position
from ..placement.path_length import VALUE_TOLERANCE, solve_path_value
from .editor import Editor
from .renderer import FrameCallback, Renderer
from .request import EditRequest
from .slider import Slider, Stop, measure_value
from .trajectory import EditTrajectory
from .warnings import collect_warnings

DEFAULT_RENDER_BUDGET = 8  # the most for one value, the edit's own included
STOP_VALUE_TOLERANCE = 1e-6  # a value this close to a stop's takes that stop, and needs no render
PICK_RENDER_COUNT = 2  # the most for a value between stops, unless the slider measured too little to aim well


@dataclass(frozen=True, eq=False)
class EditResult:
    """One frame, from `edit` or `pick`.

    Attributes:
        request: The editor, inputs and resolved settings.
        stop: The frame and its measurements. A raw strength is not measured, so its value and progress are NaN.
        render_count: How many frames were rendered for it.
        notes: Warnings for the user.
    """

    request: EditRequest
    stop: Stop
    render_count: int
    notes: tuple[str, ...] = ()

    def picture(self) -> Tensor:
        """Return the frame at the source's size, as a float32 sRGB tensor [3 or 4, H, W] in 0..1."""
        return self.stop.compose(self.request.canvas)

    def image(self) -> SourceImage:
        """Return the frame with the source's size, bit depth, colour space and metadata, for `write_image`."""
        return self.stop.compose_image(self.request.canvas)

    def compute_change_mask(self) -> Tensor:
        """Return a soft mask [H, W] of the pixels that visibly differ from the source."""
        return self.request.canvas.compute_change_mask(self.stop.frame)


@torch.no_grad()
def edit(
    editor: Editor,
    source_image: Tensor | SourceImage,
    instruction: str,
    amount: float,
    settings: Settings | None = None,
    *,
    raw: bool = False,
    mask: Tensor | None = None,
    references: Sequence[Tensor] = (),
    callback: FrameCallback | None = None,
) -> EditResult:
    """Edit `source_image` part of the way, so that different images look equally edited.

    Args:
        editor: From `load_editor`.
        source_image: An sRGB tensor [C, H, W] in 0..1, or the result of `read_image`.
        instruction: What to change, without how much.
        amount: The value, from 0 for the source to 1 for the full edit.
        settings: By default, `Settings()`. `frames` and `placement` are unused.
        raw: Take `amount` as the strength: one render, nothing is measured, and `auto_mask` is unused.
        mask: [H, W] in 0..1. Pixels where it is 0 do not change.
        references: More images for the instruction to refer to.
        callback: Called with each render, [3, h, w].

    Returns:
        The result, whose `picture()` is the image.

    Raises:
        UniSliderError: An input is invalid, the distance cannot be loaded, or the edit changes nothing.
    """
    check_value(amount, "amount")
    request = EditRequest.create(editor, source_image, instruction, settings or Settings(), mask, references)
    if amount == 0 and not raw:
        return EditResult(request, Stop(0, SOURCE_POSITION, 0, request.canvas.model_input), 0)
    if raw:
        stop = Stop(torch.nan, amount, torch.nan, Renderer(request, callback)(amount).cpu())
        return EditResult(request, stop, 1, (*collect_warnings(editor, {}), *request.canvas.collect_notes()))
    trajectory = EditTrajectory(request, callback)
    curve = ProgressCurve(trajectory.compute_progress)
    budget = request.settings.budget or DEFAULT_RENDER_BUDGET
    if request.settings.spacing == "steps":
        position, measured_value = solve_path_value(curve, trajectory.compute_step_length, amount, budget)
    else:
        (position,) = place_aimed(curve, [amount], budget, editor.adapter_metadata.mean_curve, VALUE_TOLERANCE)
        measured_value = trajectory.compute_progress(position)
    warnings = collect_warnings(editor, {amount: measured_value}, curve.points.get(0.0))
    return _make_result(trajectory, amount, position, warnings)


@torch.no_grad()
def pick(slider: Slider, value: float, *, exact: bool = False, callback: FrameCallback | None = None) -> EditResult:
    """Take one frame of a slider.

    Args:
        slider: From `make_slider` or `load_slider`.
        value: From 0 for the source to 1 for the full edit.
        exact: Render the frame at `value`, instead of taking the nearest stop.
        callback: Called with each render, [3, h, w].

    Returns:
        The result, whose `picture()` is the image.

    Raises:
        UniSliderError: `value` is out of range, or a render is needed and the slider has no editor.
    """
    check_value(value)
    nearest = slider.find_nearest_stop(value)
    if not exact or abs(nearest.value - value) < STOP_VALUE_TOLERANCE:
        return EditResult(slider.request, nearest, 0)
    slider = slider.prepare_for_rendering()
    nearest = slider.find_nearest_stop(value)
    trajectory = slider.restore_trajectory(callback)
    stop_values = {stop.position: stop.value for stop in slider.stops}
    value_by_position = dict(slider.value_by_position)
    measure = partial(measure_value, trajectory, slider.request.settings, stop_values)
    max_attempts = max(PICK_RENDER_COUNT, DEFAULT_RENDER_BUDGET - slider.render_count)
    attempts = refine_position(value_by_position, measure, value, VALUE_TOLERANCE / 2, max_attempts)
    position = min(attempts[0], nearest.position, key=lambda position: abs(value_by_position[position] - value))
    warnings = collect_warnings(slider.request.editor, {value: value_by_position[position]})
    return _make_result(trajectory, value, position, warnings)


def _make_result(trajectory: EditTrajectory, value: float, position: float, warnings: Iterable[str]) -> EditResult:
    stop = Stop.from_trajectory(trajectory, value, position)
    notes = (*warnings, *trajectory.request.canvas.collect_notes())
    return EditResult(trajectory.request, stop, trajectory.renderer.render_count, notes)


def check_value(value: float, name: str = "value") -> None:
    if not 0 <= value <= 1:
        raise UniSliderError(f"{name} must be in [0, 1], got {value}: 60% is 0.6.")
