"""DINOv2-small, and the distance between its class tokens."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..errors import UniSliderError
from ..model_manager import MODEL_LOCK, ModelManager
from ..storage.hub import download_snapshot, load_pretrained
from .base import Distance, normalize_to_224

REPOSITORY = "facebook/dinov2-small"
FILE_NAMES = ["model.safetensors", "config.json"]


class Dinov2Encoder:
    """The one copy of the weights. It is not a module, so that no owner moves them without the others' knowledge."""

    def __init__(self, model: Any, model_manager: ModelManager) -> None:
        self.model = model
        self._model_manager = model_manager

    def encode(self, pixels: Tensor) -> Tensor:
        """Return the class token and then the patch tokens [B, 1 + N, C] of normalized `pixels`, on their device."""
        self._model_manager.load_to_device(self.model)
        return self.model(pixels.to(self._model_manager.device)).last_hidden_state.to(pixels.device)


@lru_cache(maxsize=2)
def load_dinov2(model_manager: ModelManager) -> Dinov2Encoder:
    """Load DINOv2-small from `dinov2-small` under the models directory if it is there, and otherwise from the hub."""
    from transformers import Dinov2Model

    directory = model_manager.models_directory / "dinov2-small"
    if not all((directory / name).is_file() for name in FILE_NAMES):
        try:
            directory = download_snapshot(REPOSITORY, FILE_NAMES, model_manager.models_directory)
        except UniSliderError as error:
            remedy = f"To install it offline, put its {' and '.join(FILE_NAMES)} in {directory}."
            raise UniSliderError(f"{error} {remedy}") from error
    with MODEL_LOCK, torch.inference_mode(False):  # so that training can use the same instance
        return Dinov2Encoder(load_pretrained(Dinov2Model, directory).eval().requires_grad_(False), model_manager)


class Dinov2Distance(Distance):
    def __init__(self, model_manager: ModelManager) -> None:
        super().__init__()
        self.encoder = load_dinov2(model_manager)

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder.encode(normalize_to_224(images))[:, 0]
