"""Detection of the base model that an adapter was trained for."""

from ..config.model_registry import MODELS, ModelInfo
from ..errors import UniSliderError
from .adapter import Adapter

STOCK_LOADER_ADVICE = "Make one edit with ComfyUI's Load LoRA node, and give it to the UniSlider Morph node."
_HIDDEN_INPUT_LAYERS = ("attn_to_q", "attn_to_qkv_mlp_proj")  # their in_features is the hidden size
_ARCHITECTURE_KEY_PATTERNS = {
    "Stable Diffusion": ("down_blocks", "input_blocks"),
    "Qwen-Image": ("transformer_blocks_59_",),
    "FLUX.2-dev": ("single_transformer_blocks_47_",),
    "FLUX.1": ("transformer_blocks_18_attn_to_add_out", "transformer_blocks_18_attn_add", "proj_mlp", "blocks_37_"),
}


def check_adapter_compatibility(adapter: Adapter, model_info: ModelInfo) -> None:
    """Raise if the family or hidden size of `adapter` differs from `model_info`'s. It needs no model weights."""
    is_other_family = adapter.metadata.family and adapter.metadata.family != model_info.family
    if is_other_family or _get_hidden_size(adapter) not in (None, model_info.hidden_size):
        raise make_mismatch_error(adapter, model_info)


def make_mismatch_error(adapter: Adapter, model_info: ModelInfo, unmatched_layer: str | None = None) -> UniSliderError:
    base_model = _detect_base_model(adapter, model_info)
    if base_model == model_info.name:
        return UniSliderError(
            f"{adapter.name} changes {unmatched_layer}, but only the linear layers of {base_model}'s transformer "
            f"can be scaled, and none has that name and shape. {STOCK_LOADER_ADVICE}"
        )
    detail = f" (no layer matches the name and shape of {unmatched_layer})" if unmatched_layer else ""
    return UniSliderError(f"{adapter.name} is for {base_model}, and the model is {model_info.name}{detail}.")


def _detect_base_model(adapter: Adapter, model_info: ModelInfo) -> str:
    if adapter.metadata.backbone:
        return adapter.metadata.backbone
    for model, patterns in _ARCHITECTURE_KEY_PATTERNS.items():
        if any(pattern in name for name in adapter.layers for pattern in patterns):
            return model
    names = (model.name for model in (model_info, *MODELS.values()) if model.hidden_size == _get_hidden_size(adapter))
    return next(names, "another model")


def _get_hidden_size(adapter: Adapter) -> int | None:
    sizes = (weights.down.shape[1] for name, weights in adapter.layers.items() if name.endswith(_HIDDEN_INPUT_LAYERS))
    return next(sizes, None)
