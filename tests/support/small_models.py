"""The miniature as the single files that ComfyUI users have, under the real files' names."""

import json
import re

import torch
from diffusers import AutoencoderKLFlux2
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, Qwen2Tokenizer

from scripts.install_comfyui import COMFYUI_DIRECTORY
from unislider_core.config.model_registry import MINIATURE_DIRECTORY, MODELS

SMALL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MINIATURE_MODEL_DIRECTORY = MINIATURE_DIRECTORY / "model"
SINGLE_FILE_KEY_REPLACEMENTS = {
    r"^single_transformer_blocks": "single_blocks",
    r"^transformer_blocks": "double_blocks",
    r"(double.*)attn.to_q\.": r"\1img_attn.qkv.",
    r"attn.add_q_proj": "txt_attn.qkv",
    r"attn.to_out.0": "img_attn.proj",
    r"attn.to_add_out": "txt_attn.proj",
    r"attn.to_qkv_mlp_proj": "linear1",
    r"attn.to_out": "linear2",
    r"(double.*)attn.norm_([qk]).weight": r"\1img_attn.norm.\2_norm.scale",
    r"attn.norm_added_([qk]).weight": r"txt_attn.norm.\1_norm.scale",
    r"attn.norm_([qk]).weight": r"norm.\1_norm.scale",
    r"q_norm": "query_norm",
    r"k_norm": "key_norm",
    r"ff\.linear": "img_mlp.linear",
    r"ff_context": "txt_mlp",
    r"linear_in": "0",
    r"linear_out": "2",
    r"(modulation\w*).linear": r"\1.lin",
    r"time_guidance_embed.timestep_embedder.linear_1": "time_in.in_layer",
    r"time_guidance_embed.timestep_embedder.linear_2": "time_in.out_layer",
    r"^x_embedder": "img_in",
    r"^context_embedder": "txt_in",
    r"^proj_out": "final_layer.linear",
    r"^norm_out.linear": "final_layer.adaLN_modulation.1",
}


def convert_to_single_file_keys(weights):
    """Convert diffusers' keys to Black Forest Labs'. It is independent of the product's table, which it checks."""
    converted = {}
    for key, weight in weights.items():
        if re.search(r"\.(to_[kv]|add_[kv]_proj)\.", key):
            continue
        if match := re.search(r"\.(to_q|add_q_proj)\.", key):
            weight = torch.cat([weights[key.replace(match[1], match[1].replace("q", part))] for part in "qkv"])
        if key.startswith("norm_out"):
            weight = torch.cat(weight.chunk(2)[::-1])
        for pattern, replacement in SINGLE_FILE_KEY_REPLACEMENTS.items():
            key = re.sub(pattern, replacement, key)
        converted[key] = weight
    return converted


def write_single_files(models_directory):
    for name in ("diffusion_models", "text_encoders", "vae", "loras"):
        (models_directory / name).mkdir(parents=True, exist_ok=True)
    weights = convert_to_single_file_keys(
        load_file(MINIATURE_MODEL_DIRECTORY / "transformer/diffusion_pytorch_model.safetensors")
    )
    save_file(
        {key: weight.float() for key, weight in weights.items()},
        models_directory / "diffusion_models/klein.safetensors",
    )
    write_scaled_fp8(weights, models_directory / "diffusion_models/flux-2-klein-4b-fp8.safetensors")
    write_gguf(weights, models_directory / "diffusion_models/klein.gguf")
    save_file(make_text_encoder_weights(), models_directory / "text_encoders/qwen_3_4b.safetensors")
    torch.manual_seed(0)
    vae = AutoencoderKLFlux2()  # VAELoader accepts only the real channel counts
    vae.bn.running_mean.normal_(0, 0.05)
    vae.bn.running_var.uniform_(0.02, 0.05)
    save_file(vae.half().state_dict(), models_directory / "vae/flux2-vae.safetensors")


def write_scaled_fp8(weights, path):
    tensors = {}
    layers = {}
    for key, weight in weights.items():
        tensors[key] = weight.bfloat16()
        if "_blocks." in key and weight.ndim == 2:
            layer = key.removesuffix(".weight")
            scale = weight.float().abs().max() / 448
            tensors |= {key: (weight / scale).to(torch.float8_e4m3fn), f"{layer}.weight_scale": scale}
            tensors[f"{layer}.input_scale"] = torch.tensor(0.1)
            layers[layer] = {"format": "float8_e4m3fn"}
    save_file(tensors, path, {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": layers})})


def write_gguf(weights, path):
    import gguf

    writer = gguf.GGUFWriter(path, "flux")
    q8 = gguf.GGMLQuantizationType.Q8_0
    for key, weight in weights.items():
        if "_blocks." in key and weight.ndim == 2:
            writer.add_tensor(key, gguf.quantize(weight.float().numpy(), q8), raw_dtype=q8)
        else:
            writer.add_tensor(key, weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_text_encoder_weights():
    """Return the miniature's text encoder with Qwen's vocabulary. Only tokens that both have get an embedding."""
    weights = load_file(MINIATURE_MODEL_DIRECTORY / "text_encoder/model.safetensors")
    miniature_tokenizer = AutoTokenizer.from_pretrained(MINIATURE_MODEL_DIRECTORY / "tokenizer")
    qwen_tokenizer = Qwen2Tokenizer.from_pretrained(COMFYUI_DIRECTORY / "comfy/text_encoders/qwen25_tokenizer")
    embeddings = weights["model.embed_tokens.weight"]
    qwen_embeddings = embeddings.new_zeros(151936, embeddings.shape[1])
    vocabulary = qwen_tokenizer.get_vocab()
    for token in [*miniature_tokenizer.tokenize(" ".join(MODELS["miniature"].instructions)), "Add", "keep"]:
        if token in vocabulary and len(token) > 1:
            qwen_embeddings[vocabulary[token]] = embeddings[miniature_tokenizer.convert_tokens_to_ids(token)]
    return weights | {"model.embed_tokens.weight": qwen_embeddings}
