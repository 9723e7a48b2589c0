"""Backbones on ComfyUI's MODEL, CLIP and VAE, so that fp8 and GGUF files, offloading and other LoRAs keep working."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import comfy.model_base
import comfy.model_management
import comfy.samplers
import comfy.sd
import torch
from torch import Tensor

from ..unislider_core.backbones.base import Backbone, Conditioning
from ..unislider_core.backbones.klein import ops as klein_ops
from ..unislider_core.backbones.qwen import get_condition_image_size
from ..unislider_core.config import model_variants
from ..unislider_core.config.model_registry import ModelInfo, identify_model
from ..unislider_core.errors import UniSliderError
from ..unislider_core.images.geometry import resize
from .model_files import ModelFileNames
from .model_manager import get_comfy_model_manager

REFERENCE_METHODS = ("index", "index_timestep_zero")  # as in the stock node Edit Model Reference Method


def create_comfy_backbone(
    model: Any,
    clip: Any,
    vae: Any,
    file_names: ModelFileNames,
    lightning_steps: int | None = None,
    reference_method: str | None = None,
) -> "ComfyBackbone":
    """Create the backbone for `model`. `file_names` decide the arguments that are None."""
    info = identify_comfy_model(model)
    name = file_names.transformer
    if info.family == "qwen":
        step_counts = (lightning_steps, *map(model_variants.parse_step_count, (*file_names.loras, name)))
        info = replace(info, num_inference_steps=next(filter(None, step_counts), info.num_inference_steps))
        default_method = "index_timestep_zero" if model_variants.is_qwen_edit_2511(name) else None
        return ComfyQwenBackbone(info, model, clip, vae, reference_method or default_method)
    if model_variants.is_klein_base(name):
        if not model.patches and not file_names.loras:
            raise model_variants.make_base_model_error(name)
        info = replace(info, note="The MODEL is a Klein base model: four steps suffice only with a distillation LoRA.")
    default_method = "index_timestep_zero" if model_variants.is_klein_kv(name) else None
    return ComfyKleinBackbone(info, model, clip, vae, reference_method or default_method)


def identify_comfy_model(model: Any) -> ModelInfo:
    """Return the registry entry of the MODEL `model`, or raise if its architecture is not supported."""
    base_model = model.model
    if type(base_model) is comfy.model_base.QwenImage:  # its subclasses are other models
        return identify_model("qwen", base_model.diffusion_model.inner_dim, "MODEL")
    if not isinstance(base_model, comfy.model_base.Flux2):
        raise model_variants.make_unsupported_model_error("The MODEL", type(base_model).__name__)
    if base_model.diffusion_model.params.guidance_embed:
        raise model_variants.make_unsupported_model_error("The MODEL", "FLUX.2-dev")
    return identify_model("klein", base_model.diffusion_model.hidden_size, "MODEL")


class ComfyBackbone(Backbone):
    transformer: Any

    def __init__(self, info: ModelInfo, model: Any, clip: Any, vae: Any, reference_method: str | None) -> None:
        """If `reference_method` is None, the MODEL's own default applies."""
        super().__init__(info, get_comfy_model_manager(), model.model.diffusion_model)
        self.model = model
        self.clip = clip
        self.vae = vae
        if isinstance(vae, comfy.sd.VAE):  # it would copy each frame to the CPU; a shallow copy shares its weights
            self.vae = copy.copy(vae)
            self.vae.output_device = self.model_manager.device
        self.reference_method = reference_method
        self.validate_components()

    @abstractmethod
    def validate_components(self) -> None:
        """Raise if the VAE belongs to another model. The CLIP is checked by its first output."""

    def encode_image(self, image: Tensor) -> Tensor:
        latents = self.model.model.process_latent_in(self.vae.encode(image.movedim(1, -1)).float())
        return latents.reshape(*latents.shape[:2], *latents.shape[-2:]).to(self.model_manager.device)

    def decode_latents(self, latents: Tensor) -> Tensor:
        pixels = self.vae.decode(self._convert_to_vae_latents(latents))
        image = pixels.reshape(1, *pixels.shape[-3:]).movedim(-1, 1)
        return image.to(self.model_manager.device, torch.float32).contiguous()

    def run_with_model(self, conditionings: Sequence[Conditioning], fn: Callable[..., Tensor]) -> Tensor:
        """The guider loads the model and calls a sampler function. Ours ignores its latent, and calls `fn`."""
        guider = comfy.samplers.CFGGuider(self.model)
        names = ["positive", *(f"positive{index}" for index in range(1, len(conditionings)))]
        guider.inner_set_conds(dict(zip(names, map(self._convert_conditioning, conditionings), strict=True)))
        results = []

        def run_sampler(denoiser: Any, latent: Tensor, *_: Any, extra_args: dict[str, Any], **__: Any) -> Tensor:
            processed_conds = dict(guider.conds)

            def predict_velocity(name: str, latents: Tensor, sigma: Tensor) -> Tensor:
                comfy.model_management.throw_exception_if_processing_interrupted()
                guider.conds["positive"] = processed_conds[name]
                denoised = denoiser(self._reshape_for_model(latents), sigma.expand(1), **extra_args)
                return (latents - denoised.reshape(latents.shape)) / sigma

            results.append(fn(*(partial(predict_velocity, name) for name in names)))
            return latent

        source_latents = conditionings[0].reference_latents[0]
        zeros = torch.zeros_like(self._reshape_for_model(source_latents))
        sigmas = self.get_sigmas(source_latents, "stock")
        guider.sample(zeros, zeros, comfy.samplers.KSAMPLER(run_sampler), sigmas, disable_pbar=True, seed=0)
        return results[0]

    def _convert_conditioning(self, conditioning: Conditioning) -> list[Any]:
        """Return `conditioning` as ComfyUI's CONDITIONING."""
        options = {
            "reference_latents": [self._convert_to_vae_latents(latents) for latents in conditioning.reference_latents],
            "reference_latents_method": self.reference_method,
        }
        return [[conditioning.prompt_embeds, options]]

    def _reshape_for_model(self, latents: Tensor) -> Tensor:
        """Insert the time dimension that Qwen's latent format has."""
        return latents[:, :, None] if self.model.model.latent_format.latent_dimensions == 3 else latents

    def _convert_to_vae_latents(self, latents: Tensor) -> Tensor:
        return self.model.model.process_latent_out(self._reshape_for_model(latents))


