"""The Qwen-Image-Edit family, which includes FireRed. Its models run with a Lightning LoRA merged in."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import model_variants
from ..config.model_registry import ModelInfo
from ..config.settings import ModelSettings
from ..errors import UniSliderError
from ..images.geometry import resize
from ..images.io import to_image
from ..sampling.schedules import get_shifted_sigmas
from ..storage.hub import download_snapshot
from ..storage.safetensors_io import read_tensors
from .family import ModelFamily

CONDITION_IMAGE_AREA = 384 * 384  # pixels of each image that the text encoder receives
LIGHTNING_SHIFT = 3  # the shift that Lightning LoRAs are distilled at
PROMPT_FORMAT = (  # the system prompt that the model was trained with
    "<|im_start|>system\n"
    "Describe the key features of the input image (color, shape, size, texture, objects, background), then explain "
    "how the user's text instruction should alter or modify the image. Generate a new image that meets the user's "
    "requirements while maintaining consistency with the original input where appropriate."
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


class QwenFamily(ModelFamily):
    pipeline_class_name = "QwenImageEditPlusPipeline"
    prompt_depends_on_image = True

    def get_sigmas(self, info: ModelInfo, latents: Tensor, schedule: str) -> Tensor:
        return get_shifted_sigmas(info.num_inference_steps, schedule, math.log(LIGHTNING_SHIFT))

    def resolve_lightning(self, info: ModelInfo, settings: ModelSettings, models_directory: Path) -> ModelSettings:
        """A LoRA's weights do not reveal its step count, so the user or the file name must state it."""
        if path := settings.lightning:
            if step_count := settings.lightning_steps or model_variants.parse_step_count(path.name):
                return replace(settings, lightning_steps=step_count)
            raise UniSliderError(
                f"The name {path.name} does not state the LoRA's step count: give --lightning-steps 4 or 8."
            )
        if not info.lightning:
            raise UniSliderError(f"{info.name_or_path} needs its Lightning LoRA: give --lightning FILE.")
        repository, file_name = info.lightning
        return replace(settings, lightning=download_snapshot(repository, [file_name], models_directory) / file_name)

    def load_pipeline(self, path: Path, settings: ModelSettings, dtype: torch.dtype, models_directory: Path) -> Any:
        from diffusers import QwenImageEditPlusPipeline

        assert settings.lightning
        lightning_lora, _ = read_tensors(settings.lightning)
        pipeline = QwenImageEditPlusPipeline.from_pretrained(path, torch_dtype=dtype, use_safetensors=True)
        pipeline.load_lora_weights(lightning_lora)
        pipeline.fuse_lora()  # it stays at scale 1 while the adapter's scale changes
        pipeline.unload_lora_weights()
        return pipeline

    def encode_prompt(self, pipeline: Any, images: Sequence[Tensor], prompt: str) -> Tensor:
        resized = [pipeline.image_processor.resize(to_image(image[0]), *_get_condition_size(image)) for image in images]
        return pipeline.encode_prompt(prompt=prompt, image=resized, device=pipeline.text_encoder.device)[0]

    def encode_image(self, vae: Any, image: Tensor) -> Tensor:
        video = (2 * image - 1).to(vae.device, vae.dtype)[:, :, None]
        latents = vae.encode(video).latent_dist.mode()[:, :, 0]
        mean, std = _get_latent_statistics(vae, latents)
        return (latents - mean) / std

    def decode_latents(self, vae: Any, latents: Tensor) -> Tensor:
        mean, std = _get_latent_statistics(vae, latents)
        return vae.decode((latents * std + mean)[:, :, None]).sample[:, :, 0].float() * 0.5 + 0.5

    def predict_velocity(
        self, transformer: Any, prompt_embeds: Tensor, references: Sequence[Tensor], latents: Tensor, sigma: Tensor
    ) -> Tensor:
        packed_latents = [F.pixel_unshuffle(item, 2) for item in (latents, *references)]
        output = transformer(
            hidden_states=torch.cat([item.flatten(2).mT for item in packed_latents], dim=1),
            encoder_hidden_states=prompt_embeds,
            timestep=(sigma * 1000).expand(1).to(latents.dtype) / 1000,
            img_shapes=[[(1, *item.shape[2:]) for item in packed_latents]],
            return_dict=False,
        )[0]
        packed_shape = packed_latents[0].shape
        return F.pixel_shuffle(output[:, : packed_shape[2:].numel()].mT.reshape(packed_shape), 2)

    def get_comfy_hidden_size(self, base_model: Any) -> int | None:
        is_qwen = type(base_model).__name__ == "QwenImage"  # its subclasses are other models
        return base_model.diffusion_model.inner_dim if is_qwen else None

    def resolve_comfy_variant(
        self, info: ModelInfo, file_name: str, has_lora: bool, lightning_steps: int | None
    ) -> tuple[ModelInfo, str | None]:
        if model_variants.is_stock_qwen_edit(file_name) and not (has_lora or lightning_steps):
            raise UniSliderError(
                f"{file_name} cannot edit in {info.num_inference_steps} steps without its Lightning LoRA: apply it "
                "with Load LoRA, or set lightning_steps if the file has it merged in."
            )
        info = replace(info, num_inference_steps=lightning_steps or info.num_inference_steps)
        return info, "index_timestep_zero" if model_variants.is_qwen_edit_2511(file_name) else None

    def check_comfy_vae(self, vae: Any) -> None:
        if (vae.latent_channels, vae.latent_dim) != (16, 3):
            raise UniSliderError(
                f"VAE has {vae.latent_channels} latent channels in {vae.latent_dim} dimensions; "
                "Qwen-Image-Edit expects 16 in 3 (qwen_image_vae.safetensors)."
            )

    def encode_comfy_prompt(self, clip: Any, transformer: Any, images: Sequence[Tensor], prompt: str) -> Tensor:
        placeholders = "".join(
            f"Picture {index + 1}: <|vision_start|><|image_pad|><|vision_end|>" for index in range(len(images))
        )
        resized = [resize(image.cpu(), _get_condition_size(image)).clamp(0, 1).movedim(1, -1) for image in images]
        tokens = clip.tokenize(placeholders + prompt, images=resized, llama_template=PROMPT_FORMAT)
        prompt_embeds = clip.encode_from_tokens_scheduled(tokens)[0][0]
        if prompt_embeds.shape[-1] != (expected := transformer.txt_in.in_features):
            raise UniSliderError(
                f"The text encoder does not fit the model: expected Qwen2.5-VL-7B, with {expected} output features, "
                f"got one with {prompt_embeds.shape[-1]}."
            )
        return prompt_embeds


FAMILY = QwenFamily()


def _get_latent_statistics(vae: Any, latents: Tensor) -> Tensor:
    """Return the mean and std, [2, C, 1, 1], with the dtype and device of `latents`."""
    return latents.new_tensor([vae.config.latents_mean, vae.config.latents_std])[:, :, None, None]


def _get_condition_size(image: Tensor) -> tuple[int, int]:
    """Return the (height, width) at which the text encoder receives `image`, in multiples of 32."""
    scale = math.sqrt(CONDITION_IMAGE_AREA / image.shape[2:].numel())
    return 32 * round(image.shape[2] * scale / 32), 32 * round(image.shape[3] * scale / 32)
