"""Where each pixel of a frame samples the two keyframes."""

import torch
from torch import Tensor

from .fields import make_grid, sample_bilinear

INVERSION_STEP_COUNT = 16
INVERSION_DAMPING = 0.7
SQUARING_COUNT = 5


def compute_offsets(field: Tensor, weight: float) -> tuple[Tensor, Tensor]:
    """Return (a, b), each like `field`: pixel q of the frame at `weight` samples first(q + a) and second(q + b).

    Outside 0..1, the nearer keyframe flows along its own velocity field. Straight paths would cross there and fold
    the image, which a flow cannot do.
    """
    if weight > 1:
        second_offset, first_offset = compute_offsets(-field, 1 - weight)
        return first_offset, second_offset
    grid = make_grid(field)
    if weight >= 0:
        motion = 2 * _sample_at_weight(field, grid, weight)
        return -weight * motion, (1 - weight) * motion
    motion = 2 * _sample_at_weight(field, grid, 0)
    offset = _integrate_velocity(-weight * motion, grid)
    return offset, offset + sample_bilinear(motion, grid + offset)


def _sample_at_weight(field: Tensor, grid: Tensor, weight: float) -> Tensor:
    """Return v(p) for each q of `grid`, where q = p + (2 weight - 1) v(p), by fixed-point iteration."""
    sampled = field
    for _ in range(INVERSION_STEP_COUNT):
        sampled = torch.lerp(sampled, sample_bilinear(field, grid + (1 - 2 * weight) * sampled), INVERSION_DAMPING)
    return sampled


def _integrate_velocity(velocity: Tensor, grid: Tensor) -> Tensor:
    """Return the displacement after unit time, by scaling and squaring (Arsigny et al., 2006)."""
    offset = velocity / 2**SQUARING_COUNT
    for _ in range(SQUARING_COUNT):
        offset = offset + sample_bilinear(offset, grid + offset)
    return offset
