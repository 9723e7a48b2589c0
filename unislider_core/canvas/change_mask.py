"""The mask of the pixels in which a result differs from its source."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import dilate, get_image_size, resize
from .canvas import Canvas
from .validation import MASK_NOISE_FLOOR

CELL_SIDE = 4  # pixels; it closes the gaps where a changed pixel happens to keep its colour
CELL_ROWS_PER_STRIP = 32


def compute_change_mask(canvas: Canvas, picture: Tensor) -> Tensor:
    """Return [H, W]: 0 away from any change, and 1 where the sRGB `picture` is more than one 8-bit level off.

    Compositing `picture` over the source through it therefore gives `picture`, within a level.
    """
    row_count = CELL_SIDE * CELL_ROWS_PER_STRIP
    maxima = []
    for samples, strip in zip(canvas.source.samples.split(row_count, 1), picture.split(row_count, 1), strict=True):
        difference = replace(canvas.source, samples=samples).to_srgb().sub_(strip).abs_()
        maxima.append(F.max_pool2d(difference[None], CELL_SIDE, ceil_mode=True).amax(1, keepdim=True))
    cells = dilate((255 * torch.cat(maxima, 2) - 0.25).clamp_(0, 1), 1)
    height, width = canvas.size
    mask = resize(cells, [CELL_SIDE * side for side in get_image_size(cells)], "bilinear")[0, 0, :height, :width]
    return mask if canvas.mask is None else mask.masked_fill_(canvas.mask <= MASK_NOISE_FLOOR, 0)
