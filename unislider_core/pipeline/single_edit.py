"""Single images: a source edited to one value, or one more frame of a slider."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..canvas.change_mask import compute_change_mask
from ..canvas.validation import ImageInput, MaskInput
from ..config.fields import check_value
from ..config.settings import Settings
from ..images.source_image import SourceImage
from ..morph.path import KeyframePath
from ..placement.aimed import place_aimed
from ..placement.curve import ProgressCurve
from ..placement.path_length import VALUE_TOLERANCE, solve_path_value
from .editor import Editor
from .exact import ExactRenderer
from .model_slider import render_morph_path, start_session
from .morph_edit import MorphEdit
from .progress import ProgressCallback, count_renders
from .renderer import FrameCallback
from .request import EditRequest
from .session import RenderSession
from .slider import Slider, Stop, extrapolate_stop
from .warnings import collect_warnings

DEFAULT_RENDER_BUDGET = 8  # the most for one value, the edit's own included
PICK_RENDER_COUNT = 2  # the most for a value between stops, unless the slider measured too little to aim well


@dataclass(frozen=True, eq=False)
class EditResult:
    """One frame, from `edit` or `pick`.

    Attributes:
        request: The inputs and the resolved settings.
        stop: The frame and its measurements. A raw strength is not measured, so its value and progress are NaN.
        render_count: How many frames were rendered for it.
        notes: Warnings for the user.
        morph_edit: From `edit` on the `morph` axis, what gives any other value with no render.
    """

    request: EditRequest
    stop: Stop
    render_count: int
    notes: tuple[str, ...] = ()
    morph_edit: MorphEdit | None = field(default=None, repr=False)

    def picture(self) -> Tensor:
        """Return the frame at the source's size, as a float32 sRGB tensor [3 or 4, H, W] in 0..1."""
        return self.stop.compose()

    def image(self) -> SourceImage:
        """Return the frame with the source's size, bit depth, colour space and metadata, for `write_image`."""
        return self.stop.compose_image()

    def compute_change_mask(self, picture: Tensor | None = None) -> Tensor:
        """Return a soft mask [H, W] of the pixels that differ from the source. `picture` is `self.picture()`."""
        return compute_change_mask(self.stop.path.canvas, self.picture() if picture is None else picture)


@torch.no_grad()
def edit(
    editor: Editor,
    source_image: ImageInput,
    instruction: str,
    amount: float,
    settings: Settings | None = None,
    *,
    raw: bool = False,
    mask: MaskInput | None = None,
    references: Sequence[ImageInput] = (),
    callback: FrameCallback | None = None,
    progress_callback: ProgressCallback | None = None,
) -> EditResult:
    """Edit `source_image` part of the way, so that different images look equally edited.

    Args:
        editor: From `load_editor`.
        source_image: An sRGB tensor [C, H, W] in 0..1, an array [H, W, C], a PIL image, or `read_image`'s result.
        instruction: What to change, without how much.
        amount: The value: 0 is the source, and 1 the full edit. From -0.5 to 1.5 it continues past them.
        settings: By default, `Settings()`. `frames` and `placement` are unused.
        raw: Take `amount` as the strength: one render, nothing is measured, and `auto_mask` is unused. Under the
            `auto` axis with no adapter, it is the `velocity` axis's strength.
        mask: [H, W] in 0..1. Pixels where it is 0 do not change.
        references: More images for the instruction to refer to.
        callback: Called with each render, [3, h, w].
        progress_callback: Called with the number of finished renders, and the most that it may take.

    Returns:
        The result, whose `picture()` is the image.

    Raises:
        UniSliderError: An input is invalid, the distance cannot be loaded, or the edit changes nothing.
    """
    check_value(amount, "amount")
    settings = settings or Settings()
    if raw:
        editor = replace(editor, axis=editor.axis.raw_axis)
    request = EditRequest.create(editor, source_image, instruction, settings, mask, references)
    is_single_render = raw or editor.axis.is_morph or not 0 < amount < 1
    callback = count_renders(
        callback, progress_callback, 1 if is_single_render else settings.budget or DEFAULT_RENDER_BUDGET
    )
    if raw:
        return _render_strength(editor, request, amount, callback)
    if amount == 0:
        keyframes = (request.canvas.native_atlas,) * 2
        return EditResult(request, Stop(0, 0, 0, KeyframePath(request.canvas, (0, 1), keyframes, False)), 0)
    if editor.axis.is_morph:
        return replace(pick_morph_edit(MorphEdit.render(editor, request, callback), request, amount), render_count=1)
    return _solve_rendered_value(editor, request, amount, callback)


