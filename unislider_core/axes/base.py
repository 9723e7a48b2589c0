"""The base class of axes. An axis defines what strength means, and renders the keyframes of a slider."""

from collections.abc import Callable
from typing import ClassVar, Self

from torch import Tensor

from ..adapters.adapter import Adapter, AdapterMetadata
from ..config.model_registry import ModelInfo
from .context import SamplingContext

type RenderFn = Callable[[float], Tensor]  # strength -> the model's raw image


class Axis:
    name: ClassVar[str]
    needs_adapter: ClassVar[bool] = False
    is_morph: ClassVar[bool] = False  # only strength 1 is rendered, and every other frame is a morph
    distance: ClassVar[str | None] = None  # the default distance, if it is not the adapter's or the model's
    adapter: Adapter | None = None
    lora_scale: float | None = None

    @classmethod
    def create(cls, adapter: Adapter | None, lora_scale: float) -> Self:
        return cls()

    @property
    def metadata(self) -> AdapterMetadata:
        """What training recorded about this axis."""
        return AdapterMetadata()

    @property
    def raw_axis(self) -> "Axis":
        """The axis that a raw strength refers to."""
        return self

    def normalize_instruction(self, instruction: str, model: ModelInfo) -> str:
        """Validate `instruction`, and return it as `model` reads it on this axis."""
        return model.normalize_instruction(instruction)

    def count_shared_steps(self, context: SamplingContext) -> int:
        """Return how many of the first denoising steps are the stock sampler's at every strength."""
        return 0

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        """Return the function that renders a strength from `shared_latents`, the result of the shared steps."""
        raise NotImplementedError


def denoise_shared_steps(axis: Axis, context: SamplingContext) -> Tensor:
    return context.denoise(context.noise, end_step=axis.count_shared_steps(context))
