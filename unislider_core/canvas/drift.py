"""Drift: the shift, zoom and tint that a model applies to the part of an image that it was not asked to change."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import MIN_WORKING_SIDE, box_blur, get_image_size, limit_size_to_area, resize
from ..images.warping import sample_image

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
        return cls(motion, *_estimate_tint(_warp_image(frame, motion), source, weights))

    def correct(self, frame: Tensor, source: Tensor) -> Tensor:
        """Undo the drift of `frame`. Border pixels that the drift moved out of the frame are taken from `source`."""
        grid = _make_grid(frame, self.motion)
        corrected = (self.gain * sample_image(frame, grid) + self.offset).clamp(0, 1)
        return torch.where(grid.abs().amax(-1) <= 1, corrected, source)


def align_image(frame: Tensor, source: Tensor, editable_mask: Tensor) -> Tensor:
    """Warp `frame` onto `source` inside `editable_mask`. All are [1, C, H, W]."""
    return frame.lerp(_warp_image(frame, _estimate_motion(frame, source, editable_mask)), editable_mask)


def match_colour(frame: Tensor, source: Tensor, editable_mask: Tensor) -> Tensor:
    """Match the colours of `frame` to `source` inside `editable_mask`. All are [1, C, H, W]."""
    gain, offset = _estimate_tint(frame, source, editable_mask)
    return frame.lerp(gain * frame + offset, editable_mask)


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
        grid = _make_grid(fixed, torch.zeros_like(motion))[0]
        for _ in range(MOTION_ITERATIONS_PER_LEVEL):
            warped = _warp_image(moving, motion)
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


def _warp_image(image: Tensor, motion: Tensor) -> Tensor:
    return sample_image(image, _make_grid(image, motion))


def _make_grid(image: Tensor, motion: Tensor) -> Tensor:
    affine_matrix = torch.cat([torch.diag(1 + motion[2:]), motion[:2, None]], dim=1)
    return F.affine_grid(affine_matrix[None], [1, 1, *get_image_size(image)], align_corners=False)
