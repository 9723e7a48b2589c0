"""A slider's preview: a few small frames and the offsets between them, from which a browser draws any value."""

import base64
import math
from dataclasses import replace
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..canvas.canvas import Canvas
from ..config.limits import MAX_VALUE, MIN_VALUE
from ..correspondence.fields import compute_grid_size, make_grid, resize_bilinear, sample_bilinear
from ..correspondence.offsets import compute_offsets
from ..images.geometry import Size, limit_size_to_area
from ..images.io import to_image
from ..morph.path import KeyframePath
from ..pipeline.slider import Slider
from .html import encode_data_url
from .provenance import serialize_stop

PREVIEW_PIXELS = 1024 * 768
OUTER_VALUES = (MIN_VALUE, MIN_VALUE / 2, (1 + MAX_VALUE) / 2, MAX_VALUE)  # colours change nonlinearly past the ends
# Totals over all frames. With the offsets, at 11 characters a cell, they keep a page under 10 MB.
MAX_TOTAL_PIXELS = 15 * PREVIEW_PIXELS
MAX_TOTAL_URL_LENGTH = 7_000_000
MAX_TOTAL_CELL_COUNT = 200_000
MAX_GRID_SIDE = 96
OFFSET_SCALE = 2**13  # int16 units for one `grid_sample` unit
OFFSET_INTERVALS_PER_VALUE = 4
MAX_MATCHED_KEYFRAME_COUNT = 26  # more of a model's frames are so close together that a cross-fade looks the same

_preview_by_slider: WeakKeyDictionary[Slider, dict[str, Any]] = WeakKeyDictionary()


def get_preview(slider: Slider) -> dict[str, Any]:
    """Return `make_preview(slider)`, computed once for all of the slider's nodes and pages."""
    if slider not in _preview_by_slider:
        _preview_by_slider[slider] = make_preview(slider)
    return _preview_by_slider[slider]


@torch.no_grad()
def make_preview(slider: Slider) -> dict[str, Any]:
    """Return the preview of `slider` as JSON data. `createFrameRenderer` in frame_renderer.js describes its keys."""
    path = replace(slider.path, moves_past_ends=False)  # the browser adds that motion
    values = sorted({*np.arange(100 * MIN_VALUE, 100 * MAX_VALUE + 1) / 100, *(stop.value for stop in slider.stops)})
    positions = [slider.get_stop(float(value)).position for value in values]
    outer_positions = [slider.get_stop(value).position for value in OUTER_VALUES]
    frame_positions = sorted([*path.positions, *outer_positions])
    frame_count = len(frame_positions)
    size = limit_size_to_area(path.canvas.size, min(PREVIEW_PIXELS, MAX_TOTAL_PIXELS // frame_count))
    canvas = path.canvas.resize_to(size)
    frames = [
        {"position": position, "url": _encode_frame(to_image(path.compose(position, canvas)), frame_count)}
        for position in frame_positions
    ]

    value_spans = np.diff(np.interp(frame_positions, positions, values))
    sample_counts = [1 + max(1, math.ceil(OFFSET_INTERVALS_PER_VALUE * span)) for span in value_spans]
    grid_side = min(MAX_GRID_SIDE, math.sqrt(MAX_TOTAL_CELL_COUNT / sum(sample_counts)))
    grid_size = compute_grid_size(canvas.source.samples, grid_side)
    for frame, ends, sample_count in zip(frames, pairwise(frame_positions), sample_counts, strict=False):
        offsets = _sample_offsets(path, *ends, sample_count, grid_size)
        frame["offsets"] = _encode_offsets(offsets) if offsets.any() else None
    return {
        "stops": list(map(serialize_stop, slider.stops)),
        "values": values,
        "positions": positions,
        "frames": frames,
        "size": size,
        "gridSize": grid_size,
    }


def _encode_frame(image: Image.Image, frame_count: int) -> str:
    while len(url := encode_data_url(image)) > MAX_TOTAL_URL_LENGTH / frame_count:
        image = image.resize([math.ceil(0.8 * side) for side in image.size])
    return url


def _encode_offsets(offsets: Tensor) -> str:
    samples = (OFFSET_SCALE * offsets.movedim(1, -1)).round().clamp(-(2**15), 2**15 - 1)
    return base64.b64encode(samples.numpy().astype("<i2").tobytes()).decode()


def _sample_offsets(path: KeyframePath, start: float, end: float, sample_count: int, grid_size: Size) -> Tensor:
    """Return [sample_count, 4, h, w]: where evenly spaced frames sample the frames at positions `start` and `end`."""
    offsets = torch.zeros(sample_count, 4, *grid_size)
    pair, _ = path.locate((start + end) / 2)
    is_extrapolated = start < path.positions[0] or end > 1
    if not (is_extrapolated or pair in path.correspondences or len(path.positions) <= MAX_MATCHED_KEYFRAME_COUNT):
        return offsets
    weights = np.linspace(0, 1, sample_count).tolist()
    sides = [0, 1]
    if is_extrapolated:
        weights = [path.locate(position)[1] for position in np.linspace(start, end, sample_count).tolist()]
        sides = [int(end > 1)] * 2  # both frames have the geometry of the nearer end
    for crop_index, correspondence in enumerate(path.match_keyframes(pair)):
        if correspondence.field.any():
            samples = torch.stack([torch.cat(compute_offsets(correspondence.field, weight)) for weight in weights])
            _add_crop_offsets(offsets, samples[:, sides].flatten(1, 2), path.canvas, crop_index)
    return offsets


def _add_crop_offsets(offsets: Tensor, crop_offsets: Tensor, canvas: Canvas, crop_index: int) -> None:
    """Add `crop_offsets` to the whole image's `offsets`, except where the frames show the unmoved source."""
    crop = canvas.crops[crop_index]
    grid = make_grid(offsets)
    top, left, bottom, right = (2 * side / crop.source_size[index % 2] - 1 for index, side in enumerate(crop.box))
    scale = torch.tensor([right - left, bottom - top]).view(1, 2, 1, 1) / 2
    crop_grid = (grid - torch.tensor([right + left, bottom + top]).view(1, 2, 1, 1) / 2) / scale
    weight = (crop_grid.abs() <= 1).all(1, keepdim=True).float()
    paste_weight = crop.working_mask.paste_weight if crop.working_mask else canvas.edit_region
    if paste_weight is not None:
        weight *= sample_bilinear(resize_bilinear(paste_weight.float().cpu(), crop_offsets.shape[-2:]), crop_grid)
    offsets += (
        weight * scale.repeat(1, 2, 1, 1) * sample_bilinear(crop_offsets, crop_grid.expand(len(offsets), -1, -1, -1))
    )
