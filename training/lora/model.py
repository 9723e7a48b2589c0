"""The frozen model, with the peft LoRA that is being trained."""

from collections.abc import Callable
from functools import partial

import torch
from accelerate import Accelerator
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from training.lora.config import TrainingConfig
from unislider_core.adapters.adapter import LoraWeights
from unislider_core.adapters.hooks import get_lora_scale
from unislider_core.axes.context import SamplingContext
from unislider_core.backbones.diffusers_backbone import DiffusersBackbone
from unislider_core.errors import UniSliderError


class TrainableLoraModel:
    def __init__(self, backbone: DiffusersBackbone, config: TrainingConfig, accelerator: Accelerator) -> None:
        if config.shared_steps >= backbone.info.num_inference_steps:
            raise UniSliderError(
                f"shared_steps must be below the model's {backbone.info.num_inference_steps} denoising steps, "
                f"got {config.shared_steps}."
            )
        self.backbone = backbone
        self.shared_steps = config.shared_steps
        self.autocast = accelerator.autocast
        torch.manual_seed(config.seed)
        self.layers = add_lora(backbone.transformer, config.rank, config.targets)
        self.parameters = {name: p for name, p in backbone.transformer.named_parameters() if p.requires_grad}
        if config.checkpointing:
            backbone.transformer.enable_gradient_checkpointing()
            enable_decoder_checkpointing(backbone.vae.decoder)

    def set_strength(self, strength: float) -> None:
        """Set the LoRA scale, and leave it set: checkpointing runs the model again during the backward pass."""
        for layer in self.layers.values():
            layer.set_scale("default", get_lora_scale(strength))

    def denoise_shared_steps(self, context: SamplingContext) -> Tensor:
        """Return the latents after the steps that run without the adapter."""
        self.set_strength(1)
        with self.autocast():
            return context.denoise(context.noise, end_step=self.shared_steps)

    def denoise(self, context: SamplingContext, shared_latents: Tensor, strength: float) -> Tensor:
        self.set_strength(strength)
        with self.autocast():
            return context.denoise(shared_latents, start_step=self.shared_steps)

    def predict_velocity(self, context: SamplingContext, latents: Tensor, sigma: Tensor, strength: float) -> Tensor:
        self.set_strength(strength)
        with self.autocast():
            return self.backbone.run_with_model([context.conditioning], lambda model: model(latents, sigma)).float()

    def get_lora_weights(self) -> dict[str, LoraWeights]:
        return {
            name: LoraWeights(layer.lora_A["default"].weight, layer.lora_B["default"].weight)
            for name, layer in self.layers.items()
        }


def add_lora(transformer: nn.Module, rank: int, targets: tuple[str, ...]) -> dict[str, LoraLayer]:
    linear_names = [name for name, module in transformer.named_modules() if isinstance(module, nn.Linear)]
    names = {target: [name for name in linear_names if f".{name}".endswith(f".{target}")] for target in targets}
    if unmatched_targets := [target for target, matches in names.items() if not matches]:
        raise UniSliderError(f"targets contains {unmatched_targets[0]}, but no linear layer's name ends in it.")
    target_modules = [name for matches in names.values() for name in matches]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=target_modules), transformer)
    layers = {name: module for name, module in transformer.named_modules() if isinstance(module, LoraLayer)}
    for layer in layers.values():
        layer.lora_A.float()
        layer.lora_B.float()
    return layers


def enable_decoder_checkpointing(decoder: nn.Module) -> None:
    """Checkpoint each resnet of the decoder: its built-in checkpointing keeps a whole up block's activations."""
    for name, module in decoder.named_modules():
        if name.split(".")[-2:-1] == ["resnets"]:
            module.forward = partial(_checkpoint_resnet, module.forward)


def _checkpoint_resnet(forward: Callable[..., Tensor], hidden_states: Tensor, *_: object, **__: object) -> Tensor:
    """Pass no time embedding or video cache: one image needs neither, and recomputation would advance the cache."""
    return checkpoint(forward, hidden_states, None, use_reentrant=False)
