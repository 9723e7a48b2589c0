"""The names that users choose from. Importing this module loads no heavy library."""

from typing import Literal

type AxisName = Literal["auto", "adapter", "velocity", "lora", "slideredit", "veloedit", "steering", "opacity"]
type EasingName = Literal["ease in and out", "ease in", "ease out", "linear"]
