"""The FLUX.2-Klein family."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...config import model_variants
from ...config.model_registry import ModelInfo
from ...config.settings import ModelSettings
from ...sampling.schedules import get_klein_sigmas
from ...storage.hub import load_pretrained
from ..family import ModelFamily
from . import ops
from .single_file import load_single_files


class KleinFamily(ModelFamily):
    pipeline_class_name = "Flux2KleinPipeline"
    prompt_depends_on_image = False
    encode_image = staticmethod(ops.encode_image)
    decode_latents = staticmethod(ops.decode_latents)
    predict_velocity = staticmethod(ops.predict_velocity)

    def get_sigmas(self, info: ModelInfo, latents: Tensor, schedule: str) -> Tensor:
        return get_klein_sigmas(latents.shape[2:].numel(), schedule)

    def resolve_lightning(self, info: ModelInfo, settings: ModelSettings, models_directory: Path) -> ModelSettings:
        return replace(settings, lightning=None, lightning_steps=None)

    def load_pipeline(self, path: Path, settings: ModelSettings, dtype: torch.dtype, models_directory: Path) -> Any:
        if path.is_file():
            return load_single_files(path, settings, dtype, models_directory)
        return _load_directory(path, dtype)

    def encode_prompt(self, pipeline: Any, images: Sequence[Tensor], prompt: str) -> Tensor:
        return ops.encode_prompt(pipeline.tokenizer, pipeline.text_encoder, prompt)

    def get_comfy_hidden_size(self, base_model: Any) -> int | None:
        if all(base_class.__name__ != "Flux2" for base_class in type(base_model).__mro__):
            return None
        if base_model.diffusion_model.params.guidance_embed:
            raise model_variants.make_unsupported_model_error("The MODEL", "FLUX.2-dev")
        return base_model.diffusion_model.hidden_size

    def resolve_comfy_variant(
        self, info: ModelInfo, file_name: str, has_lora: bool, lightning_steps: int | None
    ) -> tuple[ModelInfo, str | None]:
        if model_variants.is_klein_base(file_name):
            if not has_lora:
                raise model_variants.make_base_model_error(file_name)
            warning = "The MODEL is a Klein base model: four steps suffice only with a distillation LoRA."
            info = replace(info, warning=warning)
        return info, "index_timestep_zero" if model_variants.is_klein_kv(file_name) else None

    def check_comfy_vae(self, vae: Any) -> None:
        ops.check_vae(vae.latent_channels)

    def encode_comfy_prompt(self, clip: Any, transformer: Any, images: Sequence[Tensor], prompt: str) -> Tensor:
        prompt_embeds = clip.encode_from_tokens_scheduled(clip.tokenize(prompt))[0][0]
        ops.check_text_encoder(transformer.params.context_in_dim, prompt_embeds.shape[-1])
        return prompt_embeds


FAMILY = KleinFamily()


def _load_directory(directory: Path, dtype: torch.dtype) -> Any:
    from diffusers import AutoencoderKLFlux2, Flux2KleinPipeline, Flux2Transformer2DModel
    from transformers import AutoTokenizer, Qwen3Config, Qwen3Model

    config, _ = Qwen3Config.get_config_dict(directory / "text_encoder")
    if not config:
        raise FileNotFoundError("text_encoder/config.json is missing")
    # transformers 4 ignores the `rope_parameters` that version 5 saves, and both versions read `rope_theta`.
    if rope_parameters := config.get("rope_parameters"):
        config["rope_theta"] = rope_parameters["rope_theta"]
    config |= {"num_hidden_layers": ops.TEXT_ENCODER_LAYER_COUNT, "layer_types": None}  # later layers are never read
    ops.check_vae(4 * AutoencoderKLFlux2.load_config(directory / "vae")["latent_channels"])
    joint_attention_dim = Flux2Transformer2DModel.load_config(directory / "transformer")["joint_attention_dim"]
    ops.check_text_encoder(joint_attention_dim, len(ops.TEXT_ENCODER_OUT_LAYERS) * config["hidden_size"])
    options = {"torch_dtype": dtype, "use_safetensors": True}  # diffusers before 0.40 silently ignores `dtype`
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
