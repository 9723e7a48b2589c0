"""fp8 weight storage. Each weight is dequantised for its own matmul, so gradients reach the layer's input."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .bf16_fallback import lacks_bf16_kernels

FP8_DTYPE = torch.float8_e4m3fn
FP8_MAX = torch.finfo(FP8_DTYPE).max
DEVICE_TYPES_WITHOUT_FP8 = ("mps",)


def quantize_to_fp8(transformer: nn.Module) -> None:
    """Replace the linear layers of the blocks with fp8 ones, with one scale each as in the stock fp8 file."""
    names = [
        name
        for name, module in transformer.named_modules()
        if isinstance(module, nn.Linear) and "transformer_blocks" in name
    ]
    for name in names:
        transformer.set_submodule(name, _Fp8Linear(transformer.get_submodule(name)))


class _Fp8Linear(nn.Linear):
    """Subclasses `nn.Linear` so that peft accepts it as a target."""

    codes: Tensor  # the fp8 weight's bytes, as uint8, which every device can store
    code_values: Tensor  # [256]
    scale: Tensor

    def __init__(self, layer: Any) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        scale = layer.weight.abs().max().float().clamp_min(1e-12) / FP8_MAX
        weight = (layer.weight / scale).clamp(-FP8_MAX, FP8_MAX).to(FP8_DTYPE)
        self.register_buffer("codes", weight.view(torch.uint8))
        self.register_buffer("code_values", torch.arange(256, dtype=torch.uint8).view(FP8_DTYPE).to(layer.weight))
        self.register_buffer("scale", scale)
        self.weight = nn.Parameter(layer.weight.new_empty(0), requires_grad=False)  # peft reads its dtype and device
        self.bias = layer.bias

    def dequantize_weight(self) -> Tensor:
        if self.codes.device.type in DEVICE_TYPES_WITHOUT_FP8:
            return self.code_values[self.codes.int()].mul_(self.scale)
        return self.codes.view(FP8_DTYPE).to(self.weight.dtype).mul_(self.scale)

    def forward(self, input: Tensor) -> Tensor:
        if input.requires_grad:
            return _Fp8LinearFunction.apply(input, self)
        return F.linear(input, self.dequantize_weight(), self.bias)


class _Fp8LinearFunction(torch.autograd.Function):
    """`F.linear` that dequantises again in the backward pass, instead of saving a dequantised weight for each call."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, layer: _Fp8Linear) -> Tensor:
        ctx.layer = layer
        return F.linear(input, layer.dequantize_weight(), layer.bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        dtype = torch.float32 if lacks_bf16_kernels(grad_output.device) else grad_output.dtype
        return grad_output.to(dtype) @ ctx.layer.dequantize_weight().to(dtype), None
