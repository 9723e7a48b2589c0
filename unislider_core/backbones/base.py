"""The interface of an editing model, and the logic that is the same on diffusers and on ComfyUI."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ..config.model_registry import ModelInfo
from ..model_manager import MODEL_LOCK, ModelManager
from .family import get_family

MAX_CACHED_PROMPTS = 8  # on a small GPU, running the text encoder evicts the transformer


@dataclass(frozen=True, eq=False)
class Conditioning:
    prompt_embeds: Tensor  # [1, sequence_length, joint_attention_dim]
    reference_latents: tuple[Tensor, ...]  # the source image's latents come first


class Backbone(ABC):
    """Images are [1, 3, H, W] in 0..1, and latents [1, C, h, w]. Results are on `model_manager.device`."""

    def __init__(self, info: ModelInfo, model_manager: ModelManager, transformer: nn.Module) -> None:
        self.info = info
        self.family = get_family(info.family)
        self.model_manager = model_manager
        self.transformer = transformer
        self.prompt_cache: dict[str, Tensor] = {}  # the most recently used is last

    def get_identity(self) -> dict[str, str | int | None]:
        """Return what determines this backbone's images. The digests were computed when it was created."""
        return {
            "model_fingerprint": self.info.fingerprint,
            "precision": self.info.precision,
            "num_inference_steps": self.info.num_inference_steps,
            "patches_digest": self.info.patches_digest,
        }

    def encode_prompt(self, images: Sequence[Tensor], prompt: str) -> Tensor:
        """Return the prompt embeddings on the CPU. A recent prompt is not encoded again, unless `images` matter."""
        with MODEL_LOCK:
            prompt_embeds = self.prompt_cache.pop(prompt, None)
            if prompt_embeds is None or self.family.prompt_depends_on_image:
                prompt_embeds = self._run_text_encoder(images, prompt).cpu()
            self.prompt_cache = dict([*self.prompt_cache.items(), (prompt, prompt_embeds)][-MAX_CACHED_PROMPTS:])
            return prompt_embeds

    def prepare_conditioning(self, images: Sequence[Tensor], prompt: str) -> Conditioning:
        """Encode `prompt` and `images`, of which the first is the source image."""
        prompt_embeds = self.encode_prompt(images, prompt).to(self.model_manager.device)
        return Conditioning(prompt_embeds, tuple(self.encode_image(image) for image in images))

    def get_sigmas(self, latents: Tensor, schedule: str) -> Tensor:
        """Return the sigmas of `schedule` for the size of `latents`, on their device."""
        return self.family.get_sigmas(self.info, latents, schedule).to(latents.device)

    @abstractmethod
    def encode_image(self, image: Tensor) -> Tensor:
        """Return the normalised latents of `image`."""

    @abstractmethod
    def decode_latents(self, latents: Tensor) -> Tensor:
        """Return the float32 image of normalised `latents`."""

    @abstractmethod
    def run_with_model(self, conditionings: Sequence[Conditioning], fn: Callable[..., Tensor]) -> Tensor:
        """Call `fn` with one `VelocityFn` for each of `conditionings`, while the transformer is loaded.

        It takes a callback because ComfyUI's guider owns the scope in which a model is loaded and patched.
        """

    @abstractmethod
    def _run_text_encoder(self, images: Sequence[Tensor], prompt: str) -> Tensor:
        """Return the prompt embeddings, without caching."""
