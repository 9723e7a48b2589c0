"""Opening a saved slider. Its directory is untrusted: it selects no code, no download and no outside path."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from ..axes.base import Axis
from ..backbones.base import Backbone
from ..canvas.canvas import Canvas, preprocess_image
from ..config.model_registry import ModelInfo, get_model_info
from ..errors import UniSliderError
from ..images.decoding import read_image
from ..images.geometry import get_image_size, resize
from ..images.source_image import SourceImage, float_to_samples
from ..model_manager import ModelManager
from ..pipeline.editor import Editor
from ..pipeline.request import EditRequest
from ..pipeline.single_edit import edit
from ..pipeline.slider import Slider, Stop, make_slider
from .provenance import serialize_editor
from .slider_record import SliderRecord, read_slider_record, resolve_stored_file
from .slider_state import read_state

DISTANCES_WITHOUT_WEIGHTS = ("cielab", "rmse", "histogram")
MAX_RELATIVE_EDIT_ERROR = 0.25  # between a stored and a new full edit, as a share of the stored edit's change
MAX_UNCHANGED_PIXEL_ERROR = 3 / 255


@dataclass(frozen=True)
class _UnloadedBackbone:
    """Describes the recorded model to code that only labels or composes a slider's stops."""

    info: ModelInfo
    model_manager: ModelManager


@dataclass(frozen=True)
class _UnloadedAxis:
    name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class _FileStop(Stop):
    """A stop of a version 1 slider, which stored only the composed image."""

    path: Path

    def compose(self, canvas: Canvas) -> Tensor:
        return resize(read_image(self.path).to_srgb()[None], canvas.size)[0].clamp(0, 1)

    def compose_image(self, canvas: Canvas) -> SourceImage:
        return SourceImage(float_to_samples(self.compose(canvas), torch.uint8))


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredSlider(Slider):
    record: SliderRecord = field(repr=False)
    allowed_distance: str | None

    def prepare_for_rendering(self) -> Slider:
        self.record.check_inputs_are_stored()
        editor = self.request.editor
        if isinstance(editor.backbone, _UnloadedBackbone):
            raise UniSliderError(
                f"A new frame needs the model, {self.record.model}, and the slider was loaded without it. "
                f"{self.record.describe_stops()}"
            )
        default_distance = editor.adapter_metadata.distance or editor.backbone.info.distance
        check_distance_is_allowed(self.record, self.allowed_distance, default_distance)
        return self if self.record.state else self._remeasured_slider

    @cached_property
    def _remeasured_slider(self) -> Slider:
        """Version 1 stored no latents, and its velocity axis gave strengths another meaning."""
        request = self.request
        if "mask" not in self.record.inputs:  # saved by a node or the API, which recorded no inputs
            self._check_full_edit_is_reproduced()
        return make_slider(request.editor, request.canvas.source, request.instruction, request.settings)

    def _check_full_edit_is_reproduced(self) -> None:
        request = self.request
        source = request.canvas.source.to_srgb()
        expected = self.stops[-1].compose(request.canvas)
        actual = edit(request.editor, source, request.instruction, 1, request.settings, raw=True).picture()
        is_unchanged = (expected == source).all(0)
        has_other_edit = actual.dist(expected) > MAX_RELATIVE_EDIT_ERROR * source.dist(expected)
        has_mask = is_unchanged.float().mean() > 0.01 and (
            (actual - source)[:3, is_unchanged].abs().mean() > MAX_UNCHANGED_PIXEL_ERROR
        )
        if has_other_edit or has_mask:
            raise UniSliderError(
                "The slider was saved in format 1, and its edit cannot be reproduced: it was made with a mask or "
                f"references, which that format did not store, or with other weights. {self.record.describe_stops()} "
                "For other values, render the slider again."
            )


def load_slider(directory: Path | str, editor: Editor | None = None, *, distance: str | None = None) -> Slider:
    """Open a slider that `save_slider`, the Save node or `unislider render` wrote.

    Args:
        directory: The slider's directory. It may have been moved.
        editor: The model and adapter that made the slider. Its stops need none; a frame between them does.
        distance: The slider's recorded distance, to permit it. A new frame needs this if that distance is the user's
            own class, or has weights and is not the editor's default.

    Returns:
        A slider for `pick`, `animate` and `save_slider`.

    Raises:
        UniSliderError: The directory is not a valid saved slider, or `editor` differs from its record.
    """
    directory = Path(directory)
    record = read_slider_record(directory)
    if editor:
        record.check_editor(serialize_editor(editor))
    else:
        backbone = _UnloadedBackbone(get_model_info(record.model), ModelManager("cpu"))
        editor = Editor(cast(Backbone, backbone), cast(Axis, _UnloadedAxis(record.axis)))
    slider = (
        read_state(directory, record, record.state, editor) if record.state else _read_frames(directory, record, editor)
    )
    values = {spec.name: getattr(slider, spec.name) for spec in fields(slider)}
    return StoredSlider(**values, record=record, allowed_distance=distance)


def check_distance_is_allowed(record: SliderRecord, allowed_distance: str | None, default_distance: str) -> None:
    """Loading a distance can import code or download weights, so the record alone must not select one."""
    name = record.settings.distance
    if allowed_distance not in (None, name):
        raise UniSliderError(f"The slider was made with distance {name}, got {allowed_distance}.")
    is_default = ":" not in name and name.removesuffix("+cielab") == default_distance.removesuffix("+cielab")
    if not (allowed_distance or is_default or name in DISTANCES_WITHOUT_WEIGHTS):
        action = "imports and runs that code" if ":" in name else "may download its weights"
        raise UniSliderError(
            f"The slider was made with distance {name}. A new frame {action}: to permit that, set distance to {name}."
        )


def _read_frames(directory: Path, record: SliderRecord, editor: Editor) -> Slider:
    """Build a slider that has only its stops, from their image files."""
    paths = [resolve_stored_file(directory, stop.file) for stop in record.stops]
    canvas = Canvas.create(read_image(paths[0]), None, record.settings, min_megapixels=0)
    stops = []
    for stop, path in zip(record.stops, paths, strict=True):
        samples = read_image(path).samples
        if get_image_size(samples) != canvas.size:
            raise UniSliderError(f"Invalid slider: {path} differs in size from {paths[0].name}.")
        frame = preprocess_image(samples, record.settings.megapixels).half()
        stops.append(_FileStop(stop.value, stop.position, stop.progress, frame, stop.step, path=path))
    return Slider(
        request=EditRequest(editor, canvas, record.instruction, (), record.settings),
        stops=tuple(stops),
        value_by_position={stop.position: stop.value for stop in stops},
        shared_latents=(),
        render_count=record.renders,
        notes=tuple(record.notes),
    )
