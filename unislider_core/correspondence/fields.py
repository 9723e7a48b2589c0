"""Sampling and filtering of images and displacement fields, with operations that every device supports."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images import warping
from ..images.geometry import Size, get_image_size, resize

MIN_GRID_SIDE = 4  # second differences need 3 cells


def compute_grid_size(image: Tensor, side: float) -> Size:
    """Return the size with the aspect ratio of `image` and an area of about `side`²."""
    height, width = image.shape[-2:]
    scale = side / (height * width) ** 0.5
    return max(MIN_GRID_SIDE, round(height * scale)), max(MIN_GRID_SIDE, round(width * scale))


def make_grid(like: Tensor) -> Tensor:
    """Return the (x, y) coordinates [1, 2, H, W] of the cell centres of `like`, in `grid_sample` units."""
    return warping.make_grid(get_image_size(like), like.device)


def get_cell_size(like: Tensor) -> Tensor:
    """Return the width and height [1, 2, 1, 1] of one cell of `like`, in `grid_sample` units."""
    return like.new_tensor([2 / like.shape[-1], 2 / like.shape[-2]]).view(1, 2, 1, 1)


def sample_bilinear(tensor: Tensor, coordinates: Tensor) -> Tensor:
    """Sample `tensor` at `coordinates` [B, 2, H, W], repeating its border."""
    limit = 1 - get_cell_size(tensor) / 2
    return F.grid_sample(tensor, coordinates.clamp(-limit, limit).permute(0, 2, 3, 1), align_corners=False)


def resize_bilinear(tensor: Tensor, size: Size | torch.Size) -> Tensor:
    return resize(tensor, size, "bilinear")


def blur_by_resizing(tensor: Tensor, factor: int) -> Tensor:
    """Remove the detail below `factor` pixels. On a CPU it is many times faster than a convolution."""
    size = tensor.shape[-2:]
    return resize_bilinear(resize_bilinear(tensor, (-(-size[0] // factor), -(-size[1] // factor))), size)


def apply_smoothstep(tensor: Tensor, low: float, high: float) -> Tensor:
    """Return exactly 0 up to `low`, 1 from `high`, and a smooth ramp between them."""
    ramp = ((tensor - low) / (high - low)).clamp(0, 1)
    return ramp * ramp * (3 - 2 * ramp)
