"""Training's peak memory on Klein 4B at 768 x 512, traced on tensors that have shapes and no data."""

import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from accelerate.state import AcceleratorState
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.flops import build_meta_models
from tests.support.random_dreamsim import write_dreamsim
from training.lora.config import TrainingConfig
from training.lora.dataset import TrainingExample
from training.lora.losses import Objective
from training.lora.model import TrainableLoraModel
from training.lora.run import create_accelerator
from unislider_core.axes.context import SamplingContext
from unislider_core.backbones.base import Conditioning
from unislider_core.backbones.diffusers_backbone import DiffusersBackbone
from unislider_core.backbones.fp8 import quantize_to_fp8
from unislider_core.config.model_registry import MODELS
from unislider_core.distances.dreamsim import DreamSimDistance
from unislider_core.model_manager import ModelManager, get_module_size_bytes


class PeakMemoryTracker(TorchDispatchMode):
    """Tracks the peak total size of the storages that operations allocate."""

    def __init__(self) -> None:
        super().__init__()
        self.live_bytes: dict[int, int] = {}
        self.peak_bytes = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten._local_scalar_dense.default:
            return False  # the only data-dependent call: torchvision checks whether a std is 0
        result = function(*args, **kwargs or {})
        for storage in _get_storages(result) - _get_storages([args, kwargs]):
            self.live_bytes[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self.live_bytes.pop, id(storage), None)
        self.peak_bytes = max(self.peak_bytes, sum(self.live_bytes.values()))
        return result


def _get_storages(tree: Any) -> set[torch.UntypedStorage]:
    return {leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)}


def run_benchmark() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        write_dreamsim(Path(name) / "dreamsim")
        distance = DreamSimDistance(ModelManager("cpu", Path(name))).eval().requires_grad_(False)
    yield "A training step on Klein 4B at 768 x 512, traced. The driver and allocator fragmentation are not included."
    AcceleratorState._reset_state(reset_partial_state=True)  # the training benchmark may have set another precision
    for precision in ("bf16", "fp8"):
        config = TrainingConfig(precision=precision)
        lora_model = TrainableLoraModel(build_meta_backbone(config), config, create_accelerator(config))
        weight_bytes = sum(
            map(get_module_size_bytes, (lora_model.backbone.transformer, lora_model.backbone.vae, distance))
        )
        with FakeTensorMode(allow_non_fake_inputs=True):  # unlike the meta device, it has autocast and fused attention
            step_bytes = trace_step_bytes(Objective(lora_model, distance, config))
        total_bytes = weight_bytes + step_bytes
        yield f"  {precision}: {total_bytes / 1e9:.1f} GB, of which {weight_bytes / 1e9:.1f} are weights"


def trace_step_bytes(objective: Objective) -> int:
    backbone = objective.lora_model.backbone
    distance = objective.distance
    for component in (backbone.transformer, backbone.vae):
        component.load_state_dict(
            {key: torch.empty_like(t, device="cpu") for key, t in component.state_dict().items()}, assign=True
        )
    with PeakMemoryTracker() as tracker:
        image = torch.empty(1, 3, 512, 768)
        latents = torch.empty(1, 128, 32, 48, dtype=torch.bfloat16)
        context = SamplingContext.create(
            backbone, image, Conditioning(latents.new_empty(1, 512, 7680), (latents,)), 0, "stock"
        )
        example = TrainingExample(context, context.noise, latents, distance.embed(image), distance.embed(image))
        objective.compute_uniformity_loss(example, 0.5).backward()
    return tracker.peak_bytes + 2 * sum(
        weight.nbytes for weight in objective.lora_model.parameters.values()
    )  # AdamW's moments


def build_meta_backbone(config: TrainingConfig) -> DiffusersBackbone:
    """Build Klein 4B without the text encoder, which is freed before the first step."""
    transformer, vae = (component.bfloat16() for component in build_meta_models())
    if config.precision == "fp8":
        quantize_to_fp8(transformer)
    components = SimpleNamespace(transformer=transformer, vae=vae, text_encoder=torch.nn.Module())
    model_manager: Any = SimpleNamespace(load_to_device=lambda *_: None)  # there is nothing to move
    return DiffusersBackbone(MODELS["klein-4b"], model_manager, components)
