"""The costs that the field minimizes, as each cell's Hessian (xx, xy, yy) and gradient (x, y): [1, 5, H, W]."""

import torch
from torch import Tensor

from .fields import apply_smoothstep, blur_gaussian, get_cell_size, make_grid, resize_bilinear, sample_bilinear
from .matching import Matches

NOISE = 3e-5
WINDOW = 1.0
RHO_LOW = 0.2
RHO_HIGH = 0.7
RESIDUAL = 0.1
EDGE = 1.0


def make_spring_terms(weights: Tensor, residuals: Tensor) -> Tensor:
    """Return the terms of `weights` |`residuals`|² / 2."""
    return torch.cat([weights, torch.zeros_like(weights), weights, weights * residuals], 1)


def compute_match_terms(matches: Matches, field: Tensor, scale: float) -> Tensor:
    cell_size = get_cell_size(field)
    points = matches.points.T[None, :, None]
    residuals = sample_bilinear(field, points) - matches.displacements.T[None, :, None] / cell_size
    weights = matches.confidences / (1 + residuals.square().sum(1, keepdim=True) / scale**2)
    grid = make_grid(field)
    columns = (1 - (grid[0, 0, 0] - matches.points[:, :1]).abs() / cell_size[0, 0]).relu()
    rows = (1 - (grid[0, 1, :, 0] - matches.points[:, 1:]).abs() / cell_size[0, 1]).relu()
    terms = (rows.T * make_spring_terms(weights, residuals)) @ columns
    return terms * field[0, 0].numel() / len(matches.points)


def compute_image_terms(images: Tensor, field: Tensor) -> Tensor:
    """Linearize the difference in structure between the two `images` [2, 3, H, W], warped halfway by `field`."""
    size = field.shape[-2:]
    displacement = resize_bilinear((field * get_cell_size(field)).to(images.device), images.shape[-2:])
    coordinates = make_grid(images) + torch.cat([-displacement, displacement])
    is_inside = (coordinates.abs() < 1 - 2 * get_cell_size(images)).all(1).all(0)
    first, second = _describe_structure(sample_bilinear(images, coordinates)) * is_inside
    slope_y, slope_x = torch.gradient(first + second, dim=(1, 2))
    residual = second - first
    products = [slope_x**2, slope_x * slope_y, slope_y**2, slope_x * residual, slope_y * residual]
    moments = resize_bilinear(torch.stack([*products, residual**2, first**2 + second**2], 1), size).cpu()
    error, energy = blur_gaussian(moments[:, 5:], WINDOW).split(1, 1)
    mismatch = (error + 0.02) / (energy + 0.02)  # 1 - correlation
    weights = apply_smoothstep(1 - mismatch, RHO_LOW, RHO_HIGH) / (mismatch + RESIDUAL)
    weights[1] *= EDGE
    stride = images.shape[-1] / size[1]
    terms = (weights * moments[:, :5]).sum(0, keepdim=True)
    terms[:, 3:] /= stride
    return terms


def _describe_structure(images: Tensor) -> Tensor:
    """Return contrast-normalized detail and edge strength [B, 2, H, W], which hardly depend on the light."""
    luminance = images.mean(1, keepdim=True)
    slope_y, slope_x = torch.gradient(images, dim=(2, 3))
    edges = (slope_x**2 + slope_y**2).mean(1, keepdim=True).add(NOISE).sqrt()
    channels = blur_gaussian(torch.cat([luminance, edges], 1), 0.7)
    detail = channels - blur_gaussian(channels, 2)
    return detail * (blur_gaussian(detail**2, 3) + NOISE).rsqrt()
