"""The `state/` subdirectory of a saved slider: its source, keyframes and correspondences."""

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
from ..correspondence.estimation import Correspondence
from ..errors import UniSliderError
from ..images.decoding import read_image
from ..images.encoding import write_image
from ..images.geometry import Size, get_image_size
from ..images.source_image import SourceImage
from ..morph.path import KeyframePath
from ..pipeline.slider import Slider
from ..storage.safetensors_io import read_tensors, write_tensors
from .edit_record import resolve_stored_file
from .provenance import compute_file_digest
from .slider_record import STATE_TENSORS_FILE, SliderRecord, StateRecord

MAX_SOURCE_ERROR = 2 / 255  # between the stored source and the first keyframe, which is its rounded copy


def write_state(slider: Slider, directory: Path, first_frame_path: Path | None) -> StateRecord:
    """Write `state/` under `directory`. `first_frame_path` is a finished file that holds the unchanged source."""
    path = slider.path
    canvas = path.canvas
    sequences = {
        "frames": [keyframe.clone() for keyframe in path.keyframes],
        "originals": canvas.originals,
        "shared_latents": slider.shared_latents,
        "references": slider.request.reference_images,
    }
    for (first, second), matches in sorted(path.correspondences.items()):
        sequences[f"correspondences/{first}-{second}"] = [match.field for match in matches]
    tensors = {f"{name}/{index}": value for name, values in sequences.items() for index, value in enumerate(values)}
    if canvas.edit_region is not None:
        tensors["edit_region"] = canvas.edit_region
    if canvas.mask is not None:  # full-size float32, and mostly constant
        compressed = zlib.compress(canvas.mask.contiguous().numpy().data, 1)
        tensors["mask"] = torch.frombuffer(bytearray(compressed), dtype=torch.uint8)
    write_tensors(directory / STATE_TENSORS_FILE, tensors)

    source = canvas.source
    is_float = source.samples.is_floating_point()
    source_file = "state/source.tif" if is_float else "state/source.png"
    if is_float:
        write_image(directory / source_file, replace(source, metadata=replace(source.metadata, bit_depth=32)))
    elif first_frame_path and first_frame_path.suffix == ".png":
        shutil.copyfile(first_frame_path, directory / source_file)
    else:
        write_image(directory / source_file, source)
    return StateRecord(
        source_file=source_file,  # type: ignore[arg-type]
        source_is_tensor=is_float and source.metadata.bit_depth is None,
        min_megapixels=canvas.min_megapixels,
        value_by_position=list(slider.value_by_position.items()),
        keyframe_positions=list(path.positions),
        digests={name: compute_file_digest([directory / name]) for name in (source_file, STATE_TENSORS_FILE)},
    )


def read_state(
    directory: Path, record: SliderRecord, state: StateRecord, device: torch.device, keep_private_metadata: bool
) -> tuple[KeyframePath, tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Return the path, the shared latents and the reference images that `write_state` saved."""
    source_path, tensors_path = (
        resolve_stored_file(directory, name) for name in (state.source_file, STATE_TENSORS_FILE)
    )
    source = read_image(source_path, keep_private_metadata=keep_private_metadata)
    if state.source_is_tensor:
        source = SourceImage(source.samples)
    tensors = read_tensors(tensors_path)[0]
    for name, file_path in ((state.source_file, source_path), (STATE_TENSORS_FILE, tensors_path)):
        if state.digests and state.digests.get(name) != compute_file_digest([file_path]):
            raise _make_changed_file_error(file_path)

    def get_sequence(name: str, shape: tuple[int | None, ...], *counts: int) -> tuple[Tensor, ...]:
        """Return `name/0`, `name/1` and so on. Their number must be one of `counts`. In `shape`, None is any length."""
        values = tuple(tensors[key] for key in takewhile(tensors.__contains__, (f"{name}/{i}" for i in count())))
        if len(values) not in counts or not all(_is_valid_tensor(value, shape) for value in values):
            raise UniSliderError(f"Invalid {tensors_path}: the shapes of its {name} do not match slider.json.")
        return values

    mask = (
        _decompress_mask(tensors["mask"], get_image_size(source.samples), tensors_path) if "mask" in tensors else None
    )
    canvas = Canvas.create(source, mask, record.settings, state.min_megapixels, device)
    keyframe_count = len(state.keyframe_positions)
    crop_count = len(canvas.crops)
    keyframes = get_sequence("frames", (1, 3, *canvas.atlas_layout.size), keyframe_count)
    if record.format_version == 2:  # it has no digests, and its frames are in sRGB
        if (keyframes[0] - canvas.model_input).abs().max() > MAX_SOURCE_ERROR:
            raise _make_changed_file_error(source_path)
        keyframes = tuple(canvas.convert_to_native(keyframe).half() for keyframe in keyframes)
    if "edit_region" in tensors:
        tensors["edit_region/0"] = tensors["edit_region"]
        canvas = canvas.with_edit_region(*get_sequence("edit_region", (1, 1, *canvas.atlas_layout.size), 1))
    canvas = replace(canvas, originals=get_sequence("originals", (None, *canvas.size), 0, keyframe_count - 1))
    path = KeyframePath(canvas, tuple(state.keyframe_positions), keyframes, is_morph=record.is_morph)
    for first, second in path.list_pairs():
        if fields := get_sequence(f"correspondences/{first}-{second}", (1, 2, None, None), 0, crop_count):
            path.correspondences[first, second] = tuple(Correspondence(field, is_unrelated=False) for field in fields)
    shared_latents = get_sequence("shared_latents", (1, None, None, None), crop_count * record.has_exact_frames)
    return path, shared_latents, get_sequence("references", (1, 3, None, None), *range(MAX_REFERENCES + 1))


def _is_valid_tensor(tensor: Tensor, shape: tuple[int | None, ...]) -> bool:
    if tensor.ndim != len(shape) or not tensor.numel():
        return False
    if tensor.is_floating_point() and not tensor.sum(dtype=torch.float32).isfinite():
        return False
    return all(expected in (None, actual) for expected, actual in zip(shape, tensor.shape, strict=True))


def _make_changed_file_error(path: Path) -> UniSliderError:
    return UniSliderError(f"{path} was changed after the slider was saved: restore it, or make the slider again.")


def _decompress_mask(compressed: Tensor, size: Size, path: Path) -> Tensor:
    try:
        data = zlib.decompressobj().decompress(compressed.numpy().data, 4 * math.prod(size) + 1)
        return torch.frombuffer(bytearray(data), dtype=torch.float32).view(size)
    except (zlib.error, ValueError, TypeError, RuntimeError) as error:
        raise UniSliderError(f"Invalid {path}: its mask is not one of size {size[1]} x {size[0]} ({error}).") from error
