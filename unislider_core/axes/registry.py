"""Axes by name."""

import pkgutil

from ..config.choices import AXIS_CLASSES
from .base import Axis


def get_axis_class(name: str) -> type[Axis]:
    return pkgutil.resolve_name(f"{__package__}.{AXIS_CLASSES[name]}")
