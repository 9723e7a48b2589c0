"""The LPIPS distance (Zhang et al., 2018)."""

from importlib.resources import files
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..storage.hub import download_snapshot
from ..storage.safetensors_io import open_tensors
from .base import Distance, normalize_to_224

FEATURE_LAYER_INDICES = (3, 8, 15, 22, 29)  # the last ReLU of each block of VGG16


class LpipsDistance(Distance):
    """LPIPS on VGG16 at 224 x 224, with timm's copy of torchvision's weights and torchmetrics' channel weights."""

    def __init__(self, models_directory: Path) -> None:
        from torchvision.models import vgg16

        super().__init__()
        with torch.device("meta"):
            self.features = vgg16().features[: FEATURE_LAYER_INDICES[-1] + 1]
        snapshot = download_snapshot("timm/vgg16.tv_in1k", ["model.safetensors"], models_directory)
        with open_tensors(snapshot / "model.safetensors") as file:
            weights = {key: file.get_tensor(f"features.{key}").clone() for key in self.features.state_dict()}
        self.features.load_state_dict(weights, assign=True)
        # The library's own file, in a format so old that torch reads it only with weights_only=False.
        path = files("torchmetrics") / "functional/image/lpips_models/vgg.pth"
        channel_weights = torch.load(str(path), "cpu", weights_only=False)
        self.channel_weights = nn.ParameterList(channel_weights[key] for key in sorted(channel_weights))

    def embed(self, images: Tensor) -> Tensor:
        """Return the features, weighted so that their squared distance is LPIPS."""
        hidden_states = normalize_to_224(images)
        levels: list[Tensor] = []
        for index, layer in enumerate(self.features):
            hidden_states = layer(hidden_states)
            if index in FEATURE_LAYER_INDICES:
                scale = (self.channel_weights[len(levels)] / hidden_states.shape[2:].numel()).sqrt()
                levels.append((F.normalize(hidden_states, dim=1) * scale).flatten(1))
        return torch.cat(levels, dim=1)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        return (first - second).square().sum(-1)