class ComfyKleinBackbone(ComfyBackbone):
    def validate_components(self) -> None:
        klein_ops.check_vae(self.vae.latent_channels)

    def _run_text_encoder(self, images: Sequence[Tensor], prompt: str) -> Tensor:
        prompt_embeds = self.clip.encode_from_tokens_scheduled(self.clip.tokenize(prompt))[0][0]
        klein_ops.check_text_encoder(self.transformer.params.context_in_dim, prompt_embeds.shape[-1])
        return prompt_embeds


class ComfyQwenBackbone(ComfyBackbone):
    PROMPT_FORMAT = (  # the system prompt that the model was trained with
        "<|im_start|>system\n"
        "Describe the key features of the input image (color, shape, size, texture, objects, background), then explain "
        "how the user's text instruction should alter or modify the image. Generate a new image that meets the user's "
        "requirements while maintaining consistency with the original input where appropriate."
        "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
    )

    def validate_components(self) -> None:
        if (self.vae.latent_channels, self.vae.latent_dim) != (16, 3):
            raise UniSliderError(
                f"VAE has {self.vae.latent_channels} latent channels in {self.vae.latent_dim} dimensions; "
                "Qwen-Image-Edit expects 16 in 3 (qwen_image_vae.safetensors)."
            )

    def _run_text_encoder(self, images: Sequence[Tensor], prompt: str) -> Tensor:
        placeholders = "".join(
            f"Picture {index + 1}: <|vision_start|><|image_pad|><|vision_end|>" for index in range(len(images))
        )
        condition_images = [
            resize(image.cpu(), get_condition_image_size(image)).clamp(0, 1).movedim(1, -1) for image in images
        ]
        tokens = self.clip.tokenize(placeholders + prompt, images=condition_images, llama_template=self.PROMPT_FORMAT)
        prompt_embeds = self.clip.encode_from_tokens_scheduled(tokens)[0][0]
        if prompt_embeds.shape[-1] != (expected := self.transformer.txt_in.in_features):
            raise UniSliderError(
                f"The text encoder does not fit the model: expected Qwen2.5-VL-7B, with {expected} output features, "
                f"got one with {prompt_embeds.shape[-1]}."
            )
        return prompt_embeds
