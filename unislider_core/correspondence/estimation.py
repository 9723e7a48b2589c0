"""The dense correspondence between two images, from coarse to fine."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from ..images.geometry import box_blur
from .data_terms import (
    compute_cauchy_weights,
    compute_image_terms,
    compute_match_terms,
    compute_rigidity,
    compute_structure_correlation,
    compute_support,
    make_spring_terms,
)
from .fields import apply_smoothstep, compute_grid_size, get_cell_size, make_grid, resize_bilinear
from .matching import Matches, PatchMatcher
from .solver import MAX_STRAIN, solve_field

# Each level is the side of the field in cells, the side of the images in pixels, and the number of solves.
LEVELS = [(28, 40, 3), (32, 64, 4), (32, 128, 4), (48, 256, 4), (64, 512, 2)]
SMALL_MOTION_LEVELS = [(8, 32, 3), (16, 64, 3), (24, 128, 3), (40, 320, 2)]
MIN_CELL_PIXELS = 4
MATCH_TOLERANCES = (8, 4, 2, 1, 1)  # in patches, one for each solve
MAX_MATCHED_SIDE = 64  # the finest level at which matches can start a motion
IMAGE_WEIGHT = 0.3
MATCH_WEIGHT = 0.3
STILLNESS_WEIGHT = 0.02
BORDER_WEIGHT = 0.03  # motion across the border samples outside the image
MIN_DRIFT_COVERAGE = 0.04  # the share of the image that must follow an affine motion for the rest to follow it too
IDENTITY_TOLERANCE = 2 / 255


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
    levels = LEVELS if matcher else SMALL_MOTION_LEVELS
    size = compute_grid_size(first, min(first[0, 0].numel() ** 0.5, levels[-1][1]))
    images = torch.cat([resize_bilinear(image, size) for image in (first, second)])
    still_field = torch.zeros(1, 2, *compute_grid_size(images, 8))
    if (images[0] - images[1]).abs().max() < IDENTITY_TOLERANCE:
        return Correspondence(still_field, is_unrelated=False)
    matches = matcher.find_matches(images) if matcher else None
    if matches and _is_unrelated(images, matches):
        return Correspondence(still_field, is_unrelated=True)
    field = _refine_field(images, matches, levels)
    return Correspondence(field if mobility is None else _confine_field(field, mobility), is_unrelated=False)


def _is_unrelated(images: Tensor, matches: Matches) -> bool:
    """Return whether `images` share no distinctive parts, no kind of content, and no layout."""
    correlation = compute_structure_correlation(resize_bilinear(images, compute_grid_size(images, 64)))
    return bool(matches.confidences.mean() < 0.02 and matches.similarities.mean() < 0.5 and correlation < 0.1)


def _fit_matches(matches: Matches) -> tuple[Tensor, Tensor, Tensor]:
    """Return the field that the consistent `matches` describe, its support and its rigidity."""
    field = torch.zeros(1, 2, *matches.features.shape[2:])
    rigidity = torch.zeros_like(field[:, :1])
    for tolerance in MATCH_TOLERANCES:
        field = solve_field(field, compute_match_terms(matches, field, tolerance), rigidity)
        rigidity = compute_rigidity(matches, field, tolerance / 2)
    return field, compute_support(matches, field), rigidity


def _refine_field(images: Tensor, matches: Matches | None, levels: list[tuple[int, int, int]]) -> Tensor:
    """Align the structure of `images`, starting from `matches`. Where neither says more, the field is the drift."""
    image_side = images[0, 0].numel() ** 0.5
    zeros = torch.zeros(1, 1, 1, 1)
    field, support, rigidity = _fit_matches(matches) if matches else (zeros.repeat(1, 2, 1, 1), zeros + 0.5, zeros)
    for field_side, level_side, solve_count in levels:
        level_images = resize_bilinear(images, compute_grid_size(images, min(level_side, image_side)))
        size = compute_grid_size(images, min(field_side, image_side / MIN_CELL_PIXELS))
        field, support, rigidity = (resize_bilinear(tensor, size) for tensor in (field, support, rigidity))
        for _ in range(solve_count):
            image_terms = IMAGE_WEIGHT * compute_image_terms(level_images, field, support)
            deviation = (field - _fit_drift(field, image_terms)) / get_cell_size(field)
            terms = image_terms + make_spring_terms(_compute_stillness(deviation, support), deviation)
            if matches:
                match_weights = MATCH_WEIGHT * support
                if level_side > MAX_MATCHED_SIDE:  # their noise would show, so they only hold motion already found
                    motion = deviation.norm(dim=1, keepdim=True) * matches.features.shape[2] / size[0]  # in patches
                    match_weights *= MAX_MATCHED_SIDE / level_side * apply_smoothstep(motion, 0.15, 0.3)
                terms += match_weights * compute_match_terms(matches, field, 0.5)
            field = solve_field(field, terms, rigidity)
        if level_side >= image_side:
            break
    return _suppress_noise(field, image_terms)


def _compute_stillness(deviation: Tensor, support: Tensor) -> Tensor:
    """Return how strongly each cell is pulled back to the drift. The pull weakens with `deviation`, in cells."""
    weights = compute_cauchy_weights(deviation, 0.1) + (1 - support) * compute_cauchy_weights(deviation, 0.5)
    return STILLNESS_WEIGHT * weights + F.pad(torch.zeros_like(support)[..., 1:-1, 1:-1], [1] * 4, value=BORDER_WEIGHT)


def _fit_drift(field: Tensor, image_terms: Tensor) -> Tensor:
    """Return the affine motion of the whole image, or 0 unless it explains `field` clearly better than 0 does."""
    cell_size = get_cell_size(field)
    basis = F.pad(make_grid(field)[0].flatten(1).T, (0, 1), value=1)
    values = (field / cell_size)[0].flatten(1).T
    evidence = (image_terms[0, 0] + image_terms[0, 2]).reshape(-1, 1).sqrt()
    weights = evidence
    for scale in (0.8, 0.4, 0.2, 0.1, 0.05, 0.05):
        weighted_basis = (weights * basis).T
        drift = basis @ torch.linalg.solve(weighted_basis @ basis + 1e-3 * torch.eye(3), weighted_basis @ values)
        weights = evidence * compute_cauchy_weights(values - drift, scale) ** 2
    still_weights = evidence * compute_cauchy_weights(values, scale) ** 2
    coverage = (weights / (evidence + 0.3)).mean()
    is_drifting = coverage > MIN_DRIFT_COVERAGE and weights.sum() > 1.5 * still_weights.sum()
    return is_drifting * drift.T.reshape(field.shape) * cell_size


def _suppress_noise(field: Tensor, image_terms: Tensor) -> Tensor:
    """Return `field`, smoothly upsampled, and equal to the drift wherever the difference would not be visible."""
    size = (2 * field.shape[2], 2 * field.shape[3])
    drift = _fit_drift(field, image_terms)
    deviation = field - drift
    visibility = (3 * (image_terms[:, :1] + image_terms[:, 2:3])).clamp(0.3, 1)
    magnitude = box_blur(visibility * (deviation / get_cell_size(field)).norm(dim=1, keepdim=True), 1)
    deviation = deviation * apply_smoothstep(magnitude, 0.03, 0.06)
    return resize_bilinear(drift, size) + box_blur(resize_bilinear(deviation, size), 1)


def _confine_field(field: Tensor, mobility: Tensor) -> Tensor:
    """Limit the motion to a fraction of the distance to the nearest cell where `mobility` is 0."""
    is_fixed = F.adaptive_max_pool2d((mobility == 0).cpu().float(), field.shape[-2:])
    if not is_fixed.any():
        return field
    distances = torch.from_numpy(distance_transform_edt(is_fixed[0, 0].numpy() == 0)).float()
    limits = MAX_STRAIN * (distances - 1.5).relu()  # the margin covers bilinear sampling
    magnitudes = (field / get_cell_size(field)).norm(dim=1, keepdim=True)
    return field * limits / (limits**4 + magnitudes**4 + 1e-12) ** 0.25
