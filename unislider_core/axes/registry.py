"""The axes that need no LoRA, by name."""

from .base import Axis
from .baselines import OpacityAxis, SteeringAxis, VeloEditAxis
from .velocity import VelocityAxis

TRAINING_FREE_AXES: dict[str, Axis] = {
    axis.name: axis for axis in (VelocityAxis(), VeloEditAxis(), SteeringAxis(), OpacityAxis())
}
