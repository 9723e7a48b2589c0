"""Loads a diffusers backbone from a name, a hub id, a diffusers directory or single files."""

import hashlib
import importlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from ..config.model_registry import ModelInfo
from ..config.model_variants import parse_step_count
from ..config.requirements import get_install_command, list_requirements
from ..config.settings import ModelSettings
from ..errors import UniSliderError
from ..model_manager import ModelManager
from ..storage.hub import download_snapshot, load_pretrained
from ..storage.safetensors_io import read_tensors
from .diffusers_backbone import DiffusersBackbone
from .fp8 import quantize_to_fp8
from .identification import resolve_model_info
from .klein.backbone import KleinBackbone
from .klein.headers import find_component_files
from .klein.ops import TEXT_ENCODER_LAYER_COUNT, TEXT_ENCODER_OUT_LAYERS, check_text_encoder, check_vae
from .klein.single_file import load_single_files
from .qwen import QwenBackbone

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
COMPONENT_NAMES = ("scheduler", "text_encoder", "tokenizer", "processor", "transformer", "vae")
DOWNLOAD_PATTERNS = ["model_index.json", *(f"{name}/*" for name in COMPONENT_NAMES)]
FINGERPRINT_SAMPLE_COUNT = 64
FINGERPRINT_SAMPLE_BYTES = 4096


def load_backbone(settings: ModelSettings, model_manager: ModelManager) -> DiffusersBackbone:
    """Load `settings.model` into CPU memory, downloading it if necessary."""
    info = resolve_model_info(settings.model, model_manager.models_directory)
    if info.family == "qwen":
        info = replace(info, num_inference_steps=_get_lightning_step_count(settings, info))
    dtype = DTYPES.get(settings.precision, DTYPES[info.precision])
    check_diffusers_import()
    path = resolve_model_path(info, model_manager)
    try:
        if path.is_file():
            pipeline = load_single_files(path, settings, dtype, model_manager.models_directory)
        elif info.family == "klein":
            pipeline = _load_klein_pipeline(path, dtype)
        else:
            pipeline = _load_qwen_pipeline(path, dtype, _resolve_lightning_path(settings, info, model_manager))
    except (OSError, SafetensorError) as error:
        raise UniSliderError(f"Cannot read the weights in {path}: {error}".splitlines()[0]) from error
    info = replace(info, fingerprint=compute_model_fingerprint(settings, model_manager))
    backbone = (KleinBackbone if info.family == "klein" else QwenBackbone)(info, model_manager, pipeline)
    if settings.precision == "fp8":
        quantize_to_fp8(backbone.transformer)
    return backbone


def check_diffusers_import() -> None:
    """ComfyUI-Manager installs requirements one by one, which can select a diffusers too new for transformers 4."""
    try:
        importlib.import_module("diffusers.pipelines.flux2.pipeline_flux2_klein")
    except (ImportError, RuntimeError) as error:  # its lazy modules wrap an ImportError in a RuntimeError
        command = get_install_command(item.text for item in list_requirements() if item.name == "diffusers")
        raise UniSliderError(
            f"Cannot import diffusers ({str(error).splitlines()[-1]}). Run this, and restart: {command}"
        ) from error


def resolve_model_path(info: ModelInfo, model_manager: ModelManager) -> Path:
    """Return the directory or single file of a model from `resolve_model_info`, downloading it if necessary."""
    path = Path(info.name_or_path).expanduser()
    if path.exists():
        return path
    return download_snapshot(info.name_or_path, DOWNLOAD_PATTERNS, model_manager.models_directory)


