"""The CLIP distance."""

from pathlib import Path

from torch import Tensor

from ..storage.hub import download_snapshot, load_pretrained
from .base import Distance, resize_to_224


class ClipDistance(Distance):
    def __init__(self, directory: Path) -> None:
        from transformers import AutoTokenizer, CLIPModel

        super().__init__()
        self.model = load_pretrained(CLIPModel, directory).float()
        self.tokenizer = AutoTokenizer.from_pretrained(directory)

    @classmethod
    def from_hub(cls, models_directory: Path) -> "ClipDistance":
        return cls(
            download_snapshot(
                "openai/clip-vit-base-patch32", ["pytorch_model.bin", "*.json", "merges.txt"], models_directory
            )
        )

    def embed(self, images: Tensor) -> Tensor:
        from torchvision.transforms.v2.functional import normalize

        pixels = normalize(resize_to_224(images), [0.4815, 0.4578, 0.4082], [0.2686, 0.2613, 0.2758])
        return self.model.get_image_features(pixel_values=pixels).pooler_output

    def embed_texts(self, texts: list[str]) -> Tensor:
        tokens = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(self.model.device)
        return self.model.get_text_features(**tokens).pooler_output
