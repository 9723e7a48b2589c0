"""Drift: the shift, zoom and tint that a model applies to the part of an image that it was not asked to change."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..images.geometry import MIN_WORKING_SIDE, get_image_size, limit_size_to_area, resize
from .alignment import compute_valid_mask, estimate_motion, warp_image
from .colour import estimate_tint

MAX_ANALYSIS_PIXELS = 512 * 512


@dataclass(frozen=True, eq=False)
class Drift:
    motion: Tensor  # [4], see `estimate_motion`
    gain: Tensor  # [1, 3, 1, 1]
    offset: Tensor  # [1, 3, 1, 1]

    @classmethod
    def estimate(cls, frame: Tensor, source: Tensor, weights: Tensor) -> Self:
        """Fit the drift of `frame` from `source` on the pixels that `weights` selects. All are [1, C, H, W]."""
        frame, source = (resize_for_analysis(image) for image in (frame, source))
        weights = resize_for_analysis(weights).clamp(0, 1)
        motion = estimate_motion(frame, source, weights)
        return cls(motion, *estimate_tint(warp_image(frame, motion), source, weights))

    def correct(self, frame: Tensor, source: Tensor) -> Tensor:
        """Undo the drift of `frame`. Border pixels that the drift moved out of the frame are taken from `source`."""
        corrected = (self.gain * warp_image(frame, self.motion) + self.offset).clamp(0, 1)
        return torch.where(compute_valid_mask(frame, self.motion), corrected, source)


def resize_for_analysis(image: Tensor) -> Tensor:
    """Resize `image` [1, C, H, W] to the range of sizes for which the drift and region thresholds hold."""
    size = limit_size_to_area(get_image_size(image), MAX_ANALYSIS_PIXELS)
    return resize(image, [max(MIN_WORKING_SIDE, side) for side in size], "bilinear")
