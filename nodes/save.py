"""The Save node: a slider as a numbered directory under ComfyUI's output directory."""

import itertools
from pathlib import Path

import folder_paths
from comfy_api.latest import io

from ..unislider_core.export.slider_directory import save_slider
from ..unislider_core.images.geometry import Size
from ..unislider_core.pipeline.slider import Slider
from . import inputs
from .routes import register_saved_page

DEFAULT_PREFIX = "UniSlider"


class Save(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderSave",
            display_name="UniSlider Save",
            description="Saves every frame at full size, with a strip, a plot and a page with a draggable slider.",
            is_output_node=True,
            inputs=[
                inputs.make_slider_input(),
                io.String.Input(
                    "folder_prefix",
                    default=DEFAULT_PREFIX,
                    tooltip="The prefix of the numbered directory that is created under output, as in Save Image.",
                ),
            ],
        )

    @classmethod
    def execute(cls, slider: Slider, folder_prefix: str) -> io.NodeOutput:
        directory = get_numbered_output_path(folder_prefix, slider.request.canvas.size)
        page_path = save_slider(slider, directory)
        subfolder = directory.relative_to(folder_paths.get_output_directory()).as_posix()
        ui = {
            "images": [{"filename": "strip.png", "subfolder": subfolder, "type": "output"}],
            "text": [f"Saved {len(slider.stops)} frames to output/{subfolder}"],
            "unislider_pages": [register_saved_page(page_path, subfolder)],
            "unislider_directories": [subfolder],
        }
        return io.NodeOutput(ui=ui)


def get_numbered_output_path(prefix: str, image_size: Size) -> Path:
    """Return an unused path under the output directory, named from `prefix` as Save Image names its files."""
    height, width = image_size
    output_directory = folder_paths.get_output_directory()
    parent, name, first_number, _, _ = folder_paths.get_save_image_path(prefix, output_directory, width, height)
    name = name.replace("%batch_num%", "0").lstrip(". ") or DEFAULT_PREFIX  # a leading dot would hide the directory
    # ComfyUI's counter stays at 1 for some prefixes, such as one that ends with a slash.
    paths = (Path(parent, f"{name}_{number:05}_") for number in itertools.count(first_number))
    return next(path for path in paths if not path.exists())
