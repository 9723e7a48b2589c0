"""Loads a diffusers backbone from a name, a hub id, a diffusers directory or single files."""

import importlib
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError

from ..config.model_registry import ModelInfo
from ..config.requirements import get_install_command, list_requirements
from ..config.settings import ModelSettings
from ..errors import UniSliderError
from ..model_manager import ModelManager
from ..storage.files import compute_sampled_digest
from ..storage.hub import download_snapshot
from .bf16_fallback import enable_bf16_fallback, lacks_bf16_kernels
from .diffusers_backbone import DiffusersBackbone
from .family import get_family
from .fp8 import quantize_to_fp8
from .identification import resolve_model_info
from .klein.headers import find_component_files

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
COMPONENT_NAMES = ("scheduler", "text_encoder", "tokenizer", "processor", "transformer", "vae")
DOWNLOAD_PATTERNS = ["model_index.json", *(f"{name}/*" for name in COMPONENT_NAMES)]


def load_backbone(settings: ModelSettings, model_manager: ModelManager) -> DiffusersBackbone:
    """Load `settings.model` into CPU memory, downloading it if necessary."""
    models_directory = model_manager.models_directory
    info = resolve_model_info(settings.model, models_directory)
    family = get_family(info.family)
    dtype = DTYPES.get(settings.precision, DTYPES[info.precision])
    check_diffusers_import()
    resolved = family.resolve_lightning(info, settings, models_directory)
    path = resolve_model_path(info, model_manager)
    try:
        pipeline = family.load_pipeline(path, resolved, dtype, models_directory)
    except (OSError, SafetensorError) as error:
        raise UniSliderError(f"Cannot read the weights in {path}: {error}".splitlines()[0]) from error
    if settings.precision == "fp8":
        quantize_to_fp8(pipeline.transformer)
    if lacks_bf16_kernels(model_manager.device):
        for component in (pipeline.transformer, pipeline.vae, pipeline.text_encoder):
            enable_bf16_fallback(component)
    info = replace(
        info,
        num_inference_steps=resolved.lightning_steps or info.num_inference_steps,
        precision=info.precision if settings.precision == "auto" else settings.precision,
        fingerprint=compute_fingerprint(path, settings, models_directory),
        patches_digest=compute_sampled_digest([resolved.lightning]) if resolved.lightning else None,
    )
    return DiffusersBackbone(info, model_manager, pipeline)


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


def compute_fingerprint(path: Path, settings: ModelSettings, models_directory: Path) -> str:
    if path.is_file():
        paths = [path, *find_component_files(path, settings, models_directory)]
    else:
        paths = sorted(path.glob("*/[!.]*.safetensors"))  # on exFAT, macOS adds a hidden file for each
    return compute_sampled_digest([*paths, *([settings.lightning] if settings.lightning else [])])