def compute_model_fingerprint(settings: ModelSettings, model_manager: ModelManager) -> str:
    """Return a digest of evenly spaced samples of the weight files, which does not depend on their location."""
    path = resolve_model_path(resolve_model_info(settings.model, model_manager.models_directory), model_manager)
    if path.is_file():
        paths = [path, *find_component_files(path, settings, model_manager.models_directory)]
    else:
        paths = sorted(path.glob("*/*.safetensors"))
    digest = hashlib.sha256()
    for weights_path in [*paths, *([settings.lightning] if settings.lightning else [])]:
        size = weights_path.stat().st_size
        with weights_path.open("rb") as file:
            for offset in range(0, size, size // FINGERPRINT_SAMPLE_COUNT + 1):
                file.seek(offset)
                digest.update(file.read(FINGERPRINT_SAMPLE_BYTES))
    return digest.hexdigest()[:24]


def _load_klein_pipeline(directory: Path, dtype: torch.dtype) -> Any:
    from diffusers import AutoencoderKLFlux2, Flux2KleinPipeline, Flux2Transformer2DModel
    from transformers import AutoTokenizer, Qwen3Config, Qwen3Model

    config, _ = Qwen3Config.get_config_dict(directory / "text_encoder")
    if not config:
        raise FileNotFoundError("text_encoder/config.json is missing")
    # transformers 4 ignores the `rope_parameters` that version 5 saves, and both versions read `rope_theta`.
    if rope_parameters := config.get("rope_parameters"):
        config["rope_theta"] = rope_parameters["rope_theta"]
    config |= {"num_hidden_layers": TEXT_ENCODER_LAYER_COUNT, "layer_types": None}  # later layers are never read
    check_vae(4 * AutoencoderKLFlux2.load_config(directory / "vae")["latent_channels"])
    joint_attention_dim = Flux2Transformer2DModel.load_config(directory / "transformer")["joint_attention_dim"]
    check_text_encoder(joint_attention_dim, len(TEXT_ENCODER_OUT_LAYERS) * config["hidden_size"])
    options = _get_pretrained_options(dtype)
    return Flux2KleinPipeline(
        scheduler=None,
        vae=AutoencoderKLFlux2.from_pretrained(directory / "vae", **options),
        text_encoder=load_pretrained(Qwen3Model, directory / "text_encoder", config=Qwen3Config(**config), **options),
        # transformers 4 fails on the list that version 5 saves. The same tokens are in tokenizer.json.
        tokenizer=AutoTokenizer.from_pretrained(
            directory / "tokenizer", trust_remote_code=False, extra_special_tokens={}
        ),
        transformer=Flux2Transformer2DModel.from_pretrained(directory / "transformer", **options),
    )


def _load_qwen_pipeline(directory: Path, dtype: torch.dtype, lightning_path: Path) -> Any:
    from diffusers import QwenImageEditPlusPipeline

    lightning_lora, _ = read_tensors(lightning_path)
    pipeline = QwenImageEditPlusPipeline.from_pretrained(directory, **_get_pretrained_options(dtype))
    pipeline.load_lora_weights(lightning_lora)
    pipeline.fuse_lora()  # it stays at scale 1 while the adapter's scale changes
    pipeline.unload_lora_weights()
    return pipeline


def _get_pretrained_options(dtype: torch.dtype) -> dict[str, Any]:
    return {"torch_dtype": dtype, "use_safetensors": True}  # diffusers before 0.40 silently ignores `dtype`


def _get_lightning_step_count(settings: ModelSettings, info: ModelInfo) -> int:
    """A LoRA's weights do not reveal its step count, so the user or the file name must state it."""
    if not settings.lightning:
        if not info.lightning:
            raise UniSliderError(
                "A Qwen model from a directory or hub id needs its Lightning LoRA: give --lightning FILE."
            )
        return settings.lightning_steps or info.num_inference_steps
    if step_count := settings.lightning_steps or parse_step_count(settings.lightning.name):
        return step_count
    raise UniSliderError(
        f"The name {settings.lightning.name} does not state the LoRA's step count: give --lightning-steps 4 or 8."
    )


def _resolve_lightning_path(settings: ModelSettings, info: ModelInfo, model_manager: ModelManager) -> Path:
    if settings.lightning:
        return settings.lightning
    assert info.lightning  # checked by _get_lightning_step_count, before the model's download
    repository, file_name = info.lightning
    return download_snapshot(repository, [file_name], model_manager.models_directory) / file_name
