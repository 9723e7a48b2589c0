"""Trains the miniature editor's three networks, and saves them as a stock Klein pipeline."""

import random
from pathlib import Path

import torch
from diffusers import FlowMatchEulerDiscreteScheduler, Flux2KleinPipeline

from training.miniature.crops import RandomCropSampler
from training.miniature.edits import EDITS
from training.miniature.fit import FeatureLoss
from training.miniature.text import build_text_components
from training.miniature.transformer import train_transformer
from training.miniature.vae import train_vae
from unislider_core.backbones.klein import ops as klein_ops


def train_editor(output_directory: Path, minutes: float, batch_size: int, device: torch.device) -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    tokenizer, text_encoder = build_text_components()
    text_encoder.half().float()  # round to the stored precision
    prompt_embeds = torch.cat([klein_ops.encode_prompt(tokenizer, text_encoder, prompt) for prompt in EDITS]).to(device)
    crop_sampler = RandomCropSampler(device)
    feature_loss = FeatureLoss(device)
    vae = train_vae(crop_sampler, feature_loss, batch_size, 0.16 * minutes, device).half().float()
    transformer = train_transformer(vae, prompt_embeds, crop_sampler, batch_size, 0.84 * minutes)
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True)
    pipeline = Flux2KleinPipeline(scheduler, vae, text_encoder, tokenizer, transformer, is_distilled=True)
    pipeline.to("cpu", torch.float16, silence_dtype_warnings=True).save_pretrained(output_directory)
