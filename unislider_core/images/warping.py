"""Resampling of an image at displaced coordinates.

An offset field [1, 2, h, w] holds (x, y) in `grid_sample`'s units: pixel q of the result is the image at q + offset(q).
It may have any resolution.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import Box, Size, get_image_size, resize
from .source_image import samples_to_float

CPU_BLOCK_WIDTH = 1024  # a narrow block reads few rows that it does not need, and is skipped if nothing in it moves
SHARPENING = 0.75  # at a shift of half a pixel, this gives the weights of `grid_sample`'s bicubic kernel
MIN_VISIBLE_OFFSET = 0.02  # pixels


def make_grid(size: Size, device: torch.device) -> Tensor:
    """Return the coordinates [1, 2, h, w] of the pixel centres of an image of `size`."""
    y, x = ((2 * torch.arange(side, device=device) + 1) / side - 1 for side in size)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def warp_image(image: Tensor, offset: Tensor | None) -> Tensor:
    """Warp `image` [1, C, H, W] by `offset`. None or zero returns `image` itself."""
    if offset is None or not offset.any():
        return image
    size = get_image_size(image)
    pixel_offset = convert_offset_to_pixels(resize(offset.to(image.device), size, "bilinear"), size)[0]
    return _interpolate(image[0], _compute_coordinates(Box(0, 0, *size), pixel_offset))[None]


def convert_offset_to_pixels(offset: Tensor, size: Size) -> Tensor:
    return offset * offset.new_tensor(size[::-1])[:, None, None] / 2


def warp_strip(samples: Tensor, strip: Box, pixel_offset: Tensor | None, device: torch.device) -> Tensor:
    """Return `strip` of `samples` [3 or 4, H, W] as float32, warped by `pixel_offset` [2, rows, columns] in pixels.

    Only the samples that are read are converted. Colours under transparent pixels do not spread.
    """
    if pixel_offset is None:
        return samples_to_float(strip.crop(samples).to(device).contiguous())
    result = torch.empty(len(samples), *strip.size, device=device)
    block_width = CPU_BLOCK_WIDTH if device.type == "cpu" else strip.size[1]
    for left in range(0, strip.size[1], block_width):
        block = Box(0, left, strip.size[0], min(left + block_width, strip.size[1]))
        offset = block.crop(pixel_offset)
        box = block.translate(strip.top, strip.left)
        if max(-offset.amin(), offset.amax()) > MIN_VISIBLE_OFFSET:
            block.crop(result).copy_(_interpolate_samples(samples, _compute_coordinates(box, offset)))
        else:
            block.crop(result).copy_(warp_strip(samples, box, None, device))
    return result


def _compute_coordinates(box: Box, pixel_offset: Tensor) -> Tensor:
    """Return (x, y) in pixels [2, rows + 2, columns + 2] for `box` and a margin of one pixel."""
    coordinates = F.pad(pixel_offset, [1] * 4, mode="replicate")
    coordinates[0] += torch.arange(box.left - 1, box.right + 1, device=coordinates.device)
    coordinates[1] += torch.arange(box.top - 1, box.bottom + 1, device=coordinates.device)[:, None]
    return coordinates


def _interpolate_samples(samples: Tensor, coordinates: Tensor) -> Tensor:
    size = get_image_size(samples)
    (left, top), (right, bottom) = (
        torch.stack([coordinates.amin((1, 2)), coordinates.amax((1, 2))]).floor().int().tolist()
    )
    mirrored_box = Box(2 * size[0] - bottom, 2 * size[1] - right, -top, -left)  # what is read past the borders
    box = Box(top, left, bottom, right).union(mirrored_box).pad(3, size)
    image = samples_to_float(box.crop(samples).to(coordinates.device))
    coordinates = coordinates.sub_(coordinates.new_tensor([box.left, box.top])[:, None, None])
    if len(samples) == 3:
        return _interpolate(image, coordinates)
    warped = _interpolate(torch.cat([image[:3] * image[3:], image[3:]]), coordinates)
    return torch.cat([warped[:3] / warped[3:].clamp_min(1e-3), warped[3:]]).clamp_(0, 1)


def _interpolate(image: Tensor, coordinates: Tensor) -> Tensor:
    """Sample `image` [C, H, W] at `_compute_coordinates`, mirrored at its borders, and drop the margin.

    Bilinear sampling at the fraction f blurs in proportion to f (1 - f), which a second difference undoes. That is as
    sharp as bicubic sampling, and faster on a CPU.
    """
    scale = 2 / coordinates.new_tensor(get_image_size(image)[::-1])[:, None, None]
    grid = coordinates.mul(scale).add_(scale / 2 - 1).movedim(0, -1)
    result = F.grid_sample(image[None], grid[None], "bilinear", "reflection", align_corners=False)[0]
    fraction = coordinates.frac_().abs_()  # f (1 - f) is symmetric
    weights = fraction.addcmul_(fraction, fraction, value=-1)
    neighbours = result[..., :-2].lerp(result[..., 2:], 0.5)
    result = result[..., 1:-1].addcmul(neighbours.sub_(result[..., 1:-1]), weights[0, :, 1:-1], value=-2 * SHARPENING)
    neighbours = result[:, :-2].lerp(result[:, 2:], 0.5)
    return result[:, 1:-1].addcmul(neighbours.sub_(result[:, 1:-1]), weights[1, 1:-1, 1:-1], value=-2 * SHARPENING)
