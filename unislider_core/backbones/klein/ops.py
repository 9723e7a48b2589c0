"""FLUX.2-Klein's tensor operations: prompt encoding, latent normalisation and the token layout."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UniSliderError
from ..bf16_fallback import lacks_bf16_kernels
from .decoder import ChannelsLastDecoder

LATENT_CHANNELS = 128
MAX_SEQUENCE_LENGTH = 512
TEXT_ENCODER_OUT_LAYERS = (9, 18, 27)
TEXT_ENCODER_LAYER_COUNT = max(TEXT_ENCODER_OUT_LAYERS) + 1  # the last layer's hidden state is normalised, so not 27
# Qwen3's chat template for one user message, with thinking disabled.
PROMPT_FORMAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

_TEXT_ENCODERS_BY_JOINT_ATTENTION_DIM = {7680: "Klein 4B's (Qwen3-4B)", 12288: "Klein 9B's (Qwen3-8B)"}


def check_text_encoder(joint_attention_dim: int, prompt_embeds_dim: int) -> None:
    """Raise unless the text encoder's `prompt_embeds_dim` is the transformer's `joint_attention_dim`."""
    if prompt_embeds_dim != joint_attention_dim:
        expected, actual = (
            _TEXT_ENCODERS_BY_JOINT_ATTENTION_DIM.get(dim, f"one with {dim} output features")
            for dim in (joint_attention_dim, prompt_embeds_dim)
        )
        raise UniSliderError(f"The text encoder does not fit the model: expected {expected}, got {actual}.")


def check_vae(latent_channels: int) -> None:
    """Raise unless `latent_channels`, counted after packing, is that of FLUX.2's VAE."""
    if latent_channels != LATENT_CHANNELS:
        raise UniSliderError(
            f"VAE has {latent_channels} latent channels, so it is another model's, such as FLUX.1's; "
            f"FLUX.2-Klein expects {LATENT_CHANNELS} (flux2-vae.safetensors)."
        )


def encode_prompt(tokenizer: Any, text_encoder: Any, prompt: str) -> Tensor:
    """Return three concatenated hidden states, padding included: [1, 512, 3 * hidden_size]."""
    tokens = tokenizer(
        PROMPT_FORMAT.format(prompt), return_tensors="pt", padding="max_length", max_length=MAX_SEQUENCE_LENGTH
    )
    token_count = tokens.input_ids.shape[1]
    if token_count > MAX_SEQUENCE_LENGTH:
        raise UniSliderError(
            f"The instruction is too long: expected at most {MAX_SEQUENCE_LENGTH} tokens, got {token_count}."
        )
    output = text_encoder(**tokens.to(text_encoder.device), output_hidden_states=True, use_cache=False)
    return torch.cat([output.hidden_states[layer] for layer in TEXT_ENCODER_OUT_LAYERS], dim=-1)


def encode_image(vae: Any, image: Tensor) -> Tensor:
    """Encode [B, 3, H, W] in 0..1 to normalised latents [B, 128, H / 16, W / 16]."""
    latents = F.pixel_unshuffle(vae.encode((2 * image - 1).to(vae.device, vae.dtype)).latent_dist.mode(), 2)
    mean, std = _get_latent_statistics(vae)
    return (latents - mean) / std


def decode_latents(vae: Any, latents: Tensor) -> Tensor:
    """Decode normalised `latents` to [B, 3, H, W], without clamping to 0..1."""
    mean, std = _get_latent_statistics(vae)
    latents = F.pixel_shuffle(latents.to(mean) * std + mean, 2)
    # No GPU has run the channels-last decoder yet. `make test` and `make bench` compare the two there.
    if latents.requires_grad or len(latents) > 1 or latents.device.type != "cpu" or lacks_bf16_kernels(latents.device):
        return vae.decode(latents).sample * 0.5 + 0.5
    return ChannelsLastDecoder()(vae, latents) * 0.5 + 0.5


def predict_velocity(
    transformer: Any, prompt_embeds: Tensor, reference_latents: Sequence[Tensor], latents: Tensor, sigma: Tensor
) -> Tensor:
    """Run one forward pass. The reference tokens follow those of `latents`, at time positions 10, 20, ..."""
    all_latents = [latents, *reference_latents]
    image_ids = [
        _prepare_position_ids(10 * index, item.shape[2], item.shape[3], 1, latents.device)
        for index, item in enumerate(all_latents)
    ]
    output = transformer(
        hidden_states=torch.cat([item.flatten(2).mT for item in all_latents], dim=1),
        encoder_hidden_states=prompt_embeds,
        timestep=(sigma * 1000).expand(len(latents)).to(latents.dtype) / 1000,  # rounded as in Flux2KleinPipeline
        img_ids=torch.cat(image_ids),
        txt_ids=_prepare_position_ids(0, 1, 1, prompt_embeds.shape[1], latents.device),
        return_dict=False,
    )[0]
    return output[:, : latents.shape[2:].numel()].mT.reshape(latents.shape)


def _prepare_position_ids(time: int, height: int, width: int, length: int, device: torch.device) -> Tensor:
    ranges = [(time, time + 1), (0, height), (0, width), (0, length)]
    return torch.cartesian_prod(*(torch.arange(start, end, device=device) for start, end in ranges))


def _get_latent_statistics(vae: Any) -> tuple[Tensor, Tensor]:
    return vae.bn.running_mean[:, None, None], (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()[:, None, None]
