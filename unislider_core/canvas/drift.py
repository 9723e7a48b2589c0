"""Drift: the shift, zoom and tint that a model applies to the part of an image that it was not asked to change."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import MIN_WORKING_SIDE, Size, box_blur, get_image_size, limit_size_to_area, resize
from ..images.warping import make_grid

MAX_ANALYSIS_PIXELS = 512 * 512

MAX_MOTION = 0.06  # in grid coordinates: a shift of 3% of the side, and a zoom of 6%
PYRAMID_FACTORS = (8, 4, 2)
MOTION_ITERATIONS_PER_LEVEL = 4
MOTION_DAMPING = 0.1  # keeps the motion at 0 where the image has no structure

MAX_GAIN_DEVIATION = 0.2
MAX_OFFSET = 0.12
TINT_ITERATION_COUNT = 12
TINT_RIDGE = 1e-3  # keeps the gain at 1 on a flat background, whose only variance is noise


@dataclass(frozen=True, eq=False)
class Drift:
    motion: Tensor  # [4]: the frame is sampled at grid * (1 + motion[2:]) + motion[:2]
    gain: Tensor  # [1, 3, 1, 1]
    offset: Tensor  # [1, 3, 1, 1]

    @classmethod
    def estimate(cls, frame: Tensor, source: Tensor, weights: Tensor) -> Self:
        """Fit the drift of `frame` from `source` on the pixels that `weights` selects. All are [1, C, H, W]."""
        frame, source = (resize_for_analysis(image) for image in (frame, source))
        weights = resize_for_analysis(weights).clamp(0, 1)
        motion = _estimate_motion(frame, source, weights)
        return cls(motion, *_estimate_tint(warp_affine(frame, motion), source, weights))

    def select(self, *, motion: bool, tint: bool) -> Self:
        """Return a drift that has only the selected components."""
        return type(self)(self.motion * motion, self.gain**tint, self.offset * tint)

    def undo(self, frame: Tensor) -> Tensor:
        return (self.gain * warp_affine(frame, self.motion) + self.offset).clamp(0, 1)

    def correct(self, frame: Tensor, source: Tensor) -> Tensor:
        """`undo`, with the border pixels that the drift moved out of `frame` taken from `source`."""
        is_inside = _make_sampling_grid(frame, self.motion).abs().amax(-1) <= 1
        return torch.where(is_inside, self.undo(frame), source)


def compute_affine_offset(motion: Tensor, size: Size) -> Tensor:
    """Return `Drift.motion` as an offset field [1, 2, *size]."""
    return make_grid(size, motion.device) * motion[2:, None, None] + motion[:2, None, None]


def warp_affine(image: Tensor, motion: Tensor) -> Tensor:
    """Sample `image` [1, C, H, W] bicubically under `Drift.motion`. It is mirrored at its borders, not streaked."""
    device = "cpu" if image.is_mps else image.device  # MPS has no bicubic grid_sample before torch 2.11
    grid = _make_sampling_grid(image, motion.to(device))
    return F.grid_sample(image.to(device), grid, "bicubic", "reflection", align_corners=False).to(image.device)


def resize_for_analysis(image: Tensor) -> Tensor:
    """Resize `image` [1, C, H, W] to the range of sizes for which the drift and region thresholds hold."""
    size = limit_size_to_area(get_image_size(image), MAX_ANALYSIS_PIXELS)
    return resize(image, [max(MIN_WORKING_SIDE, side) for side in size], "bilinear")


def _estimate_motion(frame: Tensor, source: Tensor, weights: Tensor) -> Tensor:
    """Fit (shift x, shift y, zoom x, zoom y) from `frame` to `source` by coarse-to-fine Gauss-Newton."""
    motion = frame.new_zeros(4)
    damping = MOTION_DAMPING * torch.eye(4, device=frame.device)
    for factor in PYRAMID_FACTORS:
        moving, fixed = (_compute_band_pass(image, factor) for image in (frame, source))
        level_weights = F.avg_pool2d(weights, factor).flatten()
        height, width = get_image_size(fixed)
        grid = make_grid((height, width), fixed.device)[0].movedim(0, -1)
        for _ in range(MOTION_ITERATIONS_PER_LEVEL):
            warped = warp_affine(moving, motion)
            gradient_y, gradient_x = torch.gradient((warped + fixed)[0, 0] / 2)
            gradient = torch.stack([gradient_x * width / 2, gradient_y * height / 2], dim=-1)
            jacobian = torch.cat([gradient, gradient * grid], dim=-1).flatten(0, 1)
            residual = (fixed - warped).flatten()
            weighted = jacobian.T * _compute_robust_weights(residual, level_weights)
            step = torch.linalg.inv_ex(weighted @ jacobian + damping).inverse @ (weighted @ residual)
            motion = (motion + step).clamp(-MAX_MOTION, MAX_MOTION)
    return motion


def _estimate_tint(frame: Tensor, source: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a gain and an offset, each [1, 3, 1, 1], so that gain * `frame` + offset approximates `source`."""
    frame, source, weights = (F.avg_pool2d(image, 4).flatten(2) for image in (frame, source, weights))
    gain = torch.ones_like(frame[..., :1])
    offset = torch.zeros_like(gain)
    for _ in range(TINT_ITERATION_COUNT):
        residual = (gain * frame + offset - source).square().sum(1, keepdim=True).sqrt()
        robust_weights = _compute_robust_weights(residual, weights)
        robust_weights = robust_weights / robust_weights.sum().clamp_min(1e-6)
        frame_mean = (robust_weights * frame).sum(2, keepdim=True)
        source_mean = (robust_weights * source).sum(2, keepdim=True)
        covariance = (robust_weights * (frame - frame_mean) * (source - source_mean)).sum(2, keepdim=True)
        variance = (robust_weights * (frame - frame_mean) ** 2).sum(2, keepdim=True)
        gain = (covariance + TINT_RIDGE) / (variance + TINT_RIDGE)
        gain = gain.clamp(1 - MAX_GAIN_DEVIATION, 1 + MAX_GAIN_DEVIATION)
        offset = (source_mean - gain * frame_mean).clamp(-MAX_OFFSET, MAX_OFFSET)
    return gain[..., None], offset[..., None]


def _compute_robust_weights(residual: Tensor, weights: Tensor) -> Tensor:
    """Multiply `weights` by Geman-McClure weights of `residual`, whose scale is its weighted geometric mean.

    Pixels that the edit changed have large residuals, so a fit rests on the others. There is no threshold, so the fit
    changes continuously from one frame to the next.
    """
    scale = ((weights * (residual.abs() + 1e-4).log()).sum() / weights.sum().clamp_min(1e-6)).exp()
    return weights * (1 + (residual / (2 * scale + 2e-3)) ** 2) ** -2


def _compute_band_pass(image: Tensor, factor: int) -> Tensor:
    grey = box_blur(F.avg_pool2d(image.mean(1, keepdim=True), factor))
    return grey - box_blur(grey, 3)


def _make_sampling_grid(image: Tensor, motion: Tensor) -> Tensor:
    size = get_image_size(image)
    return (make_grid(size, motion.device) + compute_affine_offset(motion, size)).movedim(1, -1)
