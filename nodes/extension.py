"""The pack's registration with ComfyUI: its nodes, its routes, its cache and the templates' sample images."""

import logging
import shutil
from pathlib import Path

import folder_paths
from aiohttp import web
from comfy_api.latest import ComfyAPI, ComfyExtension, io
from server import PromptServer

from .batches import Animate, Grid, Remap
from .edit import Edit
from .edit_directory import EditDirectory
from .load_slider import Load
from .loaders import ApplyStrength, BackboneFromModels, LoadAdapter, LoadBackbone, LoraAxis
from .routes import add_routes
from .save import Save
from .slider_cache import SliderCacheProvider, reroute_images_links
from .sliders import AdaptiveSlider, Frames, Morph, Pick

PACK_DIRECTORY = Path(__file__).parents[1]
SAMPLE_IMAGE_PATHS = (PACK_DIRECTORY / "photos/cat.jpg", PACK_DIRECTORY / "example_workflows/samples/cat_edited.jpg")

logger = logging.getLogger(__name__)


class UniSliderExtension(ComfyExtension):
    async def on_load(self) -> None:
        server = PromptServer.instance
        add_routes(server.routes)
        server.app.on_startup.append(_copy_sample_images)
        server.add_on_prompt_handler(reroute_images_links)
        cache_provider = SliderCacheProvider()
        cache_provider.clear_on_free_requests(server.prompt_queue)
        await ComfyAPI().caching.register_provider(cache_provider)

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        loaders = [LoadBackbone, BackboneFromModels, LoadAdapter, LoraAxis, ApplyStrength]
        return [*loaders, Edit, EditDirectory, AdaptiveSlider, Morph, Pick, Frames, Save, Load, Animate, Grid, Remap]


async def _copy_sample_images(_: web.Application) -> None:
    """Provide `unislider_<name> [temp]` for the templates' Load Image, without writing to the user's `input`.

    This runs when the server starts, because ComfyUI may clear `temp` after it has loaded the node packs.
    """
    temp_directory = Path(folder_paths.get_temp_directory())
    try:
        temp_directory.mkdir(parents=True, exist_ok=True)
        for path in SAMPLE_IMAGE_PATHS:
            shutil.copyfile(path, temp_directory / f"unislider_{path.name}")
    except OSError as error:  # an exception here would stop ComfyUI from starting
        logger.warning("Cannot copy the templates' sample images: %s", error)
