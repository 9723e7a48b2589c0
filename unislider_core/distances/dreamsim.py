"""DreamSim (Fu et al., 2023), the paper's distance: three ViT-B/16 models with one LoRA."""

import pickle
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms.functional import normalize

from ..errors import UniSliderError, is_out_of_memory
from ..model_manager import ModelManager
from .base import Distance, resize_to_224
from .dreamsim_weights import DINO_NAME, download_weights


class DreamSimDistance(Distance):
    """The `ensemble` model of the dreamsim package, assembled from the package's own ViT classes.

    The package's `dreamsim()` is not used: it runs code from GitHub through `torch.hub`, where `import utils` finds
    ComfyUI's module, and it keeps tensors on a fixed device, outside the model manager's control.
    """

    def __init__(self, model_manager: ModelManager) -> None:
        super().__init__()
        directory = download_weights(model_manager)
        try:
            self.model = _load_ensemble(directory)
        except (MemoryError, RuntimeError, LookupError, ValueError, pickle.UnpicklingError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            if is_out_of_memory(error):
                raise UniSliderError(
                    f"DreamSim could not be loaded: out of memory ({cause}). Close other programs, or unload models."
                ) from error
            raise UniSliderError(
                f"DreamSim could not be loaded from {directory} ({cause}). Delete that directory to download it again."
            ) from error

    def embed(self, images: Tensor) -> Tensor:
        resized = resize_to_224(images)
        features = torch.cat([extractor(resized) for extractor in self.model.extractor_list], dim=-1)
        return F.normalize(features - features.mean(-1, keepdim=True), dim=-1)


class _DinoExtractor(nn.Module):
    """The class token of DINO's last block, before the final norm."""

    def __init__(self, path: Path) -> None:
        from dreamsim.feature_extraction.vision_transformer import vit_base

        super().__init__()
        self.model = vit_base(patch_size=16)
        self.model.load_state_dict(torch.load(path, "cpu", weights_only=True))
        self.model.norm = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        from dreamsim.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

        return self.model(normalize(images, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))


class _ClipExtractor(nn.Module):
    """The projected image embedding of CLIP or OpenCLIP."""

    projection: Tensor

    def __init__(self, model: nn.Module, projection: Tensor) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("projection", projection.detach().float().cpu())

    def forward(self, images: Tensor) -> Tensor:
        from dreamsim.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

        return self.model(normalize(images, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)) @ self.projection


def _load_ensemble(directory: Path) -> Any:
    from dreamsim.feature_extraction.load_clip_as_dino import load_clip_as_dino
    from dreamsim.feature_extraction.load_open_clip_as_dino import load_open_clip_as_dino
    from peft import PeftModel

    ensemble = nn.Module()
    ensemble.extractor_list = nn.ModuleList(  # the LoRA's keys are extractor_list.<index>.model.<layer>
        [
            _DinoExtractor(directory / DINO_NAME),
            _ClipExtractor(*load_clip_as_dino(16, str(directory))),
            _ClipExtractor(*load_open_clip_as_dino(16, str(directory))),
        ]
    )
    model = PeftModel.from_pretrained(ensemble, str(directory / "ensemble_lora"), torch_device="cpu")
    up_weights = [weight for name, weight in model.named_parameters() if "lora_B" in name]
    if not up_weights or not all(weight.any() for weight in up_weights):  # peft only warns about unmatched keys
        raise ValueError("the keys in ensemble_lora do not match the model")
    return model.merge_and_unload()
