"""Pairs of images whose true middle frame is known."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from unislider_core.correspondence.offsets import compute_offsets


class KnownPair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor
    middle: torch.Tensor


def make_identity_grid(image):
    return F.affine_grid(torch.eye(2, 3)[None], [1, 1, *image.shape[-2:]], align_corners=False).permute(0, 3, 1, 2)


def warp_image(image, offset, mode="bicubic"):
    """Sample `image` at q + `offset`(q). `offset` has any resolution, and `grid_sample` units."""
    grid = make_identity_grid(image) + F.interpolate(offset, image.shape[-2:], mode="bilinear")
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), mode, "border", align_corners=False)


def render_morph(first, second, field, weight=0.5):
    first_offset, second_offset = compute_offsets(field, weight)
    blend_weight = min(max(weight, 0), 1)
    return torch.lerp(warp_image(first, first_offset), warp_image(second, second_offset), blend_weight).clamp(0, 1)


def compute_psnr(image, expected):
    return -10 * F.mse_loss(image, expected).clamp_min(1e-10).log10().item()


def change_tone(image):
    return image.clamp(0, 1) ** 1.3 * torch.tensor([1.0, 0.9, 0.75]).view(1, 3, 1, 1)


def make_moving_pair(photo, seed, max_motion=0.06):
    """Move `photo` by a random smooth field, whose largest motion is `max_motion` of the width, and change its tone.

    The motion falls to 0 at the border, so that nothing enters or leaves the frame.
    """
    height, width = photo.shape[-2:]
    knots = torch.randn(1, 2, 4, 4, generator=torch.Generator().manual_seed(seed))
    window = (1 - make_identity_grid(photo) ** 2).prod(1, keepdim=True)
    motion = F.interpolate(knots, (height, width), mode="bicubic", align_corners=True) * window
    motion *= 2 * max_motion / motion.norm(dim=1).max() * torch.tensor([1, width / height]).view(1, 2, 1, 1)
    halfway = move_image(photo, motion / 2)
    return KnownPair(photo, change_tone(move_image(photo, motion)), torch.lerp(halfway, change_tone(halfway), 0.5))


def move_image(image, motion):
    """Move each pixel p of `image` to p + `motion`(p)."""
    offset = -motion
    for _ in range(12):
        offset = -warp_image(motion, offset, "bilinear")
    return warp_image(image, offset).clamp(0, 1)


def make_relit_pair(photo, seed):
    """Change the tone of `photo` and add a local glow at a random position. The middle frame is the cross-fade."""
    centre = torch.rand(1, 2, 1, 1, generator=torch.Generator().manual_seed(seed)) - 0.5
    glow = (-(make_identity_grid(photo) - centre).square().sum(1, keepdim=True) / (2 * 0.2**2)).exp()
    second = (0.7 * change_tone(photo) + glow * torch.tensor([0.7, 0.55, 0.3]).view(1, 3, 1, 1)).clamp(0, 1)
    return KnownPair(photo, second, torch.lerp(photo, second, 0.5))
