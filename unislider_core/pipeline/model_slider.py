"""Sliders from an instruction: an editor renders the keyframes."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..canvas.validation import ImageInput, MaskInput
from ..config.settings import Settings
from ..correspondence.matching import load_patch_matcher
from ..distances.registry import load_distance
from ..morph.path import KeyframePath
from ..placement.curve import ProgressCurve
from ..placement.dispatch import get_render_budget, place_stops
from .editor import Editor
from .morph_slider import make_morph_path, place_morph_stops
from .progress import ProgressCallback, count_renders
from .renderer import FrameCallback
from .request import EditRequest
from .session import RenderSession
from .slider import Slider, measure_stops
from .warnings import collect_warnings, describe_unevenness


@torch.no_grad()
def make_slider(
    editor: Editor,
    source_image: ImageInput,
    instruction: str,
    settings: Settings | None = None,
    *,
    mask: MaskInput | None = None,
    references: Sequence[ImageInput] = (),
    callback: FrameCallback | None = None,
    progress_callback: ProgressCallback | None = None,
) -> Slider:
    """Make evenly spaced frames from `source_image` to its edit.

    Args:
        editor: From `load_editor`.
        source_image: An sRGB tensor [C, H, W] in 0..1, an array [H, W, C], a PIL image, or `read_image`'s result.
        instruction: What to change, without how much. On the `lora` axis, trigger words or nothing.
        settings: By default, `Settings()`.
        mask: [H, W] in 0..1. Pixels where it is 0 do not change.
        references: More images for the instruction to refer to.
        callback: Called with each render, [3, h, w].
        progress_callback: Called with the number of finished renders, and the most that it may take.

    Returns:
        The slider, for `pick`, `animate` and `save_slider`.

    Raises:
        UniSliderError: An input is invalid, the distance cannot be loaded, or the edit changes nothing.
    """
    request = EditRequest.create(editor, source_image, instruction, settings or Settings(), mask, references)
    settings = request.settings
    max_render_count = count_slider_renders(editor, settings)  # rejects too small a budget before any model runs
    callback = count_renders(callback, progress_callback, max_render_count)
    if editor.axis.is_morph:
        path = render_morph_path(editor, request, callback)
        return place_morph_stops(path, request, editor.backbone.model_manager, editor)

    session = start_session(editor, request, callback)
    curve = ProgressCurve(session.metric.compute_progress)
    positions = place_stops(curve, session.metric.compute_step_length, settings, editor.axis.metadata.mean_curve)
    path = session.make_path(positions)
    stops = measure_stops(path, positions, session.metric)
    stop_values = {stop.position: stop.value for stop in stops}
    value_by_position = {
        position: session.measure_value(stop_values, position) for position in sorted({*curve.points, *positions})
    }
    is_aimed = settings.placement in ("aimed", "dense")
    measured_values = {stop.value: value_by_position[stop.position] for stop in stops if is_aimed}
    warnings = (
        *collect_warnings(editor, path, measured_values, curve.points.get(0.0, 0)),
        *describe_unevenness(settings, [stop.step for stop in stops[1:]]),
    )
    return Slider(
        replace(request, canvas=path.canvas),
        editor.identity,
        stops,
        value_by_position,
        session.render_count,
        warnings,
        session.shared_latents,
        editor,
        settings.distance,
    )


def count_slider_renders(editor: Editor, settings: Settings) -> int:
    """Return the most renders that a slider takes."""
    return 1 if editor.axis.is_morph else get_render_budget(settings)


def start_session(editor: Editor, request: EditRequest, callback: FrameCallback | None = None) -> RenderSession:
    """Return a session that has rendered the full edit."""
    load_distance(request.settings.distance, editor.backbone.model_manager)  # a failed download costs no render
    session = RenderSession(editor, request, callback)
    session.render_full_edit()
    return session


def render_morph_path(editor: Editor, request: EditRequest, callback: FrameCallback | None) -> KeyframePath:
    """Render the full edit, and return the morph from the source to it."""
    matcher = load_patch_matcher(editor.backbone.model_manager)
    path = start_session(editor, request, callback).make_path([1.0])
    return make_morph_path(path.canvas, path.keyframes[1:], matcher)
