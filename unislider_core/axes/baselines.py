"""The baseline methods for evaluation. Strength spans each method's own control range."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backbones.base import Conditioning
from ..sampling.euler import VelocityFn, add_noise, generate_noise
from .adapter import AdapterAxis
from .base import Axis, RenderFn
from .context import SamplingContext

NEUTRAL_PROMPT = "keep the image the same"


class SliderEditAxis(AdapterAxis):
    """Applies an adapter trained on Eq. 11 at scale 1 - 2s: strength 0.5 is the stock edit, and 1 extrapolates."""

    name = "slideredit"

    def get_scale(self, strength: float) -> float:
        return 1 - 2 * strength


@dataclass(frozen=True)
class VeloEditAxis(Axis):
    """In the first steps, uses the source velocity where it is similar to the model's, and blends them elsewhere."""

    name = "veloedit"
    threshold: float = 0.8
    blended_step_count: int = 2

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        def sample(model: VelocityFn, strength: float) -> Tensor:
            def predict_velocity(latents: Tensor, sigma: Tensor) -> Tensor:
                source_velocity = context.compute_source_velocity(latents, sigma)
                edit_velocity = model(latents, sigma)
                is_similar = source_velocity.abs() >= self.threshold * (
                    source_velocity.abs() + (edit_velocity - source_velocity).abs()
                )
                return torch.where(is_similar, source_velocity, source_velocity.lerp(edit_velocity, strength))

            return context.integrate(
                model,
                context.integrate(predict_velocity, context.noise, end_step=self.blended_step_count),
                self.blended_step_count,
            )

        backbone = context.backbone
        return lambda strength: backbone.decode_latents(
            backbone.run_with_model([context.conditioning], lambda model: sample(model, strength))
        )


@dataclass(frozen=True)
class FlowSliderAxis(Axis):
    """FlowEdit from the source latents, with its update split into a fidelity term and a scaled steering term."""

    name = "flowslider"
    source_caption: str
    target_caption: str
    seed: int = 0
    skipped_step_fraction: float = 8 / 28  # FlowSlider's demo edits in the last 20 of 28 steps

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        backbone = context.backbone
        conditionings = [
            _encode_with_prompt(context, self.source_caption),
            _encode_with_prompt(context, self.target_caption),
        ]

        start_step = round(self.skipped_step_fraction * context.num_inference_steps)
        # Each step has its own noise, and every strength has the same sequence of them.
        noises = generate_noise(context.source_latents.expand(context.num_inference_steps, -1, -1, -1), self.seed)

        def sample(strength: float, source_model: VelocityFn, target_model: VelocityFn) -> Tensor:
            step_noises = iter(noises.split(1))

            def predict_velocity(latents: Tensor, sigma: Tensor) -> Tensor:
                noised_source = add_noise(context.source_latents, next(step_noises), sigma)
                noised_latents = latents + noised_source - context.source_latents
                unsteered = source_model(noised_latents, sigma)
                fidelity = unsteered - source_model(noised_source, sigma)
                steering = target_model(noised_latents, sigma) - unsteered
                return fidelity + strength * steering

            return replace(context, mask=None).integrate(predict_velocity, context.source_latents, start_step)

        return lambda strength: backbone.decode_latents(
            backbone.run_with_model(conditionings, lambda *models: sample(strength, *models))
        )


@dataclass(frozen=True)
class SteeringAxis(Axis):
    """Interpolates the prompt embedding from the neutral prompt to the instruction.

    This is our simplification of Diffusion Steering, which searches for the direction and its range.
    """

    name = "steering"

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        embeds = _encode_with_prompt(context, NEUTRAL_PROMPT).prompt_embeds, context.conditioning.prompt_embeds
        max_length = max(text.shape[1] for text in embeds)
        neutral_embeds, target_embeds = (F.pad(text, (0, 0, 0, max_length - text.shape[1])) for text in embeds)

        def render(strength: float) -> Tensor:
            steered = replace(
                context,
                conditioning=replace(context.conditioning, prompt_embeds=neutral_embeds.lerp(target_embeds, strength)),
            )
            return context.backbone.decode_latents(steered.denoise(context.noise))

        return render


@dataclass(frozen=True)
class OpacityAxis(Axis):
    """Alpha-blends the edit over the source image."""

    name = "opacity"

    def count_shared_steps(self, context: SamplingContext) -> int:
        return context.num_inference_steps

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        edit_image = context.backbone.decode_latents(shared_latents)
        return lambda strength: context.source_image.lerp(edit_image, strength)


def _encode_with_prompt(context: SamplingContext, prompt: str) -> Conditioning:
    return context.backbone.prepare_conditioning([context.source_image], prompt)
