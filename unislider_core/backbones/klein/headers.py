"""Identification of Klein's three single files by their safetensors headers, without reading a weight."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...config.model_variants import (
    is_klein_base,
    is_klein_kv,
    make_base_model_error,
    make_kv_model_error,
    make_unsupported_model_error,
)
from ...config.settings import ModelSettings
from ...errors import UniSliderError
from ...storage.paths import list_comfy_directories
from ...storage.safetensors_io import open_tensors
from .ops import TEXT_ENCODER_LAYER_COUNT, TEXT_ENCODER_OUT_LAYERS, check_text_encoder, check_vae

KEY_PREFIX = "model.diffusion_model."
EMBEDDING_KEY = "model.embed_tokens.weight"
WEIGHT_SCALE_SUFFIXES = (".weight_scale", ".scale_weight")
QWEN3_VOCABULARY_SIZE = 151_936
# Key fragments of the models that share Qwen3's other keys: Qwen3-VL, Qwen3.5 and Gemma.
OTHER_TEXT_ENCODER_KEY_FRAGMENTS = ("visual.", "linear_attn.", "post_feedforward_layernorm.")
# A fine-tuned model has the header of the original, so among matching files these name prefixes come first.
STOCK_FILE_PREFIXES = ("qwen_3_4b", "qwen_3_8b", "flux2-vae", "full_encoder_small_decoder")


@dataclass(frozen=True)
class Header:
    shapes: dict[str, list[int]]  # by key, without KEY_PREFIX
    unsupported_formats: set[str]  # the quantisation formats that only ComfyUI can run


def read_header(path: Path) -> Header:
    if path.suffix == ".gguf":
        raise UniSliderError(f"{path.name} is a GGUF file, which works only in the nodes: use a bf16 or fp8 file.")
    with open_tensors(path) as file:
        slices = {key.removeprefix(KEY_PREFIX): file.get_slice(key) for key in file.keys()}  # noqa: SIM118
        shapes = {key: tensor_slice.get_shape() for key, tensor_slice in slices.items()}
        layers = json.loads((file.metadata() or {}).get("_quantization_metadata", "{}")).get("layers", {})
        formats = {layer["format"] for layer in layers.values()} - {"float8_e4m3fn", "float8_e5m2"}
        formats |= {slices[key].get_dtype() for key in slices if key.endswith(".weight")} & {"U8", "I8"}
    if any(size > 1 for key, shape in shapes.items() if key.endswith(WEIGHT_SCALE_SUFFIXES) for size in shape[1:]):
        formats.add("block-scaled fp8")
    return Header(shapes, formats)


def read_transformer_dimensions(path: Path) -> tuple[int, int]:
    """Return (hidden_size, joint_attention_dim), or raise unless `path` is a Klein transformer that we can run."""
    header = read_header(path)
    if any(key.startswith("content_mode_blocks.") for key in header.shapes):
        raise make_unsupported_model_error(path.name, "Flux3")
    if "double_stream_modulation_img.lin.weight" not in header.shapes or "txt_in.weight" not in header.shapes:
        raise UniSliderError(f"{path.name} is not a FLUX.2-Klein transformer.")
    if any(key.startswith("guidance_in.") for key in header.shapes):
        raise make_unsupported_model_error(path.name, "FLUX.2-dev")
    if is_klein_base(path.name):
        raise make_base_model_error(path.name)
    if is_klein_kv(path.name):
        raise make_kv_model_error(path.name)
    _check_quantization(path, header)
    hidden_size, joint_attention_dim = header.shapes["txt_in.weight"]
    return hidden_size, joint_attention_dim


def find_component_files(path: Path, settings: ModelSettings, models_directory: Path) -> tuple[Path, Path]:
    """Return the text encoder and VAE files for the transformer `path`: those of `settings`, else the matching ones."""
    _, joint_attention_dim = read_transformer_dimensions(path)

    def check_encoder(encoder_path: Path) -> None:
        _check_text_encoder_file(encoder_path, joint_attention_dim)

    def find_file(names: list[str], check: Callable[[Path], None], description: str, flag: str) -> Path:
        directories = [found for name in names for found in list_comfy_directories(name, path, models_directory)]
        for candidate in _list_candidates(directories):
            try:
                check(candidate)
            except (UniSliderError, OSError):
                continue
            return candidate
        raise UniSliderError(
            f"No {names[0]} directory near {path.name} has {description} in a supported format: give {flag} FILE."
        )

    encoder_name = f"qwen_3_{8 if joint_attention_dim == 12288 else 4}b.safetensors"
    encoder_path = settings.text_encoder or find_file(
        ["text_encoders", "clip"], check_encoder, f"Klein's text encoder ({encoder_name})", "--text-encoder"
    )
    vae_path = settings.vae or find_file(["vae"], _check_vae_file, "FLUX.2's VAE (flux2-vae.safetensors)", "--vae")
    check_encoder(encoder_path)
    _check_vae_file(vae_path)
    return encoder_path, vae_path


def _list_candidates(directories: list[Path]) -> list[Path]:
    """Return the safetensors files in `directories`: stock names first, and otherwise the nearest first."""
    paths = [path for directory in directories for path in sorted(directory.rglob("*.safetensors"))]

    def get_priority(path: Path) -> tuple[bool, int]:
        matches = (index for index, prefix in enumerate(STOCK_FILE_PREFIXES) if path.name.startswith(prefix))
        return path.stem not in STOCK_FILE_PREFIXES, next(matches, len(STOCK_FILE_PREFIXES))

    return sorted(paths, key=get_priority)


def _check_text_encoder_file(path: Path, joint_attention_dim: int) -> None:
    header = read_header(path)
    embedding_shape = header.shapes.get(EMBEDDING_KEY, [])
    if len(embedding_shape) == 2:
        check_text_encoder(joint_attention_dim, len(TEXT_ENCODER_OUT_LAYERS) * embedding_shape[1])
    if (
        embedding_shape[:1] != [QWEN3_VOCABULARY_SIZE]
        or f"model.layers.{TEXT_ENCODER_LAYER_COUNT - 1}.self_attn.q_norm.weight" not in header.shapes
        or any(fragment in key for key in header.shapes for fragment in OTHER_TEXT_ENCODER_KEY_FRAGMENTS)
    ):
        raise UniSliderError(
            f"The text encoder does not fit the model: expected Qwen3, and {path.name} is another model, "
            "such as Qwen3-VL or Qwen3.5."
        )
    _check_quantization(path, header)


def _check_vae_file(path: Path) -> None:
    shapes = read_header(path).shapes
    latent_shape = shapes.get("bn.running_mean") or shapes.get("decoder.conv_in.weight", [0, 0])[1:]
    check_vae(latent_shape[0])
    if "encoder.conv_in.weight" not in shapes or shapes.get("decoder.conv_out.bias") != [3]:
        raise UniSliderError(f"{path.name} is not a complete VAE: expected an encoder and an RGB decoder.")


def _check_quantization(path: Path, header: Header) -> None:
    if header.unsupported_formats:
        raise UniSliderError(
            f"{path.name} is quantised as {min(header.unsupported_formats)}: outside the nodes, use a bf16 or fp8 file."
        )
