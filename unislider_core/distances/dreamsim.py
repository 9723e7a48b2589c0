"""DreamSim (Fu et al., 2023), the paper's distance: three ViT-B/16 models with one LoRA."""

import pickle
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UniSliderError, is_out_of_memory
from ..model_manager import ModelManager
from .base import CLIP_STATISTICS, Distance, normalize_to_224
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
                details = f": out of memory ({cause}). Close other programs, or unload models."
            else:
                details = f" from {directory} ({cause}). Delete that directory to download it again."
            raise UniSliderError(f"DreamSim could not be loaded{details}") from error

    def embed(self, images: Tensor) -> Tensor:
        features = torch.cat([extractor(images) for extractor in self.model.extractor_list], dim=-1)
        return F.normalize(features - features.mean(-1, keepdim=True), dim=-1)


class _Extractor(nn.Module):
    """A ViT's class token. With a `projection`, it is the image embedding of CLIP or OpenCLIP."""

    projection: Tensor | None

    def __init__(self, model: nn.Module, projection: Tensor | None = None) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("projection", None if projection is None else projection.detach().float().cpu())

    def forward(self, images: Tensor) -> Tensor:
        if self.projection is None:
            return self.model(normalize_to_224(images))
        return self.model(normalize_to_224(images, CLIP_STATISTICS)) @ self.projection


def _load_ensemble(directory: Path) -> Any:
    from dreamsim.feature_extraction.load_clip_as_dino import load_clip_as_dino
    from dreamsim.feature_extraction.load_open_clip_as_dino import load_open_clip_as_dino
    from dreamsim.feature_extraction.vision_transformer import vit_base
    from peft import PeftModel

    dino = vit_base(patch_size=16)
    dino.load_state_dict(torch.load(directory / DINO_NAME, "cpu", weights_only=True))
    dino.norm = nn.Identity()  # DreamSim takes the last block's class token, before the final norm
    clips = [_Extractor(*load(16, str(directory))) for load in (load_clip_as_dino, load_open_clip_as_dino)]
    ensemble = nn.Module()
    ensemble.extractor_list = nn.ModuleList([_Extractor(dino), *clips])  # the name and order of the LoRA's keys
    model = PeftModel.from_pretrained(ensemble, str(directory / "ensemble_lora"), torch_device="cpu")
    up_weights = [weight for name, weight in model.named_parameters() if "lora_B" in name]
    if not up_weights or not all(weight.any() for weight in up_weights):  # peft only warns about unmatched keys
        raise ValueError("the keys in ensemble_lora do not match the model")
    return model.merge_and_unload()
