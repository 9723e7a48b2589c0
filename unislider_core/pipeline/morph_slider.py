"""Sliders whose frames are morphs between an editor's finished images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..axes.morph import MorphAxis
from ..canvas.atlas import AtlasLayout
from ..canvas.canvas import Canvas
from ..canvas.validation import ImageInput, prepare_source_image
from ..config.limits import MAX_FRAMES, MAX_VALUE, MIN_VALUE
from ..config.settings import Settings
from ..correspondence.matching import PatchMatcher, load_patch_matcher
from ..distances.registry import add_colour, load_distance
from ..errors import UniSliderError
from ..images.geometry import get_image_size, resize
from ..model_manager import ModelManager, get_default_model_manager
from ..morph.own_images import check_aspect_ratios, prepare_keyframes
from ..morph.path import KeyframePath
from ..placement.curve import ProgressCurve
from ..placement.paper import place_bisect
from ..placement.path_length import MIN_LENGTH
from .editor import Editor
from .identity import EditorIdentity
from .metric import PathMetric
from .request import EditRequest, check_settings
from .slider import Slider, interpolate_position, measure_stops
from .warnings import collect_warnings, describe_unevenness

MEASURED_PIXELS = 320 * 320  # the default distances see 224 x 224
MEASURED_STEP_COUNT = 10  # at least; it does not depend on `frames`, so a value has one meaning
# Between two keyframes the pixels change at a constant rate. A step is at most this multiple of their median step, as
# a learned distance also reacts to a change of one level on a flat background, which nobody can see.
MAX_LENGTH_RATIO = 2.5
SWEEP_POSITION_COUNT = 17


@torch.no_grad()
def make_morph_slider(
    source_image: ImageInput,
    edited_images: ImageInput | Sequence[ImageInput],
    settings: Settings | None = None,
    *,
    mask: Tensor | None = None,
    model_manager: ModelManager | None = None,
) -> Slider:
    """Make a slider from a photo to its edit by any editor, in which things move. No editing model is loaded.

    Args:
        source_image: An sRGB tensor [C, H, W] in 0..1, or the result of `read_image`. The frames have its size.
        edited_images: Its edit, of any size; or a sequence or batch of edits, from the weakest to the strongest.
        settings: By default, `Settings()`. `seed`, `schedule` and `budget` are unused.
        mask: [H, W] in 0..1. Pixels where it is 0 do not change.
        model_manager: Decides the device and the download directory.

    Returns:
        The slider, for `pick`, `animate` and `save_slider`.

    Raises:
        UniSliderError: An input is invalid, the images are identical, their aspect ratios are more than 10% apart,
            or DINOv2 cannot be loaded.
    """
    settings = settings or Settings()
    check_settings(settings)
    model_manager = model_manager or get_default_model_manager()
    is_sequence = isinstance(edited_images, list | tuple) or getattr(edited_images, "ndim", None) == 4
    images: list = list(edited_images) if is_sequence else [edited_images]  # type: ignore[arg-type]
    if not 0 < len(images) < MAX_FRAMES:
        raise UniSliderError(f"edited_images must hold 1 to {MAX_FRAMES - 1} images, got {len(images)}.")
    source = prepare_source_image(source_image, "The source image")
    edits = [prepare_source_image(image, f"Edited image {number}") for number, image in enumerate(images, 1)]
    check_aspect_ratios(source, edits)
    distance = add_colour(MorphAxis.distance) if settings.distance == "auto" else settings.distance
    settings = replace(settings, distance=distance, spacing=settings.resolved_spacing)
    canvas, keyframes, settings = prepare_keyframes(source, edits, mask, settings, model_manager.device)
    path = make_morph_path(canvas, keyframes, load_patch_matcher(model_manager))
    return place_morph_stops(path, EditRequest(canvas, "", (), settings), model_manager)


def make_morph_path(canvas: Canvas, edits: Sequence[Tensor], matcher: PatchMatcher) -> KeyframePath:
    """Match the source and the atlases `edits`, and extend the edit region over all that the motion sweeps."""
    positions = tuple(np.linspace(0, 1, len(edits) + 1).tolist())
    path = KeyframePath(canvas, positions, (canvas.native_atlas.half(), *edits), is_morph=True)
    for pair in path.list_pairs():
        path.match_keyframes(pair, matcher)
    if canvas.edit_region is None:
        return path
    sweep_positions = np.linspace(MIN_VALUE, MAX_VALUE, SWEEP_POSITION_COUNT * len(edits)).tolist()
    return path.with_edit_region(path.sweep_region(canvas.edit_region, sweep_positions))


def place_morph_stops(
    path: KeyframePath, request: EditRequest, model_manager: ModelManager, editor: Editor | None = None
) -> Slider:
    """Measure `path`, and return its slider. `editor` rendered its edit, unless that is the user's own."""
    settings = request.settings
    metric = create_morph_metric(path, settings, model_manager)
    values = np.linspace(0, 1, settings.frames).tolist()
    if settings.placement == "bisect":
        budget = settings.budget or settings.frames - 1
        positions = [0.0, *place_bisect(ProgressCurve(metric.compute_progress), budget)[1:]]
        value_by_position = dict(zip(positions, np.linspace(0, 1, len(positions)).tolist(), strict=True))
    else:
        value_by_position = measure_morph_values(path, settings, metric)
        positions = [0.0, *(interpolate_position(value_by_position, value) for value in values[1:-1]), 1.0]
    stops = measure_stops(path, positions, metric)
    warnings = (*collect_warnings(editor, path), *describe_unevenness(settings, [stop.step for stop in stops[1:]]))
    identity = editor.identity if editor else EditorIdentity(model=None, axis=MorphAxis.name)
    render_count = 1 if editor else 0
    return Slider(replace(request, canvas=path.canvas), identity, stops, value_by_position, render_count, warnings)


