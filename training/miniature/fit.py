"""A time-limited training loop for the miniature's networks, and the VAE's feature loss."""

import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms.v2.functional import normalize

from unislider_core.distances.base import IMAGENET_STATISTICS
from unislider_core.distances.dinov2 import load_dinov2
from unislider_core.model_manager import ModelManager


def fit_network(
    network: nn.Module, compute_losses: Callable[[float], dict[str, Tensor]], minutes: float, learning_rate: float
) -> None:
    """Train matrices with Muon and vectors with AdamW. `compute_losses` gets the elapsed fraction of `minutes`."""
    weights = [weight for weight in network.parameters() if weight.ndim > 1]
    matrices = [weight.detach().flatten(1) for weight in weights]  # views, because Muon takes only matrices
    muon = torch.optim.Muon(matrices, lr=learning_rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    adam = torch.optim.AdamW([p for p in network.parameters() if p.ndim == 1], lr=learning_rate, weight_decay=0)
    start_time = time.monotonic()
    step = 0
    while (elapsed_fraction := (time.monotonic() - start_time) / (60 * minutes)) < 1:
        step += 1
        network.zero_grad()
        losses = compute_losses(elapsed_fraction)
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for view, weight in zip(matrices, weights, strict=True):
            view.grad = None if weight.grad is None else weight.grad.flatten(1)
        for optimizer in (muon, adam):
            optimizer.param_groups[0]["lr"] = learning_rate * min(step / 50, 1, 1.3 * (1 - elapsed_fraction))
            optimizer.step()
        if step % 500 == 1:
            print(
                f"{elapsed_fraction:4.0%} step {step}", *(f"{name} {loss.item():.5f}" for name, loss in losses.items())
            )


def make_bf16_autocast(device: torch.device) -> torch.autocast:
    """Autocast to bf16, except on a CPU that emulates it, which is tens of times slower than fp32."""
    is_supported = device.type != "cpu" or (
        torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    return torch.autocast(device.type, torch.bfloat16, enabled=is_supported)


class FeatureLoss:
    """1 - cos of DINOv2's tokens, which makes the remaining errors small under the miniature's distance."""

    def __init__(self, device: torch.device) -> None:
        self.dino = load_dinov2(ModelManager(device)).model.to(device)

    def __call__(self, result: Tensor, target: Tensor) -> Tensor:
        with torch.no_grad():
            target_tokens = self._compute_tokens(target)
        distances = 1 - F.cosine_similarity(self._compute_tokens(result), target_tokens, dim=-1)
        return distances[:, 0].mean() + distances[:, 1:].mean()

    def _compute_tokens(self, images: Tensor) -> Tensor:
        size = [14 * round(side * 0.8 / 14) for side in images.shape[2:]]
        resized = F.interpolate(images.float(), size, mode="bicubic", antialias=True)
        with make_bf16_autocast(images.device):
            return self.dino(normalize(resized, *IMAGENET_STATISTICS)).last_hidden_state.float()
