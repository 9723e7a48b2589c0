"""Eq. 3 at inference: scoped forward hooks add the low-rank term, and the model's weights never change."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..config.model_registry import ModelInfo
from ..errors import UniSliderError
from ..model_manager import MODEL_LOCK
from .adapter import Adapter, LoraWeights
from .compatibility import check_adapter_compatibility, make_mismatch_error
from .key_mapping import fuse_lora, get_diffusers_layer_names


def get_lora_scale(strength: float) -> float:
    """Return the adapter's scale at `strength` (Eq. 3)."""
    return 1 - strength


class LoraHooks:
    """An adapter matched to the layers of one transformer. An adapter that matches only in part is rejected."""

    def __init__(self, adapter: Adapter, model: nn.Module, model_info: ModelInfo) -> None:
        check_adapter_compatibility(adapter, model_info)
        self._hooks: dict[str, _LoraHook] = {}
        unmatched = set(adapter.layers)
        for name, in_features, out_features in _list_linear_layers(model):
            flat_name = name.replace(".", "_")
            diffusers_names = get_diffusers_layer_names(flat_name)
            matches = {key: adapter.layers[key] for key in diffusers_names if key in adapter.layers}
            expected_shape = (in_features,), out_features // len(diffusers_names)
            if matches and all((down.shape[1:], len(up)) == expected_shape for down, up in matches.values()):
                self._hooks[name] = _LoraHook(fuse_lora(flat_name, matches, in_features, out_features))
                unmatched -= matches.keys()
        if unmatched:
            raise make_mismatch_error(adapter, model_info, min(unmatched))

    @contextmanager
    def apply(self, model: nn.Module, scale: float, device: torch.device | None = None) -> Iterator[None]:
        """Make each matched layer of `model` compute with W + scale * (up @ down) inside the context.

        The context must contain a forward pass: it raises on exit if any hook was not called. Other threads wait.
        `device` is where `model` will run. Without it, a compiled model copies the LoRA there in every pass.
        """
        hooks = self._hooks if scale else {}
        scale_tensor = torch.tensor(float(scale), device=device)  # a float would be compiled in, once for each value
        with MODEL_LOCK, ExitStack() as stack:
            for name, hook in hooks.items():
                layer = model.get_submodule(name)
                hook.reset(scale_tensor)
                stack.enter_context(layer.register_forward_hook(hook))
                stack.enter_context(_invalidate_compiled_graphs(layer))
            yield
            bypassed = [name for name, hook in hooks.items() if not hook.was_called]
        if bypassed:
            raise UniSliderError(
                f"The model bypassed {len(bypassed)} of the adapter's {len(hooks)} layers, such as {bypassed[0]}: "
                "remove the node or option that compiles, caches or replaces those layers."
            )


class _LoraHook:
    """The forward hook of one layer. `torch.compile` traces it, and replays the write to `was_called`."""

    def __init__(self, weights: LoraWeights) -> None:
        self.down, self.up = weights
        self.reset(torch.zeros(()))

    def reset(self, scale: Tensor) -> None:
        if scale.device.type != "cpu":
            self.down = self.down.to(scale.device)
            self.up = self.up.to(scale.device)
        self.scale = scale
        self.was_called = False

    def __call__(self, _: nn.Module, args: Any, output: Tensor) -> Tensor:
        self.was_called = True
        down = self.down.to(output)
        up = self.up.to(output)
        if not torch.compiler.is_compiling():  # there, a changed dtype would fail the graph's guards
            self.down = down
            self.up = up
        projected = (args[0].to(output.dtype).flatten(0, -2) @ down.T) * self.scale
        return torch.addmm(output.flatten(0, -2), projected, up.T).view(output.shape)


@contextmanager
def _invalidate_compiled_graphs(layer: nn.Module) -> Iterator[None]:
    """Make `torch.compile` use separate graphs for `layer` inside and outside the context.

    A graph that was traced without hooks does not guard against new ones. It does guard against an instance
    attribute `forward`, so this sets that attribute to the layer's own method.
    """
    forward = vars(layer).get("forward")
    is_overridden = forward is not None
    if not is_overridden:
        forward = layer.forward = layer.forward
    try:
        yield
    finally:
        if not is_overridden and vars(layer).get("forward") is forward:
            del layer.forward


def _list_linear_layers(model: nn.Module) -> Iterator[tuple[str, int, int]]:
    """Yield (name, in_features, out_features). ComfyUI's quantised layers are not instances of `nn.Linear`."""
    for name, module in model.named_modules():
        in_features = getattr(module, "in_features", None)
        out_features = getattr(module, "out_features", None)
        if in_features and out_features:
            yield name, in_features, out_features
