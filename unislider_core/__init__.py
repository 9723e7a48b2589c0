"""Perceptually even sliders for instruction-based photo editing.

The exported names are imported on first use, so that a command parses its arguments before torch loads.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .adapters.serialization import read_adapter as read_adapter
    from .batch.directory_edit import edit_directory as edit_directory
    from .batch.run import BatchResult as BatchResult
    from .canvas.edit_region import detect_edit_region as detect_edit_region
    from .config.delivery import DeliverySettings as DeliverySettings
    from .config.settings import ModelSettings as ModelSettings
    from .config.settings import Settings as Settings
    from .distances.base import Distance as Distance
    from .errors import UniSliderError as UniSliderError
    from .export.slider_directory import save_slider as save_slider
    from .export.stored_slider import load_slider as load_slider
    from .export.video import save_animation as save_animation
    from .export.video import write_video as write_video
    from .images.decoding import read_image as read_image
    from .images.encoding import write_image as write_image
    from .images.io import read_photo as read_photo
    from .images.io import to_image as to_image
    from .images.mask_files import read_mask as read_mask
    from .images.source_image import SourceImage as SourceImage
    from .pipeline.animation import animate as animate
    from .pipeline.animation import eased as eased
    from .pipeline.animation import make_ping_pong as make_ping_pong
    from .pipeline.editor import Editor as Editor
    from .pipeline.editor import load_editor as load_editor
    from .pipeline.grid import render_grid as render_grid
    from .pipeline.model_slider import make_slider as make_slider
    from .pipeline.morph_slider import make_morph_slider as make_morph_slider
    from .pipeline.remap import select_uniform_frames as select_uniform_frames
    from .pipeline.single_edit import EditResult as EditResult
    from .pipeline.single_edit import edit as edit
    from .pipeline.single_edit import pick as pick
    from .pipeline.slider import Slider as Slider
    from .pipeline.slider import Stop as Stop

_NAMES_BY_MODULE = {
    "adapters.serialization": ("read_adapter",),
    "batch.directory_edit": ("edit_directory",),
    "batch.run": ("BatchResult",),
    "canvas.edit_region": ("detect_edit_region",),
    "config.delivery": ("DeliverySettings",),
    "config.settings": ("ModelSettings", "Settings"),
    "distances.base": ("Distance",),
    "errors": ("UniSliderError",),
    "export.slider_directory": ("save_slider",),
    "export.stored_slider": ("load_slider",),
    "export.video": ("save_animation", "write_video"),
    "images.decoding": ("read_image",),
    "images.encoding": ("write_image",),
    "images.io": ("read_photo", "to_image"),
    "images.mask_files": ("read_mask",),
    "images.source_image": ("SourceImage",),
    "pipeline.animation": ("animate", "eased", "make_ping_pong"),
    "pipeline.editor": ("Editor", "load_editor"),
    "pipeline.grid": ("render_grid",),
    "pipeline.model_slider": ("make_slider",),
    "pipeline.morph_slider": ("make_morph_slider",),
    "pipeline.remap": ("select_uniform_frames",),
    "pipeline.single_edit": ("EditResult", "edit", "pick"),
    "pipeline.slider": ("Slider", "Stop"),
}

__all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
