"""A differentiable Euler sampler for flow models, independent of the backbone."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

type VelocityFn = Callable[[Tensor, Tensor], Tensor]  # (latent [B, C, H, W], sigma []) -> velocity
type LatentConstraintFn = Callable[[Tensor, Tensor], Tensor]  # (latent, sigma) -> latent


def sample_euler(
    velocity: VelocityFn, latents: Tensor, sigmas: Tensor, constrain: LatentConstraintFn | None = None
) -> Tensor:
    """Integrate `latents` from the first of `sigmas` to the last, which may be any slice of a schedule."""
    for sigma, sigma_next in pairwise(sigmas):
        latents = latents + (sigma_next - sigma) * velocity(latents, sigma)
        if constrain:
            latents = constrain(latents, sigma_next)
    return latents


def add_noise(source_latents: Tensor, noise: Tensor, sigma: Tensor) -> Tensor:
    """Return the point at `sigma` on the straight path from the source to noise (Eq. 6)."""
    return torch.lerp(source_latents, noise, sigma.to(source_latents.dtype))


def blend_masked_latents(
    latents: Tensor, sigma: Tensor, *, source_latents: Tensor, noise: Tensor, mask: Tensor
) -> Tensor:
    """Replace latents outside `mask` with the source noised to `sigma` (Eq. 5)."""
    return torch.lerp(add_noise(source_latents, noise, sigma), latents, mask)


def generate_noise(like: Tensor, seed: int) -> Tensor:
    """Draw on the CPU in fp32, as ComfyUI does, so that a seed gives the same noise on every device."""
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(seed)).to(like)
