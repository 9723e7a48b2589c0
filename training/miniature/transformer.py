"""The miniature's transformer, trained by flow matching on computed edits.

Like a distilled editor, it predicts the full edit at high noise, and in its last step denoises whichever edit its
input holds: that step is also trained on partial edits, and on edits confined to a mask.
"""

import math
import random
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import Flux2Transformer2DModel
from torch import Tensor, nn

from training.miniature.crops import RandomCropSampler
from training.miniature.edits import EDITS, apply_edits_by_chunk
from training.miniature.fit import fit_network, make_bf16_autocast
from unislider_core.backbones.klein import ops as klein_ops
from unislider_core.sampling.euler import add_noise

GRIDS = [(6, 6), (6, 8), (8, 6), (8, 8), (10, 10), (3, 28), (28, 3), (6, 14), (14, 6)]  # tokens
LARGE_GRIDS = [(12, 16), (16, 12), (2, 64), (64, 2)]
EARLY_SIGMA_RANGES = [(1, 1), (0.94, 0.97), (0.8, 0.92)]  # of both schedules, at any size
LATE_SIGMA_RANGES = [(0.2, 0.27), *[(0.68, 0.78)] * 11]
SAMPLED_TEXT_TOKEN_COUNT = 16


def train_transformer(
    vae: nn.Module, prompt_embeds: Tensor, crop_sampler: RandomCropSampler, batch_size: int, minutes: float
) -> nn.Module:
    transformer = Flux2Transformer2DModel(
        num_layers=1,
        num_single_layers=3,
        num_attention_heads=2,
        joint_attention_dim=prompt_embeds.shape[2],
        guidance_embeds=False,
    ).to(prompt_embeds.device)
    with transformer.register_forward_pre_hook(subsample_text_tokens, with_kwargs=True):
        # An ambiguous input should give the full edit, so the last phase trains mostly on full edits.
        for full_edit_fraction, time_fraction, learning_rate in ((0.37, 0.76, 2e-3), (0.8, 0.24, 1e-3)):
            loss = FlowMatchingLoss(transformer, vae, prompt_embeds, crop_sampler, batch_size, full_edit_fraction)
            fit_network(transformer, loss, time_fraction * minutes, learning_rate)
    return transformer.eval()


@dataclass(frozen=True)
class FlowMatchingLoss:
    transformer: nn.Module
    vae: nn.Module
    prompt_embeds: Tensor
    crop_sampler: RandomCropSampler
    batch_size: int
    full_edit_fraction: float  # the fraction of late steps whose input holds the full edit
    recent_latents: dict[tuple[int, int], deque[Tensor]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=60))
    )

    def __call__(self, elapsed_fraction: float) -> dict[str, Tensor]:
        grids = GRIDS[:4] if elapsed_fraction < 0.3 else GRIDS if elapsed_fraction < 0.8 else GRIDS + LARGE_GRIDS
        source, full_edit, partial_edit = self._sample_latents(random.choice(grids))
        late_step_flags = [random.random() < 0.72 for _ in source]
        range_choices = (LATE_SIGMA_RANGES if is_late else EARLY_SIGMA_RANGES for is_late in late_step_flags)
        sigma = source.new_tensor([random.uniform(*random.choice(ranges)) for ranges in range_choices])
        broadcast_sigma = sigma.view(-1, 1, 1, 1)
        target = full_edit.lerp(partial_edit, source.new_tensor(late_step_flags).view(-1, 1, 1, 1))
        latents = add_noise(source.lerp(target, _sample_masks(source)), torch.randn_like(source), broadcast_sigma)
        with make_bf16_autocast(source.device):
            text_states = self.prompt_embeds.repeat_interleave(self.batch_size // len(EDITS), 0)
            velocity = klein_ops.predict_velocity(self.transformer, text_states, [source], latents, sigma)
        error = (latents - broadcast_sigma * velocity.float() - target).square().mean((1, 2, 3))
        return {"latent": (error + 1e-4).sqrt().mean()}

    def _sample_latents(self, grid: tuple[int, int]) -> Tensor:
        """Return the latents of some crops, their full edits and partial edits. Each batch is reused a few times."""
        if len(self.recent_latents[grid]) < 5 or random.random() < 0.25:
            crops = self.crop_sampler(self.batch_size, 16 * grid[0], 16 * grid[1])
            strengths, uniform_samples = torch.rand(2, self.batch_size, 1, 1, 1, device=crops.device)
            strengths = torch.where(uniform_samples < self.full_edit_fraction, 1, (1.2 * strengths - 0.2).clamp_min(0))
            full_edits = apply_edits_by_chunk(crops, torch.ones_like(strengths))
            images = torch.cat([crops, full_edits, apply_edits_by_chunk(crops, strengths)])
            latents = klein_ops.encode_image(self.vae, images.contiguous(memory_format=torch.channels_last))
            self.recent_latents[grid].append(latents.unflatten(0, (3, -1)))
        return random.choice(self.recent_latents[grid])


def subsample_text_tokens(
    _: nn.Module, args: Any, kwargs: dict[str, Any], is_random: bool = True
) -> tuple[Any, dict[str, Any]]:
    """Subsample Klein's 512 text tokens, which would dominate the cost, and compensate with an attention bias."""
    text_states = kwargs["encoder_hidden_states"]
    images = kwargs["hidden_states"]
    stride = text_states.shape[1] // SAMPLED_TEXT_TOKEN_COUNT
    offsets = torch.randint(stride, (SAMPLED_TEXT_TOKEN_COUNT,)) if is_random else stride // 2
    token_indices = torch.arange(0, text_states.shape[1], stride) + offsets
    bias = F.pad(text_states.new_full((1, 1, 1, SAMPLED_TEXT_TOKEN_COUNT), math.log(stride)), (0, images.shape[1]))
    sampled = {"encoder_hidden_states": text_states[:, token_indices], "txt_ids": kwargs["txt_ids"][token_indices]}
    return args, kwargs | sampled | {"joint_attention_kwargs": {"attention_mask": bias}}


def _sample_masks(like: Tensor) -> Tensor:
    """Return a mask for each sample of `like`: 85% are all ones, and the rest are soft blobs."""
    batch_size = len(like)
    device = like.device
    blobs = F.interpolate(torch.randn(batch_size, 1, 3, 3, device=device), like.shape[2:], mode="bicubic")
    blobs = (4 * (blobs - blobs.mean((2, 3), keepdim=True)) + 0.5).clamp(0, 1)
    return torch.where(torch.rand(batch_size, 1, 1, 1, device=device) < 0.15, blobs, 1)
