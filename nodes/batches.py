"""The nodes that output a sequence of frames: Animate, Grid and Remap."""

import re
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..unislider_core.config.choices import EasingName
from ..unislider_core.config.limits import MAX_ANIMATION_FRAMES, MAX_PIXELS
from ..unislider_core.config.model_registry import ModelInfo
from ..unislider_core.config.settings import Settings
from ..unislider_core.distances.registry import add_colour, load_distance
from ..unislider_core.errors import UniSliderError
from ..unislider_core.export.figures import make_grid_sheet
from ..unislider_core.images.geometry import MEGAPIXEL, get_image_size, limit_size_to_area
from ..unislider_core.pipeline.animation import EASINGS, eased, render_video_frames
from ..unislider_core.pipeline.editor import Editor
from ..unislider_core.pipeline.grid import render_grid_with_warnings
from ..unislider_core.pipeline.model_slider import count_slider_renders
from ..unislider_core.pipeline.remap import select_uniform_frames
from ..unislider_core.pipeline.slider import Slider
from . import conversions, inputs
from .model_manager import get_comfy_model_manager
from .progress import make_progress_callback


class Animate(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderAnimate",
            display_name="UniSlider Animate",
            description="Renders an eased sequence from the photo to the edit, for the stock video nodes.",
            inputs=[
                inputs.make_slider_input(),
                io.Int.Input(
                    "frames", default=48, min=2, max=MAX_ANIMATION_FRAMES, tooltip="The frame count from photo to edit."
                ),
                io.Combo.Input("easing", options=list(EASINGS), tooltip="How the value changes over time."),
                io.Boolean.Input(
                    "ping_pong", default=False, tooltip="Append the frames in reverse, for a loop. It needs no renders."
                ),
                io.Float.Input(
                    "megapixels",
                    default=1.0,
                    min=0,
                    max=MAX_PIXELS // 10**6,
                    step=0.01,
                    tooltip="The maximum size of a frame. 0 is the photo's size. Sides are even, as MP4 requires.",
                ),
                io.String.Input(
                    "values",
                    default="",
                    optional=True,
                    advanced=True,
                    tooltip="The value of each frame, such as 0, 0.2, 1, 0.5. It replaces frames and easing.",
                ),
                io.Boolean.Input(
                    "exact",
                    default=True,
                    optional=True,
                    advanced=True,
                    label_on="render each value",
                    label_off="morph",
                    tooltip="With an adapter, the model renders each frame. A morph needs no render.",
                ),
            ],
            outputs=[io.Image.Output("images")],
        )

    @classmethod
    def execute(
        cls,
        slider: Slider,
        frames: int,
        easing: EasingName,
        ping_pong: bool,
        megapixels: float,
        values: str = "",
        exact: bool = True,
    ) -> io.NodeOutput:
        frame_values = _parse_floats(values) or eased(frames, easing)
        callback = make_progress_callback(len(set(frame_values)))
        batch = render_video_frames(slider, frame_values, ping_pong, megapixels or None, callback, exact)
        requested_size = limit_size_to_area(slider.request.canvas.size, megapixels * MEGAPIXEL or MAX_PIXELS)
        warnings = conversions.get_downscale_warnings(requested_size, get_image_size(batch))
        return io.NodeOutput(batch.movedim(1, -1), ui={"text": warnings})


class Grid(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderGrid",
            display_name="UniSlider Grid",
            description="Combines two edits: the first varies across the columns, and the second down the rows.",
            inputs=[
                inputs.make_backbone_input(),
                io.Image.Input("image", tooltip="The photo."),
                inputs.make_instruction_input("across", "The first edit, from left to right."),
                inputs.make_instruction_input("down", "The second edit, from top to bottom."),
                inputs.make_setting_input(
                    "frames", advanced=False, default=4, max=11, tooltip="The number of rows and of columns."
                ),
                inputs.make_seed_input(),
                inputs.make_mask_input("mask_across"),
                inputs.make_mask_input("mask_down"),
                *map(inputs.make_setting_input, (*inputs.RENDER_SETTING_NAMES, "spacing", "auto_mask")),
            ],
            outputs=[
                io.Image.Output("images", tooltip="The cells, row by row."),
                io.Image.Output("sheet", tooltip="All cells in one image, labelled with their values."),
            ],
        )

    @classmethod
    def execute(
        cls,
        backbone: Editor,
        image: Tensor,
        across: str,
        down: str,
        mask_across: Tensor | None = None,
        mask_down: Tensor | None = None,
        **options: Any,
    ) -> io.NodeOutput:
        editor = backbone
        source_image = conversions.get_single_image(image)
        settings = inputs.parse_settings(options)
        masks = (conversions.get_single_mask(mask_across), conversions.get_single_mask(mask_down))
        callback = make_progress_callback((settings.frames + 1) * count_slider_renders(editor, settings))
        cells, warnings = render_grid_with_warnings(editor, source_image, (across, down), settings, masks, callback)
        sheet = make_grid_sheet(cells, across, down).movedim(0, -1)[None]
        warnings = [*warnings, *conversions.get_downscale_warnings(get_image_size(source_image), get_image_size(cells))]
        return io.NodeOutput(cells.flatten(0, 1).movedim(1, -1), sheet, ui={"text": warnings})


class Remap(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderRemap",
            display_name="UniSlider Remap",
            description="Selects evenly spaced frames from an ordered batch or list, such as a LoRA sweep or a video.",
            is_input_list=True,
            inputs=[
                io.Image.Input("images", tooltip="The images, in order. More images give a more even result."),
                inputs.make_setting_input(
                    "frames", advanced=False, max=MAX_ANIMATION_FRAMES, tooltip="The number of images to select."
                ),
                inputs.make_setting_input(
                    "spacing",
                    tooltip="auto and steps equalise the change between neighbours. "
                    "progress makes the distance from the first image grow evenly.",
                ),
                inputs.make_setting_input("distance", tooltip="What measures change. auto is DreamSim with colour."),
            ],
            outputs=[io.Image.Output("images", is_output_list=True), io.Int.Output("indices", is_output_list=True)],
        )

    @classmethod
    def execute(cls, images: list[Tensor], **input_lists: list[Any]) -> io.NodeOutput:
        """A list of single images is one sequence, and a list of batches is one sequence for each."""
        options = inputs.get_single_values(input_lists, "images")
        batches = images if all(len(batch) > 1 for batch in images) else [conversions.concatenate_batches(images)]
        selections = [(batch, _select_indices(batch, **options)) for batch in batches]
        return io.NodeOutput(
            [batch[indices] for batch, indices in selections], [index for _, indices in selections for index in indices]
        )


def _select_indices(
    images: Tensor, frames: int, spacing: str = Settings.spacing, distance: str = Settings.distance
) -> list[int]:
    model_manager = get_comfy_model_manager()
    distance_name = inputs.parse_settings({"distance": distance}).distance
    if distance_name == "auto":
        distance_name = add_colour(ModelInfo.distance)
    distance_model = load_distance(distance_name, model_manager)
    model_manager.load_to_device(distance_model)
    callback = make_progress_callback(len(images))
    batch = conversions.convert_to_channels_first(images)
    return select_uniform_frames(batch, frames, spacing, distance_model, model_manager.device, callback)


def _parse_floats(text: str) -> list[float]:
    try:
        return [float(token) for token in re.split(r"[\s,;\[\]]+", text) if token]
    except ValueError as error:
        raise UniSliderError(f"values must be comma-separated floats, such as 0, 0.25, 1; got {text!r}.") from error
