"""The base class of the backbones whose components are diffusers and transformers models."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from ..config.model_registry import ModelInfo
from ..model_manager import BACKBONE_INFERENCE_MEMORY_BYTES, ModelManager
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

    @abstractmethod
    def predict_velocity(self, conditioning: Conditioning, latents: Tensor, sigma: Tensor) -> Tensor:
        """Run one forward pass of the transformer."""

    def run_with_model(self, conditionings: Sequence[Conditioning], fn: Callable[..., Tensor]) -> Tensor:
        self._load_component(self.transformer)
        return fn(*(partial(self.predict_velocity, conditioning) for conditioning in conditionings))

    def compile(self, **options: Any) -> None:
        """Compile the transformer's blocks with `torch.compile(**options)`. The blocks of one class share a graph."""
        self.transformer.compile_repeated_blocks(**options)

    def _load_component(self, component: Any) -> None:
        self.model_manager.load_to_device(component, BACKBONE_INFERENCE_MEMORY_BYTES)
