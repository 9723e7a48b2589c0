"""Qwen-Image-Edit and FireRed on diffusers, with their Lightning LoRA merged in."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.io import to_image
from .base import Conditioning
from .diffusers_backbone import DiffusersBackbone

CONDITION_IMAGE_AREA = 384 * 384  # pixels of each image that the text encoder receives


class QwenBackbone(DiffusersBackbone):
    def encode_image(self, image: Tensor) -> Tensor:
        self._load_component(self.vae)
        video = (2 * image - 1).to(self.vae.device, self.vae.dtype)[:, :, None]
        latents = self.vae.encode(video).latent_dist.mode()[:, :, 0]
        mean, std = self._get_latent_statistics(latents)
        return (latents - mean) / std

    def decode_latents(self, latents: Tensor) -> Tensor:
        self._load_component(self.vae)
        mean, std = self._get_latent_statistics(latents)
        return self.vae.decode((latents * std + mean)[:, :, None]).sample[:, :, 0].float() * 0.5 + 0.5

    def predict_velocity(self, conditioning: Conditioning, latents: Tensor, sigma: Tensor) -> Tensor:
        packed_latents = [F.pixel_unshuffle(item, 2) for item in (latents, *conditioning.reference_latents)]
        output = self.transformer(
            hidden_states=torch.cat([item.flatten(2).mT for item in packed_latents], dim=1),
            encoder_hidden_states=conditioning.prompt_embeds,
            timestep=(sigma * 1000).expand(1).to(latents.dtype) / 1000,
            img_shapes=[[(1, *item.shape[2:]) for item in packed_latents]],
            return_dict=False,
        )[0]
        packed_shape = packed_latents[0].shape
        return F.pixel_shuffle(output[:, : packed_shape[2:].numel()].mT.reshape(packed_shape), 2)

    def _run_text_encoder(self, images: Sequence[Tensor], prompt: str) -> Tensor:
        self._load_component(self.pipeline.text_encoder)
        condition_images = [
            self.pipeline.image_processor.resize(to_image(image[0]), *get_condition_image_size(image))
            for image in images
        ]
        return self.pipeline.encode_prompt(prompt=prompt, image=condition_images, device=self.model_manager.device)[0]

    def _get_latent_statistics(self, latents: Tensor) -> Tensor:
        """Return the mean and std, [2, C, 1, 1], with the dtype and device of `latents`."""
        return latents.new_tensor([self.vae.config.latents_mean, self.vae.config.latents_std])[:, :, None, None]


def get_condition_image_size(image: Tensor) -> tuple[int, int]:
    """Return the (height, width) at which the text encoder receives `image`, in multiples of 32."""
    scale = math.sqrt(CONDITION_IMAGE_AREA / image.shape[2:].numel())
    return 32 * round(image.shape[2] * scale / 32), 32 * round(image.shape[3] * scale / 32)
