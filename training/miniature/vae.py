"""The miniature's VAE.

Only its nearly linear shortcut path is trained, and the residual branches stay at zero: on two cores that converges
several times faster, and edits stay simple in the latent. Group norm would make a network trained on crops
fail on whole photos. So a copy without norms is trained, and converted to the real class, where two large
constant channels turn each norm into a fixed scale.
"""

import math
import random
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLFlux2
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn

from training.miniature.crops import RandomCropSampler
from training.miniature.edits import apply_edits_by_chunk
from training.miniature.fit import FeatureLoss, fit_network

BLOCK_OUT_CHANNELS = (16, 32, 64, 64)
CONSTANT_CHANNEL_VALUE = 256.0
OUTPUT_CONVS = ("encoder.conv_out", "decoder.conv_out", "quant_conv", "post_quant_conv")  # not followed by a norm


def train_vae(
    crop_sampler: RandomCropSampler, feature_loss: FeatureLoss, batch_size: int, minutes: float, device: torch.device
) -> nn.Module:
    norm_free_vae = _build_norm_free_vae().to(device)
    biases = [conv.bias for name, conv in _get_convolutions(norm_free_vae).items() if name not in OUTPUT_CONVS]

    def compute_losses(elapsed_fraction: float) -> dict[str, Tensor]:
        _subtract_bias_means(biases)
        images = crop_sampler(batch_size, 64, 64)
        if random.random() < 0.25:
            images = apply_edits_by_chunk(images, torch.rand(batch_size, 1, 1, 1, device=device).sqrt())
        reconstruction = norm_free_vae(2 * images.contiguous(memory_format=torch.channels_last) - 1).sample * 0.5 + 0.5
        # The root weights errors most in smooth regions, where they are visible.
        losses = {"pixels": (F.avg_pool2d((reconstruction - images).square().mean(1), 8) + 1e-6).sqrt().mean()}
        if elapsed_fraction > 0.5 and random.random() < 0.3:
            losses["features"] = 0.03 * feature_loss(reconstruction, images)
        return losses

    fit_network(norm_free_vae, compute_losses, minutes, learning_rate=3e-3)
    _subtract_bias_means(biases)
    _whiten_latents(norm_free_vae, 2 * crop_sampler(200, 128, 128) - 1)
    return _add_constant_channels(norm_free_vae).to(device).eval().requires_grad_(False)


class _Shortcut(nn.Module):
    def __init__(self, resnet: ResnetBlock2D) -> None:
        super().__init__()
        self.conv_shortcut = resnet.conv_shortcut or nn.Identity()

    def forward(self, hidden_states: Tensor, *_: object, **__: object) -> Tensor:
        return self.conv_shortcut(hidden_states)


def _build_vae(block_out_channels: list[int]) -> AutoencoderKLFlux2:
    return AutoencoderKLFlux2(
        block_out_channels=block_out_channels, layers_per_block=1, norm_num_groups=1, mid_block_add_attention=False
    )


def _build_norm_free_vae() -> AutoencoderKLFlux2:
    norm_free_vae = _build_vae([width - 2 for width in BLOCK_OUT_CHANNELS])
    for name, module in list(norm_free_vae.named_modules()):
        if isinstance(module, ResnetBlock2D):
            norm_free_vae.set_submodule(name, _Shortcut(module))
    norm_free_vae.encoder.conv_norm_out = norm_free_vae.decoder.conv_norm_out = nn.Identity()
    for conv in _get_convolutions(norm_free_vae).values():
        nn.init.orthogonal_(conv.weight)
        nn.init.zeros_(conv.bias)
    return norm_free_vae


def _get_convolutions(vae: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in vae.named_modules() if isinstance(module, nn.Conv2d)}


@torch.no_grad()
def _subtract_bias_means(biases: list[Tensor]) -> None:
    for bias in biases:
        bias -= bias.mean()


@torch.no_grad()
def _whiten_latents(norm_free_vae: AutoencoderKLFlux2, images: Tensor) -> None:
    """Whiten the latents halfway, which minimises the visibility of the transformer's errors, and set `bn`."""
    variances, directions = torch.linalg.eigh(
        norm_free_vae.encode(images).latent_dist.mode().transpose(0, 1).flatten(1).cov()
    )
    mix = nn.init.orthogonal_(torch.empty_like(directions)) * variances**-0.25 @ directions.T
    encoder_conv = norm_free_vae.quant_conv
    decoder_conv = norm_free_vae.post_quant_conv
    encoder_conv.weight[:32, :, 0, 0], encoder_conv.bias[:32] = (
        mix @ encoder_conv.weight[:32, :, 0, 0],
        mix @ encoder_conv.bias[:32],
    )
    decoder_conv.weight[:, :, 0, 0] = decoder_conv.weight[:, :, 0, 0] @ mix.inverse()
    norm_free_vae.bn.momentum = 1.0
    norm_free_vae.bn(F.pixel_unshuffle(norm_free_vae.encode(images).latent_dist.mode(), 2))


@torch.no_grad()
def _add_constant_channels(norm_free_vae: AutoencoderKLFlux2) -> AutoencoderKLFlux2:
    """Add two channels of +-CONSTANT_CHANNEL_VALUE minus half the sum of the rest: mean 0, fixed variance."""
    vae = _build_vae(list(BLOCK_OUT_CHANNELS))
    for parameter in vae.parameters():
        parameter.zero_()
    vae.bn.load_state_dict(norm_free_vae.bn.state_dict())
    for name, trained in _get_convolutions(norm_free_vae).items():
        conv = vae.get_submodule(name)
        weight = trained.weight.cpu()
        bias = trained.bias.cpu()
        if name not in OUTPUT_CONVS:
            weight = torch.cat([weight, *[-weight.sum(0, keepdim=True) / 2] * 2])
            bias = torch.cat([bias, torch.tensor([CONSTANT_CHANNEL_VALUE, -CONSTANT_CHANNEL_VALUE])])
        conv.weight.copy_(F.pad(weight, (0, 0, 0, 0, 0, conv.in_channels - weight.shape[1])))
        conv.bias.copy_(bias)
    for norm in (vae.encoder.conv_norm_out, vae.decoder.conv_norm_out):
        norm.weight.fill_(CONSTANT_CHANNEL_VALUE * math.sqrt(2 / norm.num_channels))
    return vae
