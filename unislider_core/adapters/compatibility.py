"""Detection of the base model that an adapter was trained for."""

from ..config.model_registry import ModelInfo
from ..errors import UniSliderError
from .adapter import Adapter

_TEXT_ENCODER_PREFIXES = ("lora_te", "text_encoder")
_HIDDEN_INPUT_LAYERS = ("attn_to_q", "attn_to_qkv_mlp_proj")  # their in_features is the hidden size
_MODELS_BY_HIDDEN_SIZE: dict[int | None, str] = {
    256: "the miniature",
    3072: "Klein 4B",
    4096: "Klein 9B",
    6144: "FLUX.2-dev",
}
_ARCHITECTURE_KEY_PATTERNS = {
    "Stable Diffusion": ("down_blocks", "input_blocks"),
    "Qwen-Image": ("transformer_blocks_59_",),
    "FLUX.1": ("transformer_blocks_18_attn_to_add_out", "transformer_blocks_18_attn_add", "proj_mlp", "blocks_37_"),
}


def check_adapter_compatibility(adapter: Adapter, info: ModelInfo) -> None:
    """Raise if the family or hidden size of `adapter` differs from `info`'s. It needs no model weights."""
    is_other_family = adapter.info.family and adapter.info.family != info.family
    if is_other_family or _get_hidden_size(adapter) not in (None, info.hidden_size):
        raise make_mismatch_error(adapter, info)


def make_mismatch_error(adapter: Adapter, info: ModelInfo, unmatched_layer: str | None = None) -> UniSliderError:
    base_model = _detect_base_model(adapter)
    is_same_model = base_model == _MODELS_BY_HIDDEN_SIZE.get(info.hidden_size)
    if is_same_model and unmatched_layer and unmatched_layer.startswith(_TEXT_ENCODER_PREFIXES):
        return UniSliderError(
            f"{adapter.name} also changes the text encoder ({unmatched_layer}), and only the transformer's layers "
            "can be scaled: use a LoRA that was trained without the text encoder."
        )
    detail = f" (no layer matches the name and shape of {unmatched_layer})" if unmatched_layer else ""
    return UniSliderError(f"{adapter.name} is for {base_model}, and the model is {info.name}{detail}.")


def _detect_base_model(adapter: Adapter) -> str:
    if adapter.info.backbone:
        return adapter.info.backbone
    for model, patterns in _ARCHITECTURE_KEY_PATTERNS.items():
        if any(pattern in name for name in adapter.layers for pattern in patterns):
            return model
    return _MODELS_BY_HIDDEN_SIZE.get(_get_hidden_size(adapter), "another model")


def _get_hidden_size(adapter: Adapter) -> int | None:
    sizes = (weights.down.shape[1] for name, weights in adapter.layers.items() if name.endswith(_HIDDEN_INPUT_LAYERS))
    return next(sizes, None)
