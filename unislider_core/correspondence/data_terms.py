"""The costs that a field minimizes. Terms [1, 5, H, W] are each cell's Hessian (xx, xy, yy) and gradient (x, y).

Fields are in `grid_sample` units, and terms are in cells.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import box_blur
from .fields import (
    apply_smoothstep,
    blur_by_resizing,
    get_cell_size,
    make_grid,
    resize_bilinear,
    sample_bilinear,
)
from .matching import Matches

NOISE_VARIANCE = 3e-5  # contrast below this is not amplified
GAIN_SCALE = 0.1  # a match with this gain counts twice, so that a moving object outweighs the background beside it


def make_spring_terms(weights: Tensor, residuals: Tensor) -> Tensor:
    """Return the terms of `weights` |`residuals`|² / 2."""
    return torch.cat([weights, torch.zeros_like(weights), weights, weights * residuals], 1)


def compute_cauchy_weights(residuals: Tensor, scale: float) -> Tensor:
    """Return the weights [B, 1, ...] that discount the `residuals` [B, 2, ...] beyond `scale`."""
    return 1 / (1 + residuals.square().sum(1, keepdim=True) / scale**2)


def compute_match_terms(matches: Matches, field: Tensor, tolerance: float) -> Tensor:
    """Return the terms that pull `field` towards the `matches` within about `tolerance` patches of it."""
    errors, weights = _compare_matches(matches, field, tolerance)
    weights = weights * (1 + (matches.gains / GAIN_SCALE) ** 2)
    return _splat_points(make_spring_terms(weights, errors / get_cell_size(field)), matches.points, field)


def compute_support(matches: Matches, field: Tensor) -> Tensor:
    """Return 1 along the paths of the `matches` that agree with `field`, and 0 where nothing corresponds."""
    weights = _compare_matches(matches, field, 1)[1]
    densities = [_splat_points(weights, matches.points + side * matches.displacements, field) for side in (-1, 0, 1)]
    first, second = sample_bilinear(matches.features, _locate_ends(field))
    similarity = F.cosine_similarity(first, second, dim=0)
    density = blur_by_resizing(torch.stack(densities).amax(0), 3)
    return apply_smoothstep(density, 0.02, 0.12) * apply_smoothstep(similarity, 0.35, 0.65)


def compute_rigidity(matches: Matches, field: Tensor, tolerance: float) -> Tensor:
    """Return 1 on and just around the objects that move far. A bend in `field` there would smear their outlines."""
    weights = _compare_matches(matches, field, tolerance)[1] * apply_smoothstep(matches.gains, 0.1, 0.3)
    return apply_smoothstep(box_blur(_splat_points(weights, matches.points, field), 2), 0.05, 0.15)


def compute_image_terms(images: Tensor, field: Tensor, support: Tensor) -> Tensor:
    """Return the Gauss-Newton terms of the difference in structure between two `images`, each warped halfway.

    A cell counts as far as the images correlate around it. Without `support`, it needs a stronger correlation.
    """
    coordinates = _locate_ends(resize_bilinear(field.to(images.device), images.shape[-2:]))
    is_inside = (coordinates.abs() < 1 - get_cell_size(images)).all(1).all(0)
    first, second = _describe_structure(sample_bilinear(images, coordinates))
    slope_y, slope_x = torch.gradient(first + second, dim=(1, 2))
    residual = (second - first) * (field[0, 0].numel() / images[0, 0].numel()) ** 0.5  # per cell, not per pixel
    products = [slope_x**2, slope_x * slope_y, slope_y**2, slope_x * residual, slope_y * residual]
    moments = torch.stack([*products, 2 * first * second, first**2 + second**2], 1) * is_inside
    terms, covariance, variance = resize_bilinear(moments, field.shape[-2:]).cpu().split([5, 1, 1], 1)
    correlation = box_blur(covariance, 1) / (box_blur(variance, 1) + 0.02)
    weights = apply_smoothstep(correlation + support / 2, 0.2, 1.2) / (1.1 - correlation)
    return (weights * terms).sum(0, keepdim=True)


def compute_structure_correlation(images: Tensor) -> float:
    """Return the correlation between the structure of the two `images`, with no motion."""
    first, second = _describe_structure(images).flatten(1)
    return F.cosine_similarity(first, second, dim=0).item()


def _locate_ends(field: Tensor) -> Tensor:
    """Return the coordinates [2, 2, H, W] of each halfway point in the first and the second image."""
    return make_grid(field) + torch.cat([-field, field])


def _describe_structure(images: Tensor) -> Tensor:
    """Return contrast-normalized detail and edge strength [B, 2, H, W], so that light does not look like motion."""
    slope_y, slope_x = torch.gradient(images, dim=(2, 3))
    edges = ((slope_x**2 + slope_y**2).mean(1) + NOISE_VARIANCE).sqrt()
    channels = torch.stack([images.mean(1), edges], 1)
    detail = channels - blur_by_resizing(channels, 4)
    return detail * (blur_by_resizing(detail**2, 6) + NOISE_VARIANCE).rsqrt()


def _compare_matches(matches: Matches, field: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """Return the error [1, 2, 1, N] of `field` at each match, and the match's robust weight [1, 1, 1, N]."""
    errors = sample_bilinear(field, matches.points.T[None, :, None]) - matches.displacements.T[None, :, None]
    return errors, matches.confidences * compute_cauchy_weights(errors / get_cell_size(matches.features), tolerance)


def _splat_points(values: Tensor, points: Tensor, like: Tensor) -> Tensor:
    """Spread `values` [1, C, 1, N] at `points` [N, 2] bilinearly over the cells of `like`, as a density."""
    grid = make_grid(like)[0]
    cell_width, cell_height = get_cell_size(like).flatten()
    columns = (1 - (grid[0, 0] - points[:, :1]).abs() / cell_width).relu()
    rows = (1 - (grid[1, :, 0] - points[:, 1:]).abs() / cell_height).relu()
    return (rows.T * values) @ columns * (grid[0].numel() / len(points))
