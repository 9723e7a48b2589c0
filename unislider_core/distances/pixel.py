"""Distances that need no download."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Distance


class RmseDistance(Distance):
    is_squared = False

    def embed(self, images: Tensor) -> Tensor:
        return images.flatten(1)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.linalg.vector_norm(first - second, dim=-1) / first.shape[-1] ** 0.5


class HistogramDistance(Distance):
    """The share of pixels that would have to change bins, in a soft 8 x 8 x 8 histogram of colours."""

    is_squared = False

    def embed(self, images: Tensor) -> Tensor:
        colours = F.interpolate(images, (128, 128), mode="bilinear", antialias=True).clamp(0, 1).flatten(2)
        shares = F.relu(1 - (7 * colours[..., None] - torch.arange(8, device=images.device)).abs())
        return torch.einsum("npr,npg,npb->nrgb", *shares.unbind(1)).flatten(1) / colours.shape[2]

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        return (first - second).abs().sum(-1) / 2
