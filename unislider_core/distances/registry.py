"""Distances by name."""

import pkgutil
from collections.abc import Callable
from functools import lru_cache

import torch

from ..errors import UniSliderError
from ..model_manager import MODEL_LOCK, ModelManager
from .base import Distance
from .clip import ClipDistance
from .colour import CielabDistance, ColourAwareDistance
from .dinov2 import Dinov2Distance
from .dreamsim import DreamSimDistance
from .lpips import LpipsDistance
from .pixel import HistogramDistance, RmseDistance

DISTANCES: dict[str, Callable[[ModelManager], Distance]] = {
    "dreamsim": DreamSimDistance,
    "dinov2": Dinov2Distance,
    "lpips": lambda model_manager: LpipsDistance(model_manager.models_directory),
    "clip": lambda model_manager: ClipDistance.from_hub(model_manager.models_directory),
    "dreamsim+cielab": lambda model_manager: ColourAwareDistance(DISTANCES["dreamsim"](model_manager)),
    "dinov2+cielab": lambda model_manager: ColourAwareDistance(DISTANCES["dinov2"](model_manager)),
    "cielab": lambda _: CielabDistance(),
    "rmse": lambda _: RmseDistance(),
    "histogram": lambda _: HistogramDistance(),
}


def add_colour(name: str) -> str:
    """Return the name of the distance that adds colour to `name`, or `name` if there is none."""
    return f"{name}+cielab" if f"{name}+cielab" in DISTANCES else name


@lru_cache(maxsize=4)
def load_distance(name: str, model_manager: ModelManager) -> Distance:
    """Load the distance `name`: a key of `DISTANCES`, or `module:Class` for a subclass of `Distance`."""
    distance_class = None if name in DISTANCES else _import_distance_class(name)
    with MODEL_LOCK, torch.inference_mode(False):  # so that training can use the same instance
        try:
            distance = distance_class() if distance_class else DISTANCES[name](model_manager)
        except UniSliderError as error:
            raise UniSliderError(f"{error} The cielab distance needs no download.") from error
        return distance.eval().requires_grad_(False)


def _import_distance_class(name: str) -> type[Distance]:
    if ":" not in name:
        raise UniSliderError(f"distance must be one of {', '.join(DISTANCES)}, or module:Class, got {name!r}.")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UniSliderError(f"The distance {name} could not be imported ({error}).") from error
