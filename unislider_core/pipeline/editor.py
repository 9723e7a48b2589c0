"""An editor: a backbone, and the axis that gives it a strength."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from ..adapters.adapter import Adapter
from ..adapters.compatibility import check_adapter_compatibility
from ..adapters.hooks import LoraHooks
from ..adapters.serialization import read_adapter
from ..axes.base import Axis
from ..axes.morph import MorphAxis
from ..axes.registry import get_axis_class
from ..axes.velocity import VelocityAxis
from ..backbones.base import Backbone
from ..backbones.loading import load_backbone
from ..config.choices import AxisName
from ..config.fields import validate_value
from ..config.limits import MAX_LORA_SCALE
from ..config.model_registry import MODELS, get_model_info
from ..config.settings import ModelSettings, Settings
from ..distances.registry import DISTANCES, add_colour
from ..errors import UniSliderError
from ..model_manager import ModelManager, get_default_model_manager
from .identity import EditorIdentity


@dataclass(frozen=True, eq=False)
class Editor:
    """A loaded model and its axis. `load_editor` creates one.

    Attributes:
        backbone: The editing model.
        axis: What strength means.
    """

    backbone: Backbone
    axis: Axis = field(default_factory=VelocityAxis)

    @property
    def adapter(self) -> Adapter | None:
        return self.axis.adapter

    @cached_property
    def identity(self) -> EditorIdentity:
        return EditorIdentity.create(self.backbone, self.axis)

    @property
    def default_distance(self) -> str:
        return add_colour(self.axis.distance or self.axis.metadata.distance or self.backbone.info.distance)

    def with_axis(self, name: AxisName = "auto", adapter: Adapter | None = None, *, lora_scale: float = 1.0) -> Self:
        """Return an editor with the same backbone and another axis. `load_editor` describes the arguments."""
        bundled_adapter = self.backbone.info.adapter
        _check_axis_arguments(name, adapter is not None, bundled_adapter is not None, lora_scale)
        if name == "auto" and not (adapter or bundled_adapter):
            return replace(self, axis=MorphAxis(is_automatic=True))
        axis_class = get_axis_class("adapter" if name == "auto" else name)
        if axis_class.needs_adapter:
            adapter = adapter or read_adapter(bundled_adapter or "")
            LoraHooks(adapter, self.backbone.transformer, self.backbone.info)  # rejects a mismatch before any render
        return replace(self, axis=axis_class.create(adapter, lora_scale))

    def normalize_instruction(self, instruction: str) -> str:
        """Return `instruction` as the model reads it on this axis."""
        return self.axis.normalize_instruction(instruction, self.backbone.info)

    def resolve_settings(self, settings: Settings) -> Settings:
        """Return `settings` with every `auto` replaced by the adapter's value, else the model's."""
        metadata = self.axis.metadata
        distance = settings.distance
        if distance == "auto":
            distance = self.default_distance
            if distance not in DISTANCES:  # a file must not choose code to import
                raise UniSliderError(f"The adapter was trained with the custom distance {distance}: choose a distance.")
        return replace(
            settings,
            spacing=settings.resolved_spacing,
            distance=distance,
            megapixels=settings.megapixels or metadata.megapixels or self.backbone.info.megapixels,
            schedule=metadata.schedule if settings.schedule == "auto" else settings.schedule,  # type: ignore[arg-type]
        )


def load_editor(
    model: str | ModelSettings = "klein-4b",
    adapter: Path | str | None = None,
    axis: AxisName = "auto",
    *,
    lora_scale: float = 1.0,
    compile: bool = False,
    model_manager: ModelManager | None = None,
) -> Editor:
    """Load an editing model, downloading it if necessary.

    Args:
        model: A model's name, a hub id, a diffusers directory or Klein's single file; or `ModelSettings`.
        adapter: A UniSlider adapter's file, or any LoRA's for the `lora` axis. The miniature has its own adapter.
        axis: What strength means. `auto` is `adapter` if there is one, else `morph`.
        lora_scale: For the `lora` axis, the LoRA's scale at value 1. It may be negative.
        compile: Compile the transformer. It needs Triton, and pays off after many frames.
        model_manager: Decides the device and the download directory.

    Returns:
        The editor, for `make_slider` and `edit`.

    Raises:
        UniSliderError: The model or adapter cannot be loaded, they do not match, or an argument is invalid.
    """
    settings = model if isinstance(model, ModelSettings) else ModelSettings(str(model))
    _check_axis_arguments(axis, bool(adapter), get_model_info(settings.model).adapter is not None, lora_scale)
    if adapter and axis != "auto" and not get_axis_class(axis).needs_adapter:
        raise UniSliderError(f"The {axis} axis uses no adapter, got {adapter}: omit the axis or the adapter.")
    loaded_adapter = read_adapter(adapter) if adapter else None
    if loaded_adapter and settings.model in MODELS:
        check_adapter_compatibility(loaded_adapter, MODELS[settings.model])
    backbone = load_backbone(settings, model_manager or get_default_model_manager())
    if compile:
        backbone.compile()
    return Editor(backbone).with_axis(axis, loaded_adapter, lora_scale=lora_scale)


def _check_axis_arguments(axis: AxisName, has_adapter: bool, has_bundled_adapter: bool, lora_scale: float) -> None:
    validate_value("axis", axis, AxisName)
    validate_value("lora_scale", lora_scale, float, -MAX_LORA_SCALE, MAX_LORA_SCALE)
    needs_adapter = axis != "auto" and get_axis_class(axis).needs_adapter
    if needs_adapter and not has_adapter and (axis == "lora" or not has_bundled_adapter):
        raise UniSliderError(f"The {axis} axis needs an adapter file.")
    if axis == "lora" and lora_scale == 0:
        raise UniSliderError("lora_scale must not be 0: it is the LoRA's scale at value 1.")
    if axis != "lora" and lora_scale != 1:
        raise UniSliderError(f"lora_scale applies to the lora axis only, got axis {axis}: set axis to lora.")
