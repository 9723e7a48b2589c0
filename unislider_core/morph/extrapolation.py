"""Continuation of an edit's low-frequency colour change past an end of its path."""

import torch
from torch import Tensor

from ..images.geometry import box_blur, get_image_size, limit_size_to_area, resize

ANALYSIS_PIXELS = 160 * 160
WINDOW_RADIUS = 6  # at the analysis size
LOGIT_MARGIN = 0.06  # keeps the logit of black and white finite, and the change near them moderate
TEXTURE_NOISE_VARIANCE = 1e-3  # of the logit
COLOUR_RIDGE = 0.02
MIN_WEIGHT = 0.01  # where a window has less corresponding content than this, its change fades to 0


def extrapolate_colour(near: Tensor, far: Tensor, factor: float) -> Tensor:
    """Return `near` with `factor` times its change of colour from `far` added. Both are [1, 3, h, w], and aligned.

    The change is a locally linear function of the logit of `near` (He et al., "Guided Image Filtering"), so it follows
    the edges of `near` and does not clip. It is fitted only where both images have the same structure, so an object
    that only one of them holds leaves no negative image.
    """
    size = get_image_size(near)
    guide, other = (
        _convert_to_logit(resize(image, limit_size_to_area(size, ANALYSIS_PIXELS), "bilinear")) for image in (near, far)
    )
    weights = _compute_structure_agreement(guide, other)
    total_weight = _blur_window(weights)

    def average(image: Tensor) -> Tensor:
        return _blur_window(weights * image) / total_weight.clamp_min(1e-8)

    change = guide - other
    guide_mean = average(guide)
    change_mean = average(change)
    gain = (average(guide * change) - guide_mean * change_mean) / (average(guide**2) - guide_mean**2 + COLOUR_RIDGE)
    coefficients = torch.cat([gain.clamp(-1, 1), change_mean - gain.clamp(-1, 1) * guide_mean], 1)
    confidence = total_weight / (total_weight + MIN_WEIGHT)
    gain, offset = resize(box_blur(factor * confidence * coefficients, 2), size, "bilinear").chunk(2, 1)
    logit = _convert_to_logit(near)
    return ((logit + gain * logit + offset).sigmoid() * (1 + 2 * LOGIT_MARGIN) - LOGIT_MARGIN).clamp_(0, 1)


def _convert_to_logit(image: Tensor) -> Tensor:
    return ((image.clamp(0, 1) + LOGIT_MARGIN) / (1 + 2 * LOGIT_MARGIN)).logit()


def _compute_structure_agreement(first: Tensor, second: Tensor) -> Tensor:
    """Return [1, 1, h, w]: 1 where the textures correlate or both are flat, and 0 near any that do not."""
    first, second = (grey - box_blur(grey) for grey in (image.mean(1, keepdim=True) for image in (first, second)))
    covariance, first_variance, second_variance = (
        box_blur(product, 2) + TEXTURE_NOISE_VARIANCE for product in (first * second, first**2, second**2)
    )
    return (covariance / (first_variance * second_variance).sqrt()).clamp(0, 1) ** 6


def _blur_window(image: Tensor) -> Tensor:
    return box_blur(box_blur(image, WINDOW_RADIUS), WINDOW_RADIUS)
