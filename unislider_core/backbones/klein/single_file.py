"""Loads Klein from the three files that ComfyUI uses, scaled fp8 included. Each config is inferred from shapes."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...config.settings import ModelSettings
from ...errors import UniSliderError
from ...storage.hub import download_snapshot
from ...storage.paths import find_comfy_directory
from ...storage.safetensors_io import open_tensors
from .headers import EMBEDDING_KEY, KEY_PREFIX, WEIGHT_SCALE_SUFFIXES, find_component_files
from .ops import TEXT_ENCODER_LAYER_COUNT

type StateDict = dict[str, Tensor]

QUANTIZATION_KEY_SUFFIXES = (*WEIGHT_SCALE_SUFFIXES, ".input_scale", ".scale_input", ".comfy_quant", "scaled_fp8")
TOKENIZER_FILE_NAMES = ["tokenizer_config.json", "tokenizer.json", "vocab.json", "merges.txt"]
ATTENTION_HEAD_DIM = 128
VAE_BLOCK_COUNT = 4

logger = logging.getLogger(__name__)


def load_single_files(path: Path, settings: ModelSettings, dtype: torch.dtype, models_directory: Path) -> Any:
    """Return a `Flux2KleinPipeline` of the transformer `path`, with its text encoder and VAE."""
    from diffusers import Flux2KleinPipeline

    text_encoder_path, vae_path = find_component_files(path, settings, models_directory)
    logger.info("Using the text encoder %s and the VAE %s.", text_encoder_path, vae_path)
    return Flux2KleinPipeline(
        scheduler=None,
        tokenizer=load_tokenizer(path, models_directory),
        vae=build_vae(_read_state_dict(vae_path, dtype)),
        text_encoder=build_text_encoder(_read_state_dict(text_encoder_path, dtype)),
        transformer=build_transformer(_read_state_dict(path, dtype)),
    )


def load_tokenizer(path: Path | None, models_directory: Path) -> Any:
    """Load Qwen's tokenizer from a ComfyUI near the single file `path`, else from the hub."""
    from transformers import Qwen2Tokenizer

    directory = find_comfy_directory("../comfy/text_encoders/qwen25_tokenizer", path, models_directory)
    return Qwen2Tokenizer.from_pretrained(
        directory or download_snapshot("Qwen/Qwen3-4B", TOKENIZER_FILE_NAMES, models_directory)
    )


def build_transformer(state_dict: StateDict) -> nn.Module:
    from diffusers import Flux2Transformer2DModel
    from diffusers.loaders.single_file_utils import convert_flux2_transformer_checkpoint_to_diffusers

    hidden_size, joint_attention_dim = state_dict["txt_in.weight"].shape
    config = {
        "num_layers": _count_blocks(state_dict, "double_blocks."),
        "num_single_layers": _count_blocks(state_dict, "single_blocks."),
        "num_attention_heads": hidden_size // ATTENTION_HEAD_DIM,
        "joint_attention_dim": joint_attention_dim,
        "guidance_embeds": False,
    }
    return _load_from_state_dict(
        lambda: Flux2Transformer2DModel(**config), convert_flux2_transformer_checkpoint_to_diffusers(state_dict)
    )


def build_text_encoder(state_dict: StateDict) -> nn.Module:
    from transformers import Qwen3Config, Qwen3Model

    vocab_size, hidden_size = state_dict[EMBEDDING_KEY].shape
    head_dim = len(state_dict["model.layers.0.self_attn.q_norm.weight"])
    config = Qwen3Config(
        vocab_size=vocab_size,
        hidden_size=hidden_size,
        intermediate_size=len(state_dict["model.layers.0.mlp.up_proj.weight"]),
        num_hidden_layers=TEXT_ENCODER_LAYER_COUNT,
        num_attention_heads=len(state_dict["model.layers.0.self_attn.q_proj.weight"]) // head_dim,
        num_key_value_heads=len(state_dict["model.layers.0.self_attn.k_proj.weight"]) // head_dim,
        head_dim=head_dim,
        rope_theta=1_000_000,  # transformers 4 ignores `rope_parameters`
    )
    return _load_from_state_dict(
        lambda: Qwen3Model(config), {key.removeprefix("model."): value for key, value in state_dict.items()}
    )


def build_vae(state_dict: StateDict) -> nn.Module:
    from diffusers import AutoencoderKLFlux2
    from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint

    if "encoder.down.0.block.0.conv1.weight" in state_dict:  # Black Forest Labs' key names
        renamed = {
            key.removeprefix("encoder.").removeprefix("decoder.") if "quant_conv" in key else key: value
            for key, value in state_dict.items()
        }
        block_types = dict.fromkeys(("down_block_types", "up_block_types"), range(VAE_BLOCK_COUNT))
        batch_norm = {key: value for key, value in renamed.items() if key.startswith("bn.")}  # the converter drops it
        state_dict = convert_ldm_vae_checkpoint(renamed, block_types) | batch_norm

    def get_block_channels(prefix: str) -> list[int]:
        return [len(state_dict[f"{prefix}.{index}.resnets.0.conv1.bias"]) for index in range(VAE_BLOCK_COUNT)]

    config = {
        "block_out_channels": get_block_channels("encoder.down_blocks"),
        "decoder_block_out_channels": get_block_channels("decoder.up_blocks")[::-1],
        "layers_per_block": _count_blocks(state_dict, "encoder.down_blocks.0.resnets."),
    }
    return _load_from_state_dict(lambda: AutoencoderKLFlux2(**config), state_dict)


def _load_from_state_dict(build_module: Callable[[], nn.Module], state_dict: StateDict) -> nn.Module:
    """Build a module without allocating its parameters, and assign those of `state_dict`."""
    from accelerate import init_empty_weights

    with init_empty_weights(include_buffers=False):
        module = build_module()
    expected_shapes = {key: list(value.shape) for key, value in module.state_dict().items()}
    for key, expected in expected_shapes.items():
        actual = list(state_dict[key].shape) if key in state_dict else "no such tensor"
        if actual != expected:
            raise UniSliderError(
                f"Invalid file for {type(module).__name__}: expected {key} with shape {expected}, got {actual}."
            )
    module.load_state_dict({key: state_dict[key] for key in expected_shapes}, assign=True)
    return module


def _read_state_dict(path: Path, dtype: torch.dtype) -> StateDict:
    """Read the weights as `dtype`, with fp8 scales multiplied in."""
    with open_tensors(path) as file:
        keys = set(file.keys())
        state_dict = {}
        for key in [key for key in keys if not key.endswith(QUANTIZATION_KEY_SUFFIXES)]:
            weight = file.get_tensor(key)
            for scale_key in keys & {key.removesuffix(".weight") + suffix for suffix in WEIGHT_SCALE_SUFFIXES}:
                weight = weight.float() * file.get_tensor(scale_key).reshape(-1, 1)  # one scale, or one for each row
            state_dict[key.removeprefix(KEY_PREFIX)] = weight.to(dtype) if weight.is_floating_point() else weight
        return state_dict


def _count_blocks(state_dict: StateDict, prefix: str) -> int:
    return len({key.removeprefix(prefix).split(".")[0] for key in state_dict if key.startswith(prefix)})
