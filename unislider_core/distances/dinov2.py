"""The DINOv2 distance."""

from pathlib import Path

from torch import Tensor

from ..storage.hub import download_snapshot, load_pretrained
from .base import Distance, normalize_for_imagenet


class Dinov2Distance(Distance):
    def __init__(self, models_directory: Path) -> None:
        from transformers import Dinov2Model

        super().__init__()
        directory = download_snapshot("facebook/dinov2-small", ["model.safetensors", "*.json"], models_directory)
        self.model = load_pretrained(Dinov2Model, directory)

    def embed(self, images: Tensor) -> Tensor:
        return self.model(normalize_for_imagenet(images)).pooler_output
