"""The sampling inputs that all strengths share."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import torch.nn.functional as F
from torch import Tensor

from ..backbones.base import Backbone, Conditioning
from ..sampling.euler import VelocityFn, blend_masked_latents, generate_noise, sample_euler


@dataclass(frozen=True, eq=False)
class SamplingContext:
    backbone: Backbone
    source_image: Tensor  # at the working size
    conditioning: Conditioning
    noise: Tensor  # one for all strengths, so that they lie on one path
    sigmas: Tensor
    mask: Tensor | None = None  # at the latents' size

    @classmethod
    def create(
        cls,
        backbone: Backbone,
        source_image: Tensor,
        conditioning: Conditioning,
        seed: int,
        schedule: str,
        mask: Tensor | None = None,
    ) -> Self:
        source_latents = conditioning.reference_latents[0]
        if mask is not None:
            mask = F.interpolate(mask, source_latents.shape[2:]).to(source_latents)
        noise = generate_noise(source_latents, seed)
        sigmas = backbone.get_sigmas(source_latents, schedule)
        return cls(backbone, source_image.to(source_latents.device), conditioning, noise, sigmas, mask)

    @property
    def source_latents(self) -> Tensor:
        return self.conditioning.reference_latents[0]

    @cached_property
    def vae_reconstruction(self) -> Tensor:
        return self.backbone.decode_latents(self.source_latents).clamp(0, 1)

    @property
    def num_inference_steps(self) -> int:
        return len(self.sigmas) - 1

    def integrate(
        self, velocity_fn: VelocityFn, latents: Tensor, start_step: int = 0, end_step: int | None = None
    ) -> Tensor:
        """Run steps `start_step` to `end_step` of the schedule, confined to the mask."""
        sigmas = self.sigmas[start_step : None if end_step is None else end_step + 1]
        if self.mask is None:
            return sample_euler(velocity_fn, latents, sigmas)
        return sample_euler(
            velocity_fn,
            latents,
            sigmas,
            partial(blend_masked_latents, source_latents=self.source_latents, noise=self.noise, mask=self.mask),
        )

    def denoise(self, latents: Tensor, start_step: int = 0, end_step: int | None = None) -> Tensor:
        """Integrate with the model's own velocity."""
        if start_step == (self.num_inference_steps if end_step is None else end_step):
            return latents
        return self.backbone.run_with_model(
            [self.conditioning], lambda model: self.integrate(model, latents, start_step, end_step)
        )

    def compute_source_velocity(self, latents: Tensor, sigma: Tensor) -> Tensor:
        """Return the velocity that leads straight to the source."""
        return (latents - self.source_latents) / sigma
