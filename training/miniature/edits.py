"""The miniature's instructions, and their target images, computed by code."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur, rgb_to_grayscale

type EditFn = Callable[[Tensor, Tensor], Tensor]  # (images [B, 3, H, W], strengths [B, 1, 1, 1]) -> images


def _make_colour(like: Tensor, *colour: float) -> Tensor:
    return like.new_tensor(colour).view(1, 3, 1, 1)


def _convert_to_grey(images: Tensor) -> Tensor:
    return rgb_to_grayscale(images).expand_as(images)


def apply_black_and_white(images: Tensor, strength: Tensor) -> Tensor:
    return images.lerp(torch.sigmoid(8 * (_convert_to_grey(images) - 0.45)), strength)


def apply_night(images: Tensor, strength: Tensor) -> Tensor:
    night = images.lerp(_convert_to_grey(images), 0.7) ** 1.8 * _make_colour(images, 0.22, 0.32, 0.6)
    return images.lerp(night, strength)


def apply_fog(images: Tensor, strength: Tensor) -> Tensor:
    fog = gaussian_blur(images, [11, 11], [2.0, 2.0]).lerp(_make_colour(images, 0.8, 0.82, 0.85), 0.72)
    return images.lerp(fog, strength)


def apply_sepia(images: Tensor, strength: Tensor) -> Tensor:
    sepia = _convert_to_grey(images) * _make_colour(images, 0.8, 0.7, 0.5) + _make_colour(images, 0.18, 0.1, 0.03)
    return images.lerp(sepia, strength)


def apply_ripple(images: Tensor, strength: Tensor) -> Tensor:
    """Shift rows horizontally by up to 8 pixels: an edit with motion, on which a cross-fade ghosts."""
    height, width = images.shape[2:]
    rows = torch.arange(height, device=images.device)
    offsets = strength.view(-1, 1, 1) * 4 * (1 - torch.cos(rows * math.tau / 16))[:, None]
    identity = torch.eye(2, 3, device=images.device).expand(len(images), 2, 3)
    grid = F.affine_grid(identity, list(images.shape), align_corners=False)
    grid[..., 0] -= 2 * offsets / width
    return F.grid_sample(images, grid, mode="bicubic", padding_mode="border", align_corners=False).clamp(0, 1)


EDITS: dict[str, EditFn] = {
    "Make it black and white": apply_black_and_white,
    "Make it night": apply_night,
    "Add fog": apply_fog,
    "Make it sepia": apply_sepia,
    "Make it ripple": apply_ripple,
    "keep the image the same": lambda images, _: images,
}


def apply_edits_by_chunk(images: Tensor, strengths: Tensor) -> Tensor:
    """Split the batch into one chunk for each of `EDITS`, and apply them in order."""
    chunks = zip(EDITS.values(), images.chunk(len(EDITS)), strengths.chunk(len(EDITS)), strict=True)
    return torch.cat([edit(chunk, strength) for edit, chunk, strength in chunks])
