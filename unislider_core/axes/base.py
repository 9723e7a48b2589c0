"""The interface of an axis, which defines what strength means."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from .context import SamplingContext

type RenderFn = Callable[[float], Tensor]  # strength -> the model's raw image


class Axis(Protocol):
    @property
    def name(self) -> str: ...

    def count_shared_steps(self, context: SamplingContext) -> int:
        """Return how many of the first denoising steps are the stock sampler's at every strength."""

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        """Return the function that renders a strength from `shared_latents`, the result of the shared steps."""


def denoise_shared_steps(axis: Axis, context: SamplingContext) -> Tensor:
    return context.denoise(context.noise, end_step=axis.count_shared_steps(context))
