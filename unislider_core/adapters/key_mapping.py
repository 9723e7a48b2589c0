"""The mapping between Klein's single-file layer names, where q, k and v are fused, and diffusers' layer names."""

import re
from collections.abc import Mapping

import torch

from .adapter import LoraWeights

_FINAL_MODULATION = "final_layer_adaLN_modulation_1"  # its rows are (shift, scale), and diffusers' (scale, shift)
_DIFFUSERS_LAYER_NAMES = {  # dots are underscores, and # is the block index
    "double_blocks_#_img_attn_qkv": [f"transformer_blocks_#_attn_to_{projection}" for projection in "qkv"],
    "double_blocks_#_txt_attn_qkv": [f"transformer_blocks_#_attn_add_{projection}_proj" for projection in "qkv"],
    "double_blocks_#_img_attn_proj": ["transformer_blocks_#_attn_to_out_0"],
    "double_blocks_#_txt_attn_proj": ["transformer_blocks_#_attn_to_add_out"],
    "double_blocks_#_img_mlp_0": ["transformer_blocks_#_ff_linear_in"],
    "double_blocks_#_img_mlp_2": ["transformer_blocks_#_ff_linear_out"],
    "double_blocks_#_txt_mlp_0": ["transformer_blocks_#_ff_context_linear_in"],
    "double_blocks_#_txt_mlp_2": ["transformer_blocks_#_ff_context_linear_out"],
    "single_blocks_#_linear1": ["single_transformer_blocks_#_attn_to_qkv_mlp_proj"],
    "single_blocks_#_linear2": ["single_transformer_blocks_#_attn_to_out"],
    "double_stream_modulation_img_lin": ["double_stream_modulation_img_linear"],
    "double_stream_modulation_txt_lin": ["double_stream_modulation_txt_linear"],
    "single_stream_modulation_lin": ["single_stream_modulation_linear"],
    "time_in_in_layer": ["time_guidance_embed_timestep_embedder_linear_1"],
    "time_in_out_layer": ["time_guidance_embed_timestep_embedder_linear_2"],
    "img_in": ["x_embedder"],
    "txt_in": ["context_embedder"],
    "final_layer_linear": ["proj_out"],
    _FINAL_MODULATION: ["norm_out_linear"],
}


def get_diffusers_layer_names(name: str) -> list[str]:
    """Return the diffusers layers that make up the layer `name`, in row order. A diffusers name maps to itself."""
    match = re.search(r"(?<=blocks_)\d+", name)
    block_index = match[0] if match else "#"
    patterns = _DIFFUSERS_LAYER_NAMES.get(name.replace(block_index, "#", 1), [name])
    return [pattern.replace("#", block_index) for pattern in patterns]


def split_fused_lora(name: str, weights: LoraWeights) -> dict[str, LoraWeights]:
    """Split the LoRA `weights` of the layer `name` into those of its diffusers layers."""
    diffusers_names = get_diffusers_layer_names(name)
    ups = _swap_scale_shift(name, weights.up).tensor_split(len(diffusers_names))
    return {key: LoraWeights(weights.down, up) for key, up in zip(diffusers_names, ups, strict=True)}


def fuse_lora(name: str, layers: Mapping[str, LoraWeights], in_features: int, out_features: int) -> LoraWeights:
    """Return the LoRA weights of the layer `name`. Its diffusers layers that are not in `layers` get zero rows."""
    diffusers_names = get_diffusers_layer_names(name)
    rank_zero = LoraWeights(torch.zeros(0, in_features), torch.zeros(out_features // len(diffusers_names), 0))
    components = [layers.get(key, rank_zero) for key in diffusers_names]
    up = torch.block_diag(*(weights.up for weights in components))
    return LoraWeights(torch.cat([weights.down for weights in components]), _swap_scale_shift(name, up))


def _swap_scale_shift(name: str, up: torch.Tensor) -> torch.Tensor:
    return up.roll(len(up) // 2, 0) if name == _FINAL_MODULATION else up
