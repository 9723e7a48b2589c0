"""Opening a saved slider. Its directory is untrusted: it selects no code, no download and no outside path."""

from dataclasses import replace
from pathlib import Path

import torch

from ..canvas.canvas import Canvas
from ..canvas.preprocessing import flatten_alpha, resize_samples
from ..errors import UniSliderError
from ..images.decoding import read_image
from ..model_manager import ModelManager, get_default_model_manager
from ..morph.path import KeyframePath
from ..pipeline.editor import Editor
from ..pipeline.request import EditRequest
from ..pipeline.slider import Slider, Stop
from .edit_record import resolve_stored_file
from .slider_record import SliderRecord, read_slider_record
from .slider_state import read_state


def load_slider(
    directory: Path | str,
    editor: Editor | None = None,
    *,
    distance: str | None = None,
    model_manager: ModelManager | None = None,
    keep_private_metadata: bool = False,
) -> Slider:
    """Open a slider that `save_slider`, the Save node or a command wrote. It gives any value with no model.

    Args:
        directory: The slider's directory. It may have been moved.
        editor: For exact frames, the model and adapter that made the slider. A morph, and format 1, do not use it.
        distance: The slider's recorded distance, to permit it. An exact frame needs this if that distance is the
            user's own class, or has weights and is not the editor's default.
        model_manager: Decides the device on which frames are composed, if there is no `editor`.
        keep_private_metadata: Keep the location and the serial numbers, if the slider was saved with them.

    Returns:
        A slider for `pick`, `animate` and `save_slider`.

    Raises:
        UniSliderError: The directory is not a valid saved slider, or `editor` differs from its record.
    """
    directory = Path(directory)
    record = read_slider_record(directory)
    device = (editor.backbone.model_manager if editor else model_manager or get_default_model_manager()).device
    if not record.has_exact_frames:
        editor = None
    if editor:
        identity = replace(record.identity, precision=None)  # another card may need another precision
        if difference := identity.describe_difference(editor.identity):
            raise UniSliderError(f"The slider was made with {difference}.")
    if record.state:
        path, shared_latents, references = read_state(directory, record, record.state, device, keep_private_metadata)
        value_by_position = dict(record.state.value_by_position)
    else:
        path, shared_latents, references = _read_frames(directory, record, device, keep_private_metadata), (), ()
        value_by_position = {stop.position: stop.value for stop in record.stops}
    return Slider(
        request=EditRequest(path.canvas, record.instruction, references, record.settings),
        identity=record.identity,
        stops=tuple(Stop(stop.value, stop.position, stop.progress, path, stop.step) for stop in record.stops),
        value_by_position=value_by_position,
        render_count=record.renders,
        notes=tuple(record.notes),
        shared_latents=shared_latents,
        editor=editor,
        permitted_distance=distance,
        inputs=record.inputs,
    )


def _read_frames(directory: Path, record: SliderRecord, device: torch.device, keep_private: bool) -> KeyframePath:
    """Return the path through the image files of a version 1 slider, which stored nothing else."""
    paths = [resolve_stored_file(directory, stop.file) for stop in record.stops]
    source, *frames = (read_image(path, keep_private_metadata=keep_private) for path in paths)
    for path, frame in zip(paths[1:], frames, strict=True):
        if frame.samples.shape != source.samples.shape:
            raise UniSliderError(f"Invalid slider: {path} differs in size from {paths[0].name}.")
    canvas = Canvas.create(source, None, record.settings, None, device)
    canvas = replace(canvas, originals=tuple(frame.samples for frame in frames))
    keyframes = tuple(
        flatten_alpha(resize_samples(image.samples, canvas.atlas_layout.size)).half() for image in (source, *frames)
    )
    return KeyframePath(canvas, tuple(stop.position for stop in record.stops), keyframes, is_morph=False)
