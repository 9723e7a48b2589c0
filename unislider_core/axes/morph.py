"""A slider with no adapter, at the cost of one stock edit."""

from dataclasses import dataclass

from torch import Tensor

from .base import Axis, RenderFn
from .context import SamplingContext
from .velocity import VelocityAxis


@dataclass(frozen=True)
class MorphAxis(Axis):
    """The model renders the full edit. Strength is the weight of the morph from the source to it."""

    name = "morph"
    is_morph = True
    distance = "dinov2"  # the correspondence has loaded it already
    is_automatic: bool = False  # `auto` selected it

    @property
    def raw_axis(self) -> Axis:
        return VelocityAxis() if self.is_automatic else self

    def count_shared_steps(self, context: SamplingContext) -> int:
        return context.num_inference_steps

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        return lambda _: context.backbone.decode_latents(shared_latents)
