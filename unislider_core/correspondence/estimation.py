"""The dense correspondence between two images, from coarse to fine."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .data_terms import compute_image_terms, compute_match_terms, make_spring_terms
from .fields import apply_smoothstep, blur_gaussian, compute_grid_size, get_cell_size, make_grid, resize_bilinear
from .matching import PatchMatcher
from .solver import solve_field

# The side of the field in cells, the side of the images in pixels, and the number of solves.
STAGES = [(32, 64, 4), (32, 128, 5), (64, 256, 5), (64, 512, 2)]
SMALL_MOTION_STAGES = [(8, 32, 3), (16, 64, 3), (24, 128, 3), (48, 320, 2)]
MATCH = 0.3
IMAGE = 0.3
PRIOR = 0.02
PRIOR_SCALE = 0.1
INIT = 0.5


@dataclass(frozen=True, eq=False)
class Correspondence:
    """How two images correspond.

    Attributes:
        field: v [1, 2, H, W] on the CPU, as (x, y) in `grid_sample` units: first(p - v) matches second(p + v).
        is_unrelated: Whether the images have so little in common that `field` is 0.
    """

    field: Tensor
    is_unrelated: bool


@torch.no_grad()
def estimate_correspondence(
    first: Tensor, second: Tensor, matcher: PatchMatcher | None = None, mobility: Tensor | None = None
) -> Correspondence:
    """Estimate the correspondence between two sRGB images [1, 3, H, W] of one size.

    Args:
        first: The image at weight 0.
        second: The image at weight 1.
        matcher: Finds large motion. Without it, the motion must be below about 5% of the width.
        mobility: A mask [1, 1, H, W]. The field is 0 wherever it is 0.
    """
    image_side = first[0, 0].numel() ** 0.5
    size = compute_grid_size(first, min(image_side, 512))
    images = torch.cat([resize_bilinear(image, size) for image in (first, second)])
    stages = STAGES if matcher else SMALL_MOTION_STAGES
    field = torch.zeros(1, 2, *compute_grid_size(images, min(stages[0][0], image_side / 4)))
    if (images[0] - images[1]).abs().max() < 2 / 255:
        return Correspondence(field, is_unrelated=False)
    matches = matcher.find_matches(images) if matcher else None
    if matches:
        if matches.confidences.mean() < 0.05:
            return Correspondence(field, is_unrelated=True)
        for scale in (8, 4, 2, 1, 1, 0.5, 0.5):
            field = solve_field(field, compute_match_terms(matches, field, scale), INIT)
    drift = torch.zeros_like(field)
    for field_side, level_side, solve_count in stages:
        level = resize_bilinear(images, compute_grid_size(images, min(level_side, image_side)))
        size = compute_grid_size(images, min(field_side, image_side / 4))
        field, drift = (_resize_field(tensor, size) for tensor in (field, drift))
        for _ in range(solve_count):
            terms = IMAGE * compute_image_terms(level, field)
            drift = _fit_drift(field, terms)
            if matches:
                terms += MATCH * 64 / level_side * compute_match_terms(matches, field, size[0] / 64)
            deviation = field - drift
            terms += make_spring_terms(PRIOR / (1 + deviation.square().sum(1, True) / PRIOR_SCALE**2), deviation)
            field = solve_field(field, terms)
    drift = _fit_drift(field, terms)
    deviation = field - drift
    field = drift + deviation * apply_smoothstep(blur_gaussian(deviation.norm(dim=1, keepdim=True), 1.5), 0.02, 0.05)
    field = field * get_cell_size(field)
    if mobility is not None:
        is_fixed = F.adaptive_max_pool2d((mobility.cpu() == 0).float(), size)
        field *= apply_smoothstep(1 - blur_gaussian(F.max_pool2d(is_fixed, 3, 1, 1), 1), 0.5, 1) * (
            1 - F.max_pool2d(is_fixed, 3, 1, 1)
        )
    return Correspondence(field, is_unrelated=False)


def _resize_field(field: Tensor, size: tuple[int, int]) -> Tensor:
    resized = resize_bilinear(field * get_cell_size(field), size)
    return resized / get_cell_size(resized)


def _fit_drift(field: Tensor, terms: Tensor) -> Tensor:
    """Return the affine field that most of the evidence follows, or 0."""
    basis = F.pad(make_grid(field)[0].flatten(1).T, (0, 1), value=1)
    values = field[0].flatten(1).T
    evidence = (terms[0, 0] + terms[0, 2]).flatten()[:, None].sqrt()
    weights = evidence
    for scale in (0.8, 0.4, 0.2, 0.1, 0.05, 0.05):
        drift = basis @ torch.linalg.solve(
            basis.T @ (weights * basis) + 1e-4 * torch.eye(3), basis.T @ (weights * values)
        )
        weights = evidence / (1 + (values - drift).square().sum(1, True) / scale**2) ** 2
    if weights.sum() < 0.4 * evidence.sum() or drift.abs().max() < 0.04:
        return torch.zeros_like(field)
    return drift.T.reshape(field.shape)
