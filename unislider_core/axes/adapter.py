"""The paper's axis: a trained adapter, scaled by 1 - s."""

from dataclasses import dataclass, field
from typing import Self

from torch import Tensor

from ..adapters.adapter import Adapter, AdapterMetadata
from ..adapters.hooks import LoraHooks, get_lora_scale
from ..errors import UniSliderError
from .base import Axis, RenderFn
from .context import SamplingContext


@dataclass(frozen=True)
class AdapterAxis(Axis):
    name = "adapter"
    needs_adapter = True
    adapter: Adapter = field()

    @classmethod
    def create(cls, adapter: Adapter | None, lora_scale: float) -> Self:
        assert adapter
        return cls(adapter)

    @property
    def metadata(self) -> AdapterMetadata:
        return self.adapter.metadata

    def get_scale(self, strength: float) -> float:
        return get_lora_scale(strength)

    def count_shared_steps(self, context: SamplingContext) -> int:
        if not 0 <= self.metadata.shared_steps < context.num_inference_steps:
            raise UniSliderError(
                f"shared_steps of {self.adapter.name} must be below the model's {context.num_inference_steps} steps, "
                f"got {self.metadata.shared_steps}."
            )
        return self.metadata.shared_steps

    def prepare_renderer(self, context: SamplingContext, shared_latents: Tensor) -> RenderFn:
        backbone = context.backbone
        hooks = LoraHooks(self.adapter, backbone.transformer, backbone.info)

        def render(strength: float) -> Tensor:
            with hooks.apply(backbone.transformer, self.get_scale(strength), backbone.model_manager.device):
                latents = context.denoise(shared_latents, start_step=self.count_shared_steps(context))
            return backbone.decode_latents(latents)

        return render
