"""Sampling and filtering of images and displacement fields, with operations that every device supports."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import Size

MIN_GRID_SIDE = 4  # second differences need 3 cells


def compute_grid_size(image: Tensor, side: float) -> Size:
    """Return the size with the aspect ratio of `image` and an area of about `side`²."""
    height, width = image.shape[-2:]
    scale = side / (height * width) ** 0.5
    return max(MIN_GRID_SIDE, round(height * scale)), max(MIN_GRID_SIDE, round(width * scale))


def make_grid(like: Tensor) -> Tensor:
    """Return the (x, y) coordinates [1, 2, H, W] of the cell centres of `like`, in `grid_sample` units."""
    y, x = ((2 * torch.arange(count, device=like.device) + 1) / count - 1 for count in like.shape[-2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def get_cell_size(like: Tensor) -> Tensor:
    """Return the width and height [1, 2, 1, 1] of one cell of `like`, in `grid_sample` units."""
    return like.new_tensor([2 / like.shape[-1], 2 / like.shape[-2]]).view(1, 2, 1, 1)


def sample_bilinear(tensor: Tensor, coordinates: Tensor) -> Tensor:
    """Sample `tensor` at `coordinates` [B, 2, H, W], repeating its border."""
    limit = 1 - get_cell_size(tensor) / 2
    return F.grid_sample(tensor, coordinates.clamp(-limit, limit).permute(0, 2, 3, 1), align_corners=False)


def resize_bilinear(tensor: Tensor, size: Size | torch.Size) -> Tensor:
    return F.interpolate(tensor, size, mode="bilinear", antialias=size[-1] < tensor.shape[-1])


def blur_gaussian(tensor: Tensor, sigma: float) -> Tensor:
    """Blur by `sigma` cells, repeating the border. Unlike torchvision's, it accepts a tensor smaller than its kernel."""
    radius = int(2.5 * sigma + 0.5)
    kernel = (-0.5 * (torch.arange(-radius, radius + 1, device=tensor.device) / sigma) ** 2).softmax(0)
    channel_count = tensor.shape[1]
    kernel = kernel.repeat(channel_count, 1, 1, 1)
    padded = F.pad(tensor, [radius] * 4, mode="replicate")
    return F.conv2d(F.conv2d(padded, kernel, groups=channel_count), kernel.mT, groups=channel_count)


def apply_smoothstep(tensor: Tensor, low: float, high: float) -> Tensor:
    """Return exactly 0 up to `low`, 1 from `high`, and a smooth ramp between them."""
    ramp = ((tensor - low) / (high - low)).clamp(0, 1)
    return ramp * ramp * (3 - 2 * ramp)