def pick_morph_edit(morph_edit: MorphEdit, request: EditRequest, value: float) -> EditResult:
    """Return what `edit` returns for `request` at `value`, with no render."""
    return EditResult(request, morph_edit.get_stop(request.canvas, value), 0, morph_edit.warnings, morph_edit)


@torch.no_grad()
def pick(slider: Slider, value: float, *, exact: bool = False, callback: FrameCallback | None = None) -> EditResult:
    """Take one frame of a slider. Between its stops and past its ends, that is a morph and needs no model.

    Args:
        slider: From `make_slider`, `make_morph_slider` or `load_slider`.
        value: 0 is the source, and 1 the full edit. From -0.5 to 1.5 it continues past them.
        exact: Have the slider's model render a value between stops. On the `morph` axis it has no effect.
        callback: Called with each render, [3, h, w].

    Returns:
        The result, whose `picture()` is the image.

    Raises:
        UniSliderError: `value` is out of range.
    """
    check_value(value)
    stop = slider.get_stop(value)
    if not exact or stop in slider.stops or not 0 < value < 1 or not slider.shared_latents:
        return EditResult(slider.request, stop, 0)
    if not slider.editor:
        warning = f"The frame is a morph: an exact one needs the model, {slider.identity.model}."
        return EditResult(slider.request, stop, 0, (warning,))
    renderer = ExactRenderer(slider, callback)
    stop = renderer.render_stop(value, max(PICK_RENDER_COUNT, DEFAULT_RENDER_BUDGET - slider.render_count))
    values = renderer.value_by_position
    nearest = min(slider.stops, key=lambda stop: abs(stop.value - value))
    stop = min(stop, replace(nearest, value=value), key=lambda stop: abs(values[stop.position] - value))
    warnings = collect_warnings(slider.editor, stop.path, {value: values[stop.position]})
    return EditResult(slider.request, stop, renderer.session.render_count, warnings)


def _render_strength(
    editor: Editor, request: EditRequest, strength: float, callback: FrameCallback | None
) -> EditResult:
    if editor.axis.is_morph:
        request = replace(request, settings=replace(request.settings, auto_mask=False))
        path = render_morph_path(editor, request, callback)
    else:
        check_value(strength, "A raw strength", 0, 1)
        path = RenderSession(editor, request, callback).make_path([strength])
    return EditResult(request, Stop(torch.nan, strength, torch.nan, path), 1, collect_warnings(editor, path))


def _solve_rendered_value(
    editor: Editor, request: EditRequest, value: float, callback: FrameCallback | None
) -> EditResult:
    session = start_session(editor, request, callback)
    if not 0 < value < 1:
        stop = extrapolate_stop(session.make_path([1.0]), value)
        return EditResult(request, stop, session.render_count, collect_warnings(editor, stop.path))
    metric = session.metric
    curve = ProgressCurve(metric.compute_progress)
    budget = request.settings.budget or DEFAULT_RENDER_BUDGET
    if request.settings.spacing == "steps":
        position, measured_value = solve_path_value(curve, metric.compute_step_length, value, budget)
    else:
        (position,) = place_aimed(curve, [value], budget, editor.axis.metadata.mean_curve, VALUE_TOLERANCE)
        measured_value = metric.compute_progress(position)
    stop = Stop(value, position, metric.compute_progress(position), session.make_path([position]))
    warnings = collect_warnings(editor, stop.path, {value: measured_value}, curve.points.get(0.0, 0))
    return EditResult(request, stop, session.render_count, warnings)
