"""Resampling in horizontal strips, so that no floating-point copy of a full-size image is allocated."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor

from .geometry import Box, Size, get_image_size, resize

CPU = torch.device("cpu")
CPU_STRIP_PIXELS = 1 << 17  # the intermediate tensors of one strip stay in the processor's cache
GPU_STRIP_PIXELS = 1 << 20
BLOCK_LENGTH = 64  # outputs per weight matrix: the matrices are dense, so their cost grows with its square

type ResizeMode = Literal["bilinear", "bicubic"]


def split_into_strips(box: Box, device: torch.device) -> Iterator[Box]:
    width = box.size[1]
    row_count = max(
        1, min(BLOCK_LENGTH, CPU_STRIP_PIXELS // width) if device.type == "cpu" else GPU_STRIP_PIXELS // width
    )
    for top in range(box.top, box.bottom, row_count):
        yield Box(top, box.left, min(box.bottom, top + row_count), box.right)


def resize_in_strips(image: Tensor, size: Size, mode: ResizeMode, convert: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `resize(convert(image)[None], size, mode)`, applying `convert` to one strip of `image` at a time."""
    strips = image.split(max(1, CPU_STRIP_PIXELS // image.shape[2]), dim=1)
    narrow = [resize(convert(strip)[None], (strip.shape[1], size[1]), mode) for strip in strips]
    return resize(torch.cat(narrow, dim=2), size, mode)


class StripResizer:
    """Computes strips of `image` [C, h, w] as if it were resized to fill `target`, inside `window` only.

    The result equals that of `resize` up to rounding. `target`, `window` and the strips share one coordinate system.
    The horizontal pass runs once, and the vertical pass per strip. Both are matrix products, which are several times
    faster than `interpolate` on a CPU.
    """

    def __init__(self, image: Tensor, target: Box, window: Box, mode: ResizeMode) -> None:
        self._target = target
        self._mode = mode
        self._wide = image.new_empty(*image.shape[:2], window.size[1])
        width = get_image_size(image)[1]
        blocks = self._wide.split(BLOCK_LENGTH, dim=2)
        for left, block in zip(range(window.left, window.right, BLOCK_LENGTH), blocks, strict=True):
            taps, weights = _compute_weights(width, target.size[1], left - target.left, block.shape[2], mode)
            block.copy_(image[:, :, taps] @ weights.T.to(image.device))

    def get_strip(self, strip: Box) -> Tensor:
        """Return a new tensor [C, rows, columns]. `strip` spans the width of `window`."""
        start = strip.top - self._target.top
        taps, weights = _compute_weights(self._wide.shape[1], self._target.size[0], start, strip.size[0], self._mode)
        return torch.bmm(weights.to(self._wide.device).expand(len(self._wide), -1, -1), self._wide[:, taps])


@lru_cache(maxsize=2048)
def _compute_weights(in_length: int, out_length: int, start: int, count: int, mode: ResizeMode) -> tuple[slice, Tensor]:
    """Return the input range that outputs `start` to `start + count` read, and their weights [count, inputs]."""
    scale = in_length / out_length
    support = max(1, scale) * (2 if mode == "bicubic" else 1)
    first = max(0, math.floor(start * scale - support))
    inputs = torch.arange(first, min(in_length, math.ceil((start + count) * scale + support)))
    is_read = (inputs + 0.5 - (torch.arange(start, start + count)[:, None] + 0.5) * scale).abs() < support
    responses = _resize_impulse_trains(in_length, out_length, 2 * math.ceil(support) + 2, mode)
    return slice(first, first + len(inputs)), responses[inputs % len(responses), start : start + count].T * is_read


@lru_cache(maxsize=32)
def _resize_impulse_trains(in_length: int, out_length: int, period: int, mode: ResizeMode) -> Tensor:
    """Return [period, out_length]. No output reads `period` inputs, so row i % period holds input i's weights."""
    trains = torch.arange(in_length) % period == torch.arange(period)[:, None]
    return resize(trains.float()[None, None], (period, out_length), mode)[0, 0]
