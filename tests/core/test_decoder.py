"""The channels-last decoder against diffusers', on the real VAE's config with random weights."""

import copy

import pytest
import torch
from diffusers import AutoencoderKLFlux2

from tests.support.devices import DEVICES
from tests.support.references import KLEIN_DATA_DIRECTORY
from unislider_core.backbones.klein import ops as klein_ops
from unislider_core.backbones.klein.decoder import ChannelsLastDecoder

DECODER_DEVICES = [device for device in DEVICES if device != "mps"]


def build_vae(**overrides):
    """The norms get random weights too, and biases that move each group's mean away from 0."""
    torch.manual_seed(0)
    config = AutoencoderKLFlux2.load_config(KLEIN_DATA_DIRECTORY / "4b/vae")
    vae = AutoencoderKLFlux2.from_config(config | overrides).eval().requires_grad_(False)
    for parameter in vae.decoder.parameters():
        if parameter.ndim == 1:
            parameter += 0.3 * torch.randn_like(parameter) + 0.2
    return vae


@pytest.fixture(scope="module")
def vae():
    return build_vae()


def compute_relative_error(actual, expected):
    return float((actual.cpu().float() - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    "overrides",
    [{}, {"decoder_block_out_channels": [96, 192, 384, 384]}, {"use_post_quant_conv": False}],
    ids=["stock", "small decoder", "no post_quant_conv"],
)
def test_fp32_output_equals_diffusers(overrides):
    vae = build_vae(**overrides)
    latents = torch.randn(1, 32, 6, 10)
    assert compute_relative_error(ChannelsLastDecoder()(vae, latents), vae.decode(latents).sample) < 1e-5


@pytest.mark.parametrize("device", DECODER_DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_error_is_no_larger_than_in_diffusers(vae, device, dtype):
    latents = torch.randn(1, 32, *((1, 2) if device == "cpu" else (64, 48)))  # a CPU emulates half precision
    expected = vae.decode(latents).sample
    half_vae = torch.nn.Module.to(copy.deepcopy(vae), device, dtype)
    latents = latents.to(device, dtype)
    stock_error = compute_relative_error(half_vae.decode(latents).sample, expected)
    assert compute_relative_error(ChannelsLastDecoder()(half_vae, latents), expected) < 1.2 * stock_error


@pytest.mark.parametrize("device", DECODER_DEVICES)
def test_decoding_is_deterministic_and_keeps_its_input(vae, device):
    dtype, side = (torch.float32, 4) if device == "cpu" else (torch.bfloat16, 128)
    vae = torch.nn.Module.to(copy.deepcopy(vae), device, dtype)
    latents = torch.randn(1, 32, side, side).to(device, dtype)
    assert torch.equal(ChannelsLastDecoder()(vae, latents), ChannelsLastDecoder()(vae, latents))


def test_images_of_a_batch_are_normalised_separately(vae):
    latents = torch.randn(2, 128, 2, 3) * torch.tensor([1.0, 5.0])[:, None, None, None]
    expected = torch.cat([klein_ops.decode_latents(vae, item[None]) for item in latents])
    assert compute_relative_error(klein_ops.decode_latents(vae, latents), expected) < 1e-5
