"""Backbones on ComfyUI's MODEL, CLIP and VAE, so that fp8 and GGUF files, offloading and other LoRAs keep working."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import comfy.model_management
import comfy.samplers
import comfy.sd
import torch
from torch import Tensor

from ..unislider_core.backbones.base import Backbone, Conditioning
from ..unislider_core.backbones.family import get_family, list_families
from ..unislider_core.backbones.loading import DTYPES
from ..unislider_core.config import model_variants
from ..unislider_core.config.model_registry import ModelInfo, identify_model
from .model_files import describe_upstream_nodes, find_model_file_names
from .model_manager import get_comfy_model_manager


def create_comfy_backbone(
    model: Any, clip: Any, vae: Any, hidden: Any, lightning_steps: int | None, reference_method: str | None
) -> "ComfyBackbone":
    """Create the backbone for the node with the `hidden` inputs. File names decide the arguments that are None."""
    info = identify_comfy_model(model)
    file_name, lora_names = find_model_file_names(model, hidden.dynprompt, hidden.unique_id)
    step_counts = (lightning_steps, *map(model_variants.parse_step_count, (*lora_names, file_name)))
    info, default_method = get_family(info.family).resolve_comfy_variant(
        info, file_name, bool(model.patches or lora_names), next(filter(None, step_counts), None)
    )
    reference_method = reference_method or default_method
    dtype = model.model.manual_cast_dtype or model.model.get_dtype()
    precision = next((name for name in DTYPES if DTYPES[name] == dtype), str(dtype))
    description = f"{describe_upstream_nodes(hidden.dynprompt, hidden.unique_id)} {reference_method}"
    digest = hashlib.sha256(description.encode()).hexdigest()[:24]
    return ComfyBackbone(replace(info, precision=precision, patches_digest=digest), model, clip, vae, reference_method)


def identify_comfy_model(model: Any) -> ModelInfo:
    """Return the registry entry of the MODEL `model`, or raise if its architecture is not supported."""
    for name, family in list_families().items():
        if hidden_size := family.get_comfy_hidden_size(model.model):
            return identify_model(name, hidden_size, "MODEL")
    raise model_variants.make_unsupported_model_error("The MODEL", type(model.model).__name__)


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
        self.family.check_comfy_vae(vae)  # the CLIP is checked by its first output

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

    def _run_text_encoder(self, images: Sequence[Tensor], prompt: str) -> Tensor:
        return self.family.encode_comfy_prompt(self.clip, self.transformer, images, prompt)
