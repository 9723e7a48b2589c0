"""Adapter files: reads the common LoRA layouts, and writes the one that diffusers and ComfyUI both load."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from ..config.fields import describe_validation_error
from ..config.limits import MAX_FILE_BYTES
from ..errors import UniSliderError
from ..storage.files import check_format_version
from ..storage.safetensors_io import read_tensors, write_tensors
from .adapter import FORMAT_VERSION, Adapter, AdapterMetadata, LoraWeights
from .compatibility import STOCK_LOADER_ADVICE
from .key_mapping import split_fused_lora

_LORA_KEY_PATTERN = re.compile(
    r"(?:base_model\.model\.|model\.|diffusion_model\.|transformer\.|lora_unet_|lora_transformer_|lycoris_)*"
    r"(?P<layer>.+?)(?:[._]lora[._](?:(?P<down>A|down)|(?P<up>B|up))(?:(?:\.\w+)?\.weight)?|\.(?P<alpha>alpha))"
)
_COMPILED_MODULE_PATTERN = re.compile(r"_orig_mod[._]")  # torch.compile's wrapper, at any depth
_UNSUPPORTED_FORMATS_BY_KEY_FRAGMENT = {
    ".lokr_": "a LoKr",
    ".hada_": "a LoHa",
    "dora_scale": "a DoRA",
    "magnitude": "a DoRA",
    ".diff": "a full weight difference, such as ComfyUI's trainer writes",
}


def write_adapter(path: Path, layers: Mapping[str, LoraWeights], metadata: AdapterMetadata) -> None:
    """Write `layers`, keyed by diffusers' dotted names. Alpha equals the rank, which is every loader's default."""
    tensors = {
        f"transformer.{name}.lora_{matrix_name}.weight": matrix
        for name, weights in layers.items()
        for matrix_name, matrix in zip("AB", weights, strict=True)
    }
    write_tensors(path, tensors, {"unislider": json.dumps(asdict(metadata))})


def read_adapter(path: Path | str) -> Adapter:
    """Read a UniSlider adapter, or any LoRA with peft, diffusers, single-file or kohya keys.

    Args:
        path: A safetensors file. For peft's `adapter_model.safetensors`, alpha is read from the
            `adapter_config.json` in the same directory.

    Returns:
        The float32 LoRA weights, with alpha folded in, and the metadata that training recorded, if any.

    Raises:
        UniSliderError: The file is missing, too large, corrupt, not a plain LoRA, or of a newer format version.
    """
    path = Path(path)
    if path.is_file() and (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise UniSliderError(
            f"{path.name} has {size / 1e9:.1f} GB, past the limit of {MAX_FILE_BYTES / 1e9:g} GB for an adapter."
        )
    tensors, header = read_tensors(path)
    peft_config = _read_peft_config(path, header)
    layers: dict[str, LoraWeights] = {}
    for name, layer_tensors in _group_by_layer(path, tensors).items():
        layers |= split_fused_lora(name.replace(".", "_"), _make_lora_weights(path, name, layer_tensors, peft_config))
    if not layers:
        raise UniSliderError(f"Invalid LoRA {path.name}: it contains no tensors.")
    return Adapter(path.name, layers, _parse_metadata(path, header))


def _group_by_layer(path: Path, tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Return each layer's tensors under the keys `down`, `up` and `alpha`."""
    layers: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if not (match := _LORA_KEY_PATTERN.fullmatch(_COMPILED_MODULE_PATTERN.sub("", key))):
            formats = (name for fragment, name in _UNSUPPORTED_FORMATS_BY_KEY_FRAGMENT.items() if fragment in key)
            raise UniSliderError(
                f"{path.name} is not a plain LoRA: its key {key} belongs to {next(formats, 'another format')}, "
                f"which is not supported. {STOCK_LOADER_ADVICE}"
            )
        layers[match["layer"]][str(match.lastgroup)] = tensor.float()
    return layers


def _make_lora_weights(path: Path, name: str, tensors: dict[str, Tensor], peft_config: dict[str, Any]) -> LoraWeights:
    down = tensors.get("down")
    up = tensors.get("up")
    if down is None or up is None or up.shape[1:2] != down.shape[:1] or not len(down):
        down_shape, up_shape = (None if matrix is None else list(matrix.shape) for matrix in (down, up))
        raise UniSliderError(
            f"Invalid LoRA {path.name}: {name} has lora_A shape {down_shape} and lora_B shape {up_shape}; "
            "expected equal, positive ranks."
        )
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise UniSliderError(f"Invalid LoRA {path.name}: {name} contains NaN or infinity.")
    rank = len(down)
    alpha_pattern = peft_config.get("alpha_pattern") or {}
    layer_alphas = (alpha for suffix, alpha in alpha_pattern.items() if f".{name}".endswith(f".{suffix}"))
    alpha = float(tensors.get("alpha", next(layer_alphas, peft_config.get("lora_alpha", rank))))
    return LoraWeights(down, up * (alpha / (rank**0.5 if peft_config.get("use_rslora") else rank)))


def _read_peft_config(path: Path, header: dict[str, str]) -> dict[str, Any]:
    """diffusers stores the LoRA config in the safetensors header, and peft in `adapter_config.json`."""
    config_path = path.with_name("adapter_config.json")
    is_peft = path.stem == "adapter_model" and config_path.is_file()
    try:
        config = json.loads(config_path.read_bytes() if is_peft else header.get("lora_adapter_metadata", "{}"))
    except ValueError as error:
        raise UniSliderError(f"Invalid LoRA {path.name}: its peft config is not JSON ({error}).") from error
    return {key.removeprefix("transformer."): value for key, value in config.items()}


def _parse_metadata(path: Path, header: dict[str, str]) -> AdapterMetadata:
    try:
        metadata = TypeAdapter(AdapterMetadata).validate_json(header.get("unislider", "{}"))
    except ValidationError as error:
        raise UniSliderError(f"Invalid metadata in {path.name}: {describe_validation_error(error)}.") from error
    check_format_version(path, metadata.format_version, FORMAT_VERSION)
    return metadata
