"""bf16 models on GPUs without bf16 kernels, such as RTX 20 and T4. Tensors stay in bf16, for its range and size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

CAST_FUNCTIONS = (F.linear, F.conv2d, F.conv3d, F.scaled_dot_product_attention)


def lacks_bf16_kernels(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)


def enable_bf16_fallback(model: nn.Module) -> None:
    """Wrap each layer instead of `model`, because checkpointing calls layers again during the backward pass."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d) or "Attention" in type(module).__name__:
            module.forward = partial(_call_with_fallback, module.forward)


def _call_with_fallback(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _FallbackMode():
        return forward(*args, **kwargs)


class _FallbackMode(TorchFunctionMode):
    """Runs `CAST_FUNCTIONS` in fp16. It uses fp32 after an overflow, and for gradients, which would underflow."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function not in CAST_FUNCTIONS or not any(map(_is_bf16, values := (*args, *kwargs.values()))):
            return function(*args, **kwargs)

        def call_in(dtype: torch.dtype) -> Tensor:
            cast_values = [value.to(dtype) if _is_bf16(value) else value for value in values]
            cast_kwargs = dict(zip(kwargs, cast_values[len(args) :], strict=True))
            return function(*cast_values[: len(args)], **cast_kwargs).bfloat16()

        if not any(getattr(value, "requires_grad", False) for value in values):
            output = call_in(torch.float16)
            if output.sum().isfinite():
                return output
        return call_in(torch.float32)


def _is_bf16(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bfloat16
