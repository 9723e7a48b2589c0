"""A user's mask at the working size and the latent size, and the weight with which a frame is pasted through it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import PIXELS_PER_TOKEN_SIDE, Size, resize
from ..images.strips import resize_in_strips
from .validation import MASK_NOISE_FLOOR


@dataclass(frozen=True, eq=False)
class WorkingMask:
    """A mask acts once: the sampler applies `latent_mask`, and the paste applies only the remaining factor."""

    latent_mask: Tensor  # [1, 1, h / 16, w / 16]: the maximum in each token, so that a thin stroke is kept
    feather_weights: Tensor  # [1, 1, h, w]: 0 at the mask's edge, 1 inside
    paste_weight: Tensor  # [1, 1, h, w]

    @classmethod
    def create(cls, mask: Tensor, size: Size, feather: int, has_sampler: bool) -> Self:
        """Reduce `mask` [H, W] to the working `size`, fading its edge inward over `feather` pixels.

        Without a sampler, the paste applies the whole mask.
        """
        maxima = remove_mask_noise(F.adaptive_max_pool2d(mask[None, None], size))
        latent_mask = F.max_pool2d(maxima, PIXELS_PER_TOKEN_SIDE) if has_sampler else torch.ones(1, 1, 1, 1)
        feather_weights = _compute_feather_weights(maxima[0, 0].numpy() > 0, feather)[None, None]
        resized = resize_in_strips(mask[None], size, "bilinear", remove_mask_noise)
        paste_weight = compute_paste_weight(resized, resize(latent_mask, size, "bilinear"), feather_weights)
        return cls(latent_mask, feather_weights, paste_weight)


def remove_mask_noise(mask: Tensor) -> Tensor:
    """Set values up to `MASK_NOISE_FLOOR` to 0, and clamp to 1. Values rise continuously, so a gradient has no step."""
    return torch.minimum(mask, 2 * (mask - MASK_NOISE_FLOOR)).clamp_(0, 1)


def compute_paste_weight(mask: Tensor, latent_mask: Tensor, feather_weights: Tensor) -> Tensor:
    """Return the part of `mask` that the sampler did not apply, feathered. All three have the same size."""
    return (mask / latent_mask.clamp_min(1e-6)).clamp_(0, 1).mul_(feather_weights)


def _compute_feather_weights(is_masked: np.ndarray, feather: int) -> Tensor:
    if not feather or is_masked.all():
        return torch.ones(is_masked.shape)
    depth = (scipy.ndimage.distance_transform_edt(is_masked) - 0.5).clip(0, feather)
    max_depth = scipy.ndimage.maximum_filter(depth, 2 * feather + 1).clip(min=0.5)  # a thin stroke still reaches 1
    return torch.from_numpy(depth / max_depth).float()
