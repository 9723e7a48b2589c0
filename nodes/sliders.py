"""The nodes with a scrubber: AdaptiveSlider renders a slider, and Pick outputs one of its frames."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..unislider_core.images.geometry import limit_frame_size_for_batch
from ..unislider_core.pipeline.editor import Editor
from ..unislider_core.pipeline.single_edit import PICK_RENDER_COUNT, pick
from ..unislider_core.pipeline.slider import Slider, make_slider
from ..unislider_core.placement.dispatch import get_render_budget
from . import conversions, inputs
from .progress import make_progress_callback
from .scrubber import make_pick_ui, make_scrubber_ui, send_progress_frame


class AdaptiveSlider(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="UniSliderAdaptiveSlider",
            display_name="AdaptiveSlider",
            category=inputs.CATEGORY,
            description="Renders frames from the photo to its edit, spaced so that equal moves change it equally.",
            search_aliases=["unislider", "slider", "edit strength"],
            is_output_node=True,
            inputs=[
                inputs.make_backbone_input(),
                io.Image.Input("image", tooltip="The photo, at any size."),
                inputs.make_instruction_input(),
                inputs.make_setting_input("frames", advanced=False),
                inputs.make_seed_input(),
                inputs.make_mask_input(),
                inputs.make_references_input(),
                *map(inputs.make_setting_input, ("spacing", "placement", *inputs.RENDER_SETTING_NAMES, "auto_mask")),
            ],
            outputs=[
                inputs.SliderType.Output("slider"),
                io.Image.Output("images", tooltip="One frame for each stop, reduced if the batch would exceed 1 GB."),
                io.Float.Output("strengths", is_output_list=True, tooltip="The edit strength of each stop."),
            ],
        )

    @classmethod
    def execute(
        cls,
        backbone: Editor,
        image: Tensor,
        instruction: str,
        mask: Tensor | None = None,
        references: Tensor | None = None,
        **options: Any,
    ) -> io.NodeOutput:
        editor = backbone
        source_image = conversions.get_single_image(image)
        settings = inputs.parse_settings(options)
        slider = make_slider(
            editor,
            source_image,
            instruction,
            settings,
            mask=conversions.get_single_mask(mask),
            references=conversions.split_image_batch(references),
            callback=make_progress_callback(get_render_budget(settings), send_progress_frame),
        )
        stop_count = len(slider.stops)
        full_size = slider.request.canvas.size
        frame_size = limit_frame_size_for_batch(full_size, stop_count, len(source_image))
        frames = conversions.stack_image_batch(slider.compose_frames(frame_size), stop_count)
        ui = make_scrubber_ui(slider, conversions.get_downscale_warnings(full_size, frame_size))
        return io.NodeOutput(slider, frames, [stop.strength for stop in slider.stops], ui=ui)


class Pick(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="UniSliderPick",
            display_name="UniSlider Pick",
            category=inputs.CATEGORY,
            description="Outputs one frame of a slider at the photo's full size. Drag the handle, then queue.",
            is_output_node=True,
            inputs=[
                inputs.make_slider_input(),
                inputs.make_value_input("value", default=0.5),
                io.Boolean.Input(
                    "exact",
                    default=False,
                    optional=True,
                    label_on="render this value",
                    label_off="nearest stop",
                    tooltip="The nearest stop needs no render. A value between stops takes one or two.",
                ),
            ],
            outputs=[io.Image.Output("image"), io.Mask.Output("changed"), io.Float.Output("strength")],
        )

    @classmethod
    def execute(cls, slider: Slider, value: float, exact: bool = False) -> io.NodeOutput:
        callback = make_progress_callback(PICK_RENDER_COUNT, send_progress_frame)
        result = pick(slider, value, exact=exact, callback=callback)
        ui = make_pick_ui(slider, result, value, exact)
        image = result.picture().movedim(0, -1)[None]
        return io.NodeOutput(image, result.compute_change_mask()[None], result.stop.strength, ui=ui)
