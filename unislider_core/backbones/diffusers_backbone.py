"""The backbone whose components are diffusers and transformers models."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from ..config.model_registry import ModelInfo
from ..model_manager import BACKBONE_INFERENCE_MEMORY_BYTES, MODEL_LOCK, ModelManager
from .base import Backbone, Conditioning


class DiffusersBackbone(Backbone):
    transformer: Any

    def __init__(self, info: ModelInfo, model_manager: ModelManager, pipeline: Any) -> None:
        """`pipeline` is only the container of the components: it is never called."""
        super().__init__(info, model_manager, pipeline.transformer)
        self.pipeline = pipeline
        self.vae = pipeline.vae
        for component in (self.transformer, self.vae, pipeline.text_encoder):
            component.eval().requires_grad_(False)

    def encode_image(self, image: Tensor) -> Tensor:
        with self._use_component(self.vae):
            return self.family.encode_image(self.vae, image)

    def decode_latents(self, latents: Tensor) -> Tensor:
        with self._use_component(self.vae):
            return self.family.decode_latents(self.vae, latents).float()

    def run_with_model(self, conditionings: Sequence[Conditioning], fn: Callable[..., Tensor]) -> Tensor:
        predict = partial(self.family.predict_velocity, self.transformer)
        with self._use_component(self.transformer):
            return fn(*(partial(predict, item.prompt_embeds, item.reference_latents) for item in conditionings))

    def compile(self, **options: Any) -> None:
        """Compile the transformer's blocks with `torch.compile(**options)`. The blocks of one class share a graph."""
        self.transformer.compile_repeated_blocks(**options)

    def _run_text_encoder(self, images: Sequence[Tensor], prompt: str) -> Tensor:
        with self._use_component(self.pipeline.text_encoder):
            return self.family.encode_prompt(self.pipeline, images, prompt)

    @contextmanager
    def _use_component(self, component: Any) -> Iterator[None]:
        with MODEL_LOCK:
            self.model_manager.load_to_device(component, BACKBONE_INFERENCE_MEMORY_BYTES)
            yield
