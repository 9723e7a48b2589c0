"""The training losses."""

from dataclasses import dataclass
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from training.lora.config import TrainingConfig
from training.lora.dataset import TrainingExample
from training.lora.model import TrainableLoraModel
from unislider_core.distances.base import Distance
from unislider_core.sampling.euler import add_noise, generate_noise

MIN_EDIT_SIZE = 0.02  # lower bound of the denominator in losses that are relative to the edit


def compute_uniformity_loss(to_source: Tensor, to_edit: Tensor, edit_distance: Tensor, strength: float) -> Tensor:
    """Penalise a frame's distances to the source and to the edit for deviating from linear in `strength` (Eq. 4)."""
    return (to_source - strength * edit_distance) ** 2 + (to_edit - (1 - strength) * edit_distance) ** 2


@dataclass(frozen=True)
class Objective:
    lora_model: TrainableLoraModel
    distance: Distance
    config: TrainingConfig

    def __call__(self, example: TrainingExample, step: int, rng: Random) -> Tensor:
        strength = 1 - rng.random()  # in (0, 1]
        if self.config.objective == "slideredit":
            return self.compute_slideredit_loss(example, rng)
        if self.config.objective == "endpoint":
            return self.compute_endpoint_loss(example)
        if step < self.config.warm_steps:
            return self.compute_warmup_loss(example, strength, rng)
        return self.compute_uniformity_loss(example, strength)

    def compute_uniformity_loss(self, example: TrainingExample, strength: float) -> Tensor:
        latents, embedding = self._render_and_embed(example, strength)
        distance_fn = self.distance.calibrate(example.source_embedding, example.edit_embedding)
        edit_distance = distance_fn(example.source_embedding, example.edit_embedding)
        to_source = distance_fn(example.source_embedding, embedding)
        to_edit = distance_fn(embedding, example.edit_embedding)
        loss = compute_uniformity_loss(to_source, to_edit, edit_distance, strength).mean()
        if self.config.relative:
            loss = loss / edit_distance.mean().clamp_min(MIN_EDIT_SIZE) ** 2
        if self.config.pull:
            loss = loss + self.config.pull * self._compute_guide_loss(latents, example, strength)
        return loss

    def compute_endpoint_loss(self, example: TrainingExample) -> Tensor:
        """Return the distance from the source at strength 0: the paper's ablation, with no other strength trained."""
        distance_fn = self.distance.calibrate(example.source_embedding, example.edit_embedding)
        return distance_fn(example.source_embedding, self._render_and_embed(example, 0)[1]).mean()

    def compute_slideredit_loss(self, example: TrainingExample, rng: Random) -> Tensor:
        """Regress the velocity at full adapter scale on the frozen model's under the neutral prompt (Eq. 11)."""
        assert example.neutral_context is not None
        context = example.context
        sigma = context.sigmas[rng.randrange(self.config.shared_steps, context.num_inference_steps)]
        noise = generate_noise(context.source_latents, rng.getrandbits(63))
        latents = add_noise(context.source_latents, noise, sigma)
        with torch.no_grad():
            target = self.lora_model.predict_velocity(example.neutral_context, latents, sigma, strength=1)
        return F.mse_loss(self.lora_model.predict_velocity(context, latents, sigma, strength=0), target)

    def compute_warmup_loss(self, example: TrainingExample, strength: float, rng: Random) -> Tensor:
        """Regress the prediction of one transformer pass on the guide, without the decoder or the distance."""
        sigmas = example.context.sigmas[self.config.shared_steps :]
        (sigma,) = rng.choices(list(sigmas[:-1]), (-sigmas.diff()).sqrt().tolist())  # long steps matter most
        strength = max(0.0, 1.3 * strength - 0.3)  # 23% of the samples train strength 0 exactly
        latents = add_noise(example.get_guide_latents(strength), example.shared_latents, sigma / sigmas[0])
        predicted_latents = latents - sigma * self.lora_model.predict_velocity(
            example.context, latents, sigma, strength
        )
        # The root keeps the gradient of small errors from vanishing.
        return (self._compute_guide_loss(predicted_latents, example, strength) + 1e-4).sqrt()

    def _render_and_embed(self, example: TrainingExample, strength: float) -> tuple[Tensor, Tensor]:
        latents = self.lora_model.denoise(example.context, example.shared_latents, strength)
        return latents, self.distance.embed(self.lora_model.backbone.decode_latents(latents))

    def _compute_guide_loss(self, latents: Tensor, example: TrainingExample, strength: float) -> Tensor:
        """Return the MSE between `latents` and the guide, relative to the MSE between the source and the edit."""
        edit_mse = F.mse_loss(example.edit_latents.float(), example.context.source_latents.float())
        guide_mse = F.mse_loss(latents.float(), example.get_guide_latents(strength).float())
        return guide_mse / edit_mse.clamp_min(MIN_EDIT_SIZE)
