"""AdaptiveSlider and Morph, which make a slider, and Pick and Frames, which output its frames."""

from typing import Any

from comfy_api.latest import io
from comfy_execution.graph_utils import ExecutionBlocker
from torch import Tensor

from ..unislider_core.errors import NoChangeError
from ..unislider_core.images.geometry import Size, limit_frame_size_for_batch
from ..unislider_core.pipeline.editor import Editor
from ..unislider_core.pipeline.model_slider import count_slider_renders, make_slider
from ..unislider_core.pipeline.morph_slider import make_morph_slider
from ..unislider_core.pipeline.single_edit import PICK_RENDER_COUNT, pick
from ..unislider_core.pipeline.slider import Slider
from . import conversions, inputs
from .model_manager import get_comfy_model_manager
from .progress import make_progress_callback
from .scrubber import make_pick_ui, make_scrubber_ui, send_progress_frame
from .slider_cache import FRAMES_NODE_ID, SliderNode


class AdaptiveSlider(SliderNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderAdaptiveSlider",
            display_name="AdaptiveSlider",
            description="Renders frames from the photo to its edit, spaced so that equal moves change it equally.",
            search_aliases=["unislider", "slider", "edit strength"],
            is_output_node=True,
            inputs=cls.make_inputs_lazy(
                inputs.make_backbone_input(),
                io.Image.Input("image", tooltip="The photo, at any size."),
                inputs.make_instruction_input(),
                inputs.make_setting_input("frames", advanced=False),
                inputs.make_seed_input(),
                inputs.make_mask_input(),
                inputs.make_references_input(),
                *map(inputs.make_setting_input, ("spacing", "placement", *inputs.RENDER_SETTING_NAMES, "auto_mask")),
            ),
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
            callback=make_progress_callback(count_slider_renders(editor, settings), send_progress_frame),
        )
        warnings = conversions.get_downscale_warnings(slider.path.canvas.size, _get_batch_frame_size(slider))
        ui = make_scrubber_ui(slider, (f"For the images output: {warning}" for warning in warnings))
        images = ExecutionBlocker(f"Take the images from a {FRAMES_NODE_ID} node.")  # see `reroute_images_links`
        return io.NodeOutput(slider, images, [stop.strength for stop in slider.stops], ui=ui)


class Frames(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id=FRAMES_NODE_ID,
            display_name="UniSlider Frames",
            description="Outputs one frame for each stop of a slider.",
            inputs=[inputs.make_slider_input()],
            outputs=[io.Image.Output("images", tooltip="They are reduced if the batch would exceed 1 GB.")],
        )

    @classmethod
    def execute(cls, slider: Slider) -> io.NodeOutput:
        frame_size = _get_batch_frame_size(slider)
        frames = conversions.stack_image_batch(slider.compose_frames(frame_size), len(slider.stops))
        return io.NodeOutput(
            frames, ui={"text": conversions.get_downscale_warnings(slider.path.canvas.size, frame_size)}
        )


def _get_batch_frame_size(slider: Slider) -> Size:
    canvas = slider.path.canvas
    return limit_frame_size_for_batch(canvas.size, len(slider.stops), canvas.channel_count)


class Morph(SliderNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderMorph",
            display_name="UniSlider Morph",
            description="Makes a slider from a photo and its edit by any graph, model or service. Things move.",
            search_aliases=["slider", "edit strength", "blend", "interpolate"],
            is_output_node=True,
            is_input_list=True,
            inputs=cls.make_inputs_lazy(
                io.Image.Input("image", tooltip="The photo, at any size. The frames have its size."),
                io.Image.Input(
                    "edited", tooltip="Its edit, of any size. Or a batch or list of edits, from weakest to strongest."
                ),
                inputs.make_mask_input(),
                *map(inputs.make_setting_input, ("frames", "feather", "detail", "auto_mask", "align", "match_colour")),
                inputs.make_setting_input("distance", tooltip="What measures change. auto is DINOv2 with colour."),
            ),
            outputs=[inputs.SliderType.Output("slider")],
        )

    @classmethod
    def execute(cls, edited: list[Tensor], **input_lists: list[Any]) -> io.NodeOutput:
        options = inputs.get_single_values(input_lists, "edited")
        source_image = conversions.get_single_image(options.pop("image"), "connect a batch of edits to edited")
        mask = conversions.get_single_mask(options.pop("mask", None))
        edits = [image for batch in edited for image in conversions.split_image_batch(batch)]
        settings = inputs.parse_settings(options)
        try:
            slider = make_morph_slider(
                source_image, edits, settings, mask=mask, model_manager=get_comfy_model_manager()
            )
        except NoChangeError as error:
            raise NoChangeError(f"{error} Connect the photo to image, and its edit to edited.") from error
        return io.NodeOutput(slider, ui=make_scrubber_ui(slider))


class Pick(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderPick",
            display_name="UniSlider Pick",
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
                    label_off="morph",
                    tooltip="A morph needs no render. With an adapter, a value between stops takes one or two.",
                ),
            ],
            outputs=[io.Image.Output("image"), io.Mask.Output("changed"), io.Float.Output("strength")],
        )

    @classmethod
    def execute(cls, slider: Slider, value: float, exact: bool = False) -> io.NodeOutput:
        callback = make_progress_callback(PICK_RENDER_COUNT, send_progress_frame)
        result = pick(slider, value, exact=exact, callback=callback)
        ui = make_pick_ui(slider, result, value, exact)
        picture = result.picture()
        return io.NodeOutput(
            picture.movedim(0, -1)[None], result.compute_change_mask(picture)[None], result.stop.strength, ui=ui
        )
