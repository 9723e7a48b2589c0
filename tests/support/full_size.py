"""Klein 4B's real configs, filled with random weights: 16 GB on disk."""

import shutil

import torch
from diffusers import AutoencoderKLFlux2
from safetensors.torch import load_file, save_file
from transformers import Qwen3Config, Qwen3Model

from tests.support.random_dreamsim import write_dreamsim
from tests.support.references import KLEIN_DATA_DIRECTORY, build_meta_transformer
from tests.support.small_models import MINIATURE_MODEL_DIRECTORY, convert_to_single_file_keys, write_scaled_fp8

DIFFUSERS_DIRECTORY = "diffusers/klein"  # in the models directory, where Load Backbone finds it
DESKTOP_GIBIBYTES = 1.5  # what a Windows desktop uses on the same GPU
PHOTO_CONTRAST = 0.2  # the random VAE reconstructs flat grey, and an edit that is not well above that error is rejected


def make_random_weights(module):
    pool = torch.randn(2**22 + 1).bfloat16()  # tiled, because drawing eight billion numbers takes minutes

    def make_weight(weight):
        if weight.ndim == 1:
            return torch.ones(weight.shape, dtype=torch.bfloat16)
        tiles = (pool.roll(int(torch.randint(2**22, ()))) * weight.shape[1] ** -0.5).repeat(
            weight.numel() // len(pool) + 1
        )
        return tiles[: weight.numel()].view(weight.shape).clone()

    return {key: make_weight(weight) for key, weight in module.state_dict().items()}


def write_full_size_model(directory):
    shutil.copytree(KLEIN_DATA_DIRECTORY / "4b", directory)
    shutil.copytree(MINIATURE_MODEL_DIRECTORY / "tokenizer", directory / "tokenizer", dirs_exist_ok=True)
    save_file(
        make_random_weights(build_meta_transformer("4b")), directory / "transformer/diffusion_pytorch_model.safetensors"
    )
    with torch.device("meta"):
        encoder = Qwen3Model(Qwen3Config.from_pretrained(directory / "text_encoder"))
    save_file(
        {f"model.{key}": value for key, value in make_random_weights(encoder).items()},
        directory / "text_encoder/model.safetensors",
    )
    make_random_vae().save_pretrained(directory / "vae")
    return directory


def make_random_vae():
    """It reconstructs any image as flat grey and decodes other latents as strong noise."""
    vae = AutoencoderKLFlux2.from_config(AutoencoderKLFlux2.load_config(KLEIN_DATA_DIRECTORY / "4b/vae"))
    for name, parameter in vae.named_parameters():
        if name.endswith("bias"):
            parameter.data.zero_()
    vae.quant_conv.weight.data.zero_()
    vae.decoder.conv_out.weight.data *= 4
    return vae.bfloat16()


def write_models_directory(models_directory):
    """Write ComfyUI's files, with the transformer in fp8 too, DreamSim, and a diffusers directory: 29 GB."""
    model_directory = write_full_size_model(models_directory / DIFFUSERS_DIRECTORY)
    write_dreamsim(models_directory / "dreamsim")
    for name in ("diffusion_models", "text_encoders", "vae", "loras"):
        (models_directory / name).mkdir(parents=True)
    weights = convert_to_single_file_keys(
        load_file(model_directory / "transformer/diffusion_pytorch_model.safetensors")
    )
    save_file(weights, models_directory / "diffusion_models/klein.safetensors")
    write_scaled_fp8(weights, models_directory / "diffusion_models/flux-2-klein-4b-fp8.safetensors")
    (models_directory / "text_encoders/qwen_3_4b.safetensors").hardlink_to(
        model_directory / "text_encoder/model.safetensors"
    )
    (models_directory / "vae/flux2-vae.safetensors").hardlink_to(
        model_directory / "vae/diffusion_pytorch_model.safetensors"
    )
