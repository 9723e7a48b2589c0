"""A slider with no adapter, at one transformer pass a frame."""

from dataclasses import dataclass

from torch import Tensor

from ..sampling.euler import VelocityFn, add_noise
from .base import Axis, RenderFn
from .context import SamplingContext

MIN_BRANCH_SIGMA = 0.65  # below this, the model has too little room to make one image of a blend
UNBLENDED_LAST_STEP_MIN_STRENGTH = 0.3  # below this, the velocity fades to the one that leads to the source


@dataclass(frozen=True)
class VelocityAxis(Axis):
    """The steps at high noise run once, at full strength. Each frame blends their result with the noised source.

    The remaining steps are the model's own, so it shapes the blend into one image.
    """

    name = "velocity"

    def count_shared_steps(self, context: SamplingContext) -> int:
        return int((context.sigmas >= MIN_BRANCH_SIGMA).sum()) - 1

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        backbone = context.backbone
        branch_step = self.count_shared_steps(context)
        noised_source = add_noise(context.source_latents, context.noise, context.sigmas[branch_step])

        def sample(model: VelocityFn, strength: float) -> Tensor:
            def predict_velocity(latents: Tensor, sigma: Tensor) -> Tensor:
                weight = min(1, strength / UNBLENDED_LAST_STEP_MIN_STRENGTH)
                return context.compute_source_velocity(latents, sigma).lerp(model(latents, sigma), weight)

            return context.integrate(predict_velocity, noised_source.lerp(shared_latents, strength), branch_step)

        def render(strength: float) -> Tensor:
            if strength == 0:
                return context.vae_reconstruction
            latents = backbone.run_with_model([context.conditioning], lambda model: sample(model, strength))
            return backbone.decode_latents(latents)

        return render
