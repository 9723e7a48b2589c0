"""The `state/` subdirectory of a saved slider: the source and the tensors that a new render starts from."""

import math
import shutil
import zlib
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import torch
from torch import Tensor

from ..canvas.canvas import Canvas
from ..config.limits import MAX_REFERENCES
from ..errors import UniSliderError
from ..images.decoding import read_image
from ..images.encoding import write_image
from ..images.geometry import Size, get_image_size
from ..images.source_image import SourceImage
from ..pipeline.editor import Editor
from ..pipeline.request import EditRequest
from ..pipeline.slider import Slider, Stop
from ..storage.safetensors_io import read_tensors, write_tensors
from .slider_record import STATE_TENSORS_FILE, SliderRecord, StateRecord, resolve_stored_file


def write_state(slider: Slider, directory: Path, first_frame_path: Path) -> StateRecord:
    """Write `state/` under `directory`. `first_frame_path` is the finished file of the slider's first stop."""
    canvas = slider.request.canvas
    tensors = {
        **{f"frames/{index}": stop.frame.clone() for index, stop in enumerate(slider.stops)},
        **{f"shared_latents/{index}": latents for index, latents in enumerate(slider.shared_latents)},
        **{f"references/{index}": image for index, image in enumerate(slider.request.reference_images)},
    }
    if canvas.edit_region is not None:
        tensors["edit_region"] = canvas.edit_region
    if canvas.mask is not None:  # full-size float32, and mostly constant
        compressed = zlib.compress(canvas.mask.contiguous().numpy().data, 1)
        tensors["mask"] = torch.frombuffer(bytearray(compressed), dtype=torch.uint8)
    write_tensors(directory / STATE_TENSORS_FILE, tensors)

    source = canvas.source
    is_float = source.samples.is_floating_point()
    state = StateRecord(
        source_file="state/source.tif" if is_float else "state/source.png",
        source_is_tensor=is_float and source.metadata.bit_depth is None,
        min_megapixels=slider.request.editor.backbone.info.min_megapixels,
        value_by_position=list(slider.value_by_position.items()),
    )
    if is_float:
        write_image(directory / state.source_file, replace(source, metadata=replace(source.metadata, bit_depth=32)))
    elif first_frame_path.suffix == ".png":
        shutil.copyfile(first_frame_path, directory / state.source_file)
    else:
        write_image(directory / state.source_file, source)
    return state


def read_state(directory: Path, record: SliderRecord, state: StateRecord, editor: Editor) -> Slider:
    """Rebuild the slider that `write_state` saved."""
    source = read_image(resolve_stored_file(directory, state.source_file))
    if state.source_is_tensor:
        source = SourceImage(source.samples)
    path = resolve_stored_file(directory, STATE_TENSORS_FILE)
    tensors = read_tensors(path)[0]

    def get_sequence(prefix: str) -> tuple[Tensor, ...]:
        return tuple(tensors[key] for key in takewhile(tensors.__contains__, (f"{prefix}/{i}" for i in count())))

    def check_shapes(name: str, values: tuple[Tensor, ...], expected: list[tuple[int, ...]]) -> None:
        """`expected` has the leading dimensions of each 4-dimensional tensor."""
        is_valid = len(values) == len(expected) and all(
            value.ndim == 4 and value.shape[: len(shape)] == shape and value.is_floating_point() and value.numel()
            for value, shape in zip(values, expected, strict=True)
        )
        if not is_valid:
            raise UniSliderError(f"Invalid {path}: the number or shapes of its {name} do not match slider.json.")

    mask = _decompress_mask(tensors["mask"], get_image_size(source.samples), path) if "mask" in tensors else None
    device = editor.backbone.model_manager.device
    canvas = Canvas.create(source, mask, record.settings, state.min_megapixels, device)
    frames = get_sequence("frames")
    shared_latents = get_sequence("shared_latents")
    references = get_sequence("references")
    check_shapes("frames", frames, [tuple(canvas.model_input.shape)] * len(record.stops))
    check_shapes("shared_latents", shared_latents, [(1,)] * len(canvas.crops))
    check_shapes("references", references, [(1, 3)] * min(len(references), MAX_REFERENCES))
    if "edit_region" in tensors:
        check_shapes("edit_region", (tensors["edit_region"],), [(1, 1, *get_image_size(canvas.model_input))])
        canvas = canvas.with_edit_region(tensors["edit_region"])
    return Slider(
        request=EditRequest(editor, canvas, record.instruction, references, record.settings),
        stops=tuple(
            Stop(stop.value, stop.position, stop.progress, frame, stop.step)
            for stop, frame in zip(record.stops, frames, strict=True)
        ),
        value_by_position=dict(state.value_by_position),
        shared_latents=shared_latents,
        render_count=record.renders,
        notes=tuple(record.notes),
    )


def _decompress_mask(compressed: Tensor, size: Size, path: Path) -> Tensor:
    try:
        data = zlib.decompressobj().decompress(compressed.numpy().data, 4 * math.prod(size) + 1)
        return torch.frombuffer(bytearray(data), dtype=torch.float32).view(size)
    except (zlib.error, ValueError, TypeError, RuntimeError) as error:
        raise UniSliderError(f"Invalid {path}: its mask is not one of size {size[1]} x {size[0]} ({error}).") from error
