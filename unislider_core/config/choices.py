"""The names that users choose from. Importing this module loads no heavy library."""

from typing import TYPE_CHECKING, Literal

# The registry of axes: each one's `module:Class` under `axes`.
AXIS_CLASSES = {
    "adapter": "adapter:AdapterAxis",
    "morph": "morph:MorphAxis",
    "velocity": "velocity:VelocityAxis",
    "lora": "lora:LoraAxis",
    "slideredit": "baselines:SliderEditAxis",
    "veloedit": "baselines:VeloEditAxis",
    "steering": "baselines:SteeringAxis",
    "opacity": "baselines:OpacityAxis",
}

if TYPE_CHECKING:
    type AxisName = str
else:
    type AxisName = Literal["auto", *AXIS_CLASSES]
type EasingName = Literal["ease in and out", "ease in", "ease out", "linear"]
