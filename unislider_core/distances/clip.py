"""The CLIP distance."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from torch import Tensor

from ..storage.hub import download_snapshot, load_pretrained
from .base import CLIP_STATISTICS, Distance, normalize_to_224


class ClipDistance(Distance):
    def __init__(self, directory: Path) -> None:
        from transformers import AutoTokenizer, CLIPModel

        super().__init__()
        self.model = load_pretrained(CLIPModel, directory).float()
        self.tokenizer = AutoTokenizer.from_pretrained(directory)

    @classmethod
    def from_hub(cls, models_directory: Path) -> Self:
        patterns = ["pytorch_model.bin", "*.json", "merges.txt"]
        return cls(download_snapshot("openai/clip-vit-base-patch32", patterns, models_directory))

    def embed(self, images: Tensor) -> Tensor:
        return self.model.get_image_features(pixel_values=normalize_to_224(images, CLIP_STATISTICS)).pooler_output

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        tokens = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt").to(self.model.device)
        return self.model.get_text_features(**tokens).pooler_output
