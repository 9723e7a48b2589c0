"""Identifies the model behind a name, a hub id, a diffusers directory or a single file, without loading weights."""

import json
from pathlib import Path
from typing import Any

from ..config.model_registry import MODELS, ModelInfo, get_model_info, identify_model
from ..config.model_variants import (
    is_klein_base,
    is_klein_kv,
    make_base_model_error,
    make_kv_model_error,
    make_unsupported_model_error,
)
from ..errors import UniSliderError
from ..storage.hub import download_snapshot
from ..storage.paths import get_models_directory
from .family import list_families
from .klein.headers import read_transformer_dimensions

CONFIG_FILE_NAMES = ["model_index.json", "transformer/config.json"]


def resolve_model_info(model: str, models_directory: Path | None = None) -> ModelInfo:
    """Return the registry entry for `model`. For an unknown hub id, it downloads two small JSON files.

    Raises:
        UniSliderError: `model` does not exist, or is a model or a variant that the diffusers backbones cannot run.
    """
    info = get_model_info(model)
    if info.name in MODELS:
        return info
    path = Path(model).expanduser()
    if path.is_file():
        hidden_size, _ = read_transformer_dimensions(path)
        return identify_model("klein", hidden_size, model)
    if not path.exists() and (model.count("/") != 1 or path.suffix in (".safetensors", ".gguf") or model[0] in "./~"):
        raise UniSliderError(
            f"model must be a file, a directory, a hub id or one of {', '.join(MODELS)}, got {model!r}."
        )
    if is_klein_kv(model):
        raise make_kv_model_error(model)
    if not path.exists():
        if is_klein_base(model):
            raise make_base_model_error(model)
        path = download_snapshot(model, CONFIG_FILE_NAMES, models_directory or get_models_directory())
    family = _read_model_family(model, path)
    config = _read_config(model, path, "transformer/config.json")
    return identify_model(family, config["num_attention_heads"] * config["attention_head_dim"], model)


def _read_model_family(model: str, directory: Path) -> str:
    index = _read_config(model, directory, "model_index.json")
    pipeline_name = str(index.get("_class_name"))
    if pipeline_name == "Flux2KleinKVPipeline":
        raise make_kv_model_error(model)
    if pipeline_name == "Flux2KleinPipeline" and not index.get("is_distilled"):
        raise make_base_model_error(model)
    for name, family in list_families().items():
        if family.pipeline_class_name == pipeline_name:
            return name
    raise make_unsupported_model_error(model, pipeline_name)


def _read_config(model: str, directory: Path, name: str) -> dict[str, Any]:
    try:
        return json.loads((directory / name).read_bytes())
    except (OSError, ValueError) as error:
        raise UniSliderError(f"{model} is not a diffusers model: cannot read its {name} ({error}).") from error
