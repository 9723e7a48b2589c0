"""The pack's registration with ComfyUI: its nodes, its routes and the templates' sample image."""

import logging
import shutil
from pathlib import Path

import folder_paths
from aiohttp import web
from comfy_api.latest import ComfyExtension, io
from server import PromptServer

from .batches import Animate, Grid, Remap
from .edit import Edit
from .edit_directory import EditDirectory
from .load_slider import Load
from .loaders import ApplyStrength, BackboneFromModels, LoadAdapter, LoadBackbone, LoraAxis
from .routes import add_routes
from .save import Save
from .sliders import AdaptiveSlider, Morph, Pick

SAMPLE_IMAGE_PATH = Path(__file__).parents[1] / "photos" / "cat.jpg"

logger = logging.getLogger(__name__)


class UniSliderExtension(ComfyExtension):
    async def on_load(self) -> None:
        add_routes(PromptServer.instance.routes)
        PromptServer.instance.app.on_startup.append(_copy_sample_image)

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        loaders = [LoadBackbone, BackboneFromModels, LoadAdapter, LoraAxis, ApplyStrength]
        return [*loaders, Edit, EditDirectory, AdaptiveSlider, Morph, Pick, Save, Load, Animate, Grid, Remap]


async def _copy_sample_image(_: web.Application) -> None:
    """Provide `unislider_cat.jpg [temp]` for the templates' Load Image, without writing to the user's `input`.

    This runs when the server starts, because ComfyUI may clear `temp` after it has loaded the node packs.
    """
    temp_directory = Path(folder_paths.get_temp_directory())
    try:
        temp_directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SAMPLE_IMAGE_PATH, temp_directory / f"unislider_{SAMPLE_IMAGE_PATH.name}")
    except OSError as error:  # an exception here would stop ComfyUI from starting
        logger.warning("Cannot copy the templates' sample image: %s", error)
