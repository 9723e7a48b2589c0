"""Resampling of an image at arbitrary coordinates."""

import torch.nn.functional as F
from torch import Tensor


def sample_image(image: Tensor, grid: Tensor) -> Tensor:
    """Sample `image` [B, C, H, W] bicubically at `grid` [B, h, w, 2], whose x and y are clamped to -1..1."""
    device = "cpu" if image.is_mps else image.device  # MPS has no bicubic grid_sample before torch 2.11
    grid = grid.to(device).clamp(-1, 1)
    samples = F.grid_sample(image.to(device), grid, mode="bicubic", padding_mode="reflection", align_corners=False)
    return samples.to(image.device)