def measure_morph_values(path: KeyframePath, settings: Settings, metric: PathMetric) -> dict[float, float]:
    """Return the value at evenly spaced positions, which include the keyframes."""
    if settings.placement == "uniform":
        return {0.0: 0.0, 1.0: 1.0}
    segment_count = len(path.positions) - 1
    positions = np.linspace(0, 1, segment_count * math.ceil(MEASURED_STEP_COUNT / segment_count) + 1).tolist()
    if settings.spacing == "progress":
        return {position: metric.compute_progress(position) for position in positions}
    lengths = np.reshape([metric.compute_step_length(*pair) for pair in pairwise(positions)], (segment_count, -1))
    lengths = lengths.clip(MIN_LENGTH, MAX_LENGTH_RATIO * np.median(lengths, axis=1, keepdims=True) + MIN_LENGTH)
    return dict(zip(positions, [0.0, *(lengths.cumsum() / lengths.sum()).tolist()], strict=True))


def create_morph_metric(path: KeyframePath, settings: Settings, model_manager: ModelManager) -> PathMetric:
    """Return a metric that measures small frames, which are much faster to warp."""
    canvas = path.canvas
    metric_box = canvas.metric_box
    scale = min(1, math.sqrt(MEASURED_PIXELS / metric_box.area))
    source_tiles = path.blend_tiles(0, scale)
    layout = AtlasLayout.create([get_image_size(tile) for tile in source_tiles])
    source = layout.pack(source_tiles)
    visibility = canvas.compute_visibility()
    if visibility is not None:
        visibility = resize(visibility.to(source), layout.size, "bilinear")

    def get_image(position: float) -> Tensor:
        image = layout.pack(path.blend_tiles(position, scale)).clamp(0, 1)
        image = canvas.convert_to_srgb(image if visibility is None else source.lerp(image, visibility))
        return metric_box.rescale(canvas.atlas_layout.size, layout.size).crop(image)

    return PathMetric(get_image, 0.0, load_distance(settings.distance, model_manager), model_manager)
