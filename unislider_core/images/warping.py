"""Resampling of an image at displaced coordinates.

An offset field [1, 2, h, w] holds (x, y) in `grid_sample`'s units: pixel q of the result is the image at q + offset(q).
It may have any resolution.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import Box, Size, get_image_size, resize
from .source_image import samples_to_float

CPU_BLOCK_WIDTH = 768  # a narrow block reads few rows that it does not need, and is skipped if nothing in it moves
BICUBIC_RADIUS = 2
MIN_VISIBLE_OFFSET = 0.02  # pixels


def sample_image(image: Tensor, grid: Tensor) -> Tensor:
    """Sample `image` [B, C, H, W] bicubically at `grid` [B, h, w, 2]. It is mirrored at its borders, not streaked."""
    device = "cpu" if image.is_mps else image.device  # MPS has no bicubic grid_sample before torch 2.11
    samples = F.grid_sample(image.to(device), grid.to(device), "bicubic", "reflection", align_corners=False)
    return samples.to(image.device)


def make_grid(size: Size, device: torch.device) -> Tensor:
    """Return the coordinates [1, 2, h, w] of the pixel centres of an image of `size`."""
    y, x = ((2 * torch.arange(side, device=device) + 1) / side - 1 for side in size)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def warp_image(image: Tensor, offset: Tensor | None) -> Tensor:
    """Warp `image` [1, C, H, W] by `offset`. None or zero returns `image` itself."""
    if offset is None or not offset.any():
        return image
    size = get_image_size(image)
    grid = make_grid(size, image.device) + resize(offset.to(image.device), size, "bilinear")
    return sample_image(image, grid.movedim(1, -1))


def warp_strip(samples: Tensor, strip: Box, pixel_offset: Tensor | None, device: torch.device) -> Tensor:
    """Return `strip` of `samples` [3 or 4, H, W] as float32, warped by `pixel_offset` [2, rows, columns] in pixels.

    Only the samples that are read are converted. Colours under transparent pixels do not spread.
    """
    result = samples_to_float(strip.crop(samples).to(device).contiguous())
    if pixel_offset is None:
        return result
    if samples.is_floating_point():
        result = result.clone()
    block_width = CPU_BLOCK_WIDTH if device.type == "cpu" else strip.size[1]
    rows = torch.arange(strip.top, strip.bottom, device=device)[:, None]
    columns = torch.arange(strip.left, strip.right, device=device)
    blocks = (tensor.split(block_width, -1) for tensor in (result, pixel_offset, columns))
    for block, offset, block_columns in zip(*blocks, strict=True):
        if offset.abs().max() > MIN_VISIBLE_OFFSET:
            block.copy_(_sample_at_pixels(samples, offset[0] + block_columns, offset[1] + rows))
    return result


def _sample_at_pixels(samples: Tensor, x: Tensor, y: Tensor) -> Tensor:
    height, width = get_image_size(samples)
    x = _mirror_coordinates(x, width)
    y = _mirror_coordinates(y, height)
    top, left, bottom, right = map(math.floor, torch.stack([y.min(), x.min(), y.max(), x.max()]).tolist())
    box = Box(top, left, bottom + 1, right + 1).pad(BICUBIC_RADIUS, (height, width))
    image = samples_to_float(box.crop(samples).to(x.device))
    grid = torch.stack([(x + (0.5 - box.left)) * (2 / box.size[1]), (y + (0.5 - box.top)) * (2 / box.size[0])], -1) - 1
    if len(samples) == 3:
        return sample_image(image[None], grid[None])[0]
    warped = sample_image(torch.cat([image[:3] * image[3:], image[3:]])[None], grid[None])[0]
    return torch.cat([warped[:3] / warped[3:].clamp_min(1e-3), warped[3:]]).clamp_(0, 1)


def _mirror_coordinates(coordinates: Tensor, length: int) -> Tensor:
    return (length - 0.5 - ((coordinates + 0.5).abs_() - length).abs_()).clamp_(0, length - 1)
