"""Axes by name."""

from importlib import import_module

from ..config.choices import AXIS_CLASSES
from .base import Axis


def get_axis_class(name: str) -> type[Axis]:
    module_name, class_name = AXIS_CLASSES[name].split(":")
    return getattr(import_module(f".{module_name}", __package__), class_name)  # in ComfyUI, `__package__` is a path
