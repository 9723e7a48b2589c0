"""The forward pass of FLUX.2's VAE decoder, rearranged for inference. It equals diffusers' up to rounding."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ChannelsLastDecoder(nn.Module):
    """Runs the layers of an `AutoencoderKLFlux2` on channels-last activations, the convolution kernels' own layout.

    It has no weights of its own, overwrites its activations, and supports no gradients.
    """

    def forward(self, vae: Any, latents: Tensor) -> Tensor:
        """Decode `latents` [1, 32, h, w] to [1, 3, 8h, 8w] in -1..1."""
        decoder = vae.decoder
        if vae.post_quant_conv is not None:
            latents = vae.post_quant_conv(latents)
        hidden_states = decoder.conv_in(latents.contiguous(memory_format=torch.channels_last))
        hidden_states = _apply_resnet(decoder.mid_block.resnets[0], hidden_states)
        if (attention := decoder.mid_block.attentions[0]) is not None:
            hidden_states = attention(hidden_states).contiguous(memory_format=torch.channels_last)
        hidden_states = _apply_resnet(decoder.mid_block.resnets[1], hidden_states)
        for block in decoder.up_blocks:
            for resnet in block.resnets:
                hidden_states = _apply_resnet(resnet, hidden_states)
            for upsampler in block.upsamplers or ():
                hidden_states = _upsample_and_convolve(upsampler.conv, hidden_states)
        return decoder.conv_out(_normalize_and_activate(decoder.conv_norm_out, hidden_states)).contiguous()


def _apply_resnet(resnet: Any, hidden_states: Tensor) -> Tensor:
    residual = _normalize_and_activate(resnet.norm2, resnet.conv1(_normalize_and_activate(resnet.norm1, hidden_states)))
    shortcut = hidden_states if resnet.conv_shortcut is None else resnet.conv_shortcut(hidden_states)
    return resnet.conv2(residual).add_(shortcut)


def _normalize_and_activate(norm: nn.GroupNorm, hidden_states: Tensor) -> Tensor:
    """Return `silu(norm(hidden_states))` for a batch of 1.

    On channels-last input, the CPU's `F.group_norm` has a rounding error hundreds of times larger.
    """
    pixel_count = hidden_states.shape[2:].numel()
    channel_means = hidden_states.mean((0, 2, 3), dtype=torch.float32)
    channel_squares = torch.linalg.vector_norm(hidden_states, dim=(0, 2, 3), dtype=torch.float32) ** 2 / pixel_count
    moments = torch.stack([channel_means, channel_squares]).unflatten(1, (norm.num_groups, -1))
    mean, mean_square = moments.mean(2, keepdim=True).expand_as(moments).flatten(1).contiguous()
    variance = (mean_square - mean**2).clamp_min(0)
    normalized = F.batch_norm(hidden_states, mean, variance, norm.weight.float(), norm.bias.float(), eps=norm.eps)
    return F.silu(normalized, inplace=True)


def _upsample_and_convolve(conv: nn.Conv2d, hidden_states: Tensor) -> Tensor:
    """Return the 3 x 3 `conv` of a nearest 2x upsampling, as one transposed convolution with 4/9 of the FLOPs."""
    kernel = F.avg_pool2d(conv.weight.float(), 2, stride=1, padding=1, divisor_override=1)  # sums taps on one input
    kernel = kernel.flip(2, 3).transpose(0, 1).to(hidden_states.dtype)
    return F.conv_transpose2d(hidden_states, kernel, conv.bias, stride=2, padding=1)
