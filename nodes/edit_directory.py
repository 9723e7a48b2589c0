"""The node that edits a directory of image files."""

import hashlib
import json
from pathlib import Path
from typing import Any, get_args

import comfy.model_management
import folder_paths
from comfy_api.latest import io
from torch import Tensor

from ..unislider_core.errors import UniSliderError
from ..unislider_core.export.batch import make_batch_header, open_batch
from ..unislider_core.images.formats import ImageFormat
from ..unislider_core.pipeline.editor import Editor
from ..unislider_core.pipeline.single_edit import DEFAULT_RENDER_BUDGET
from . import conversions, inputs
from .directory_inputs import resolve_subpath
from .progress import make_progress_callback


class EditDirectory(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="UniSliderEditDirectory",
            display_name="UniSlider Edit Directory",
            category=inputs.CATEGORY,
            description="Edits each photo of a directory to one value, and saves it with its name, depth and metadata.",
            search_aliases=["batch", "folder"],
            is_output_node=True,
            inputs=[
                inputs.make_backbone_input(),
                io.String.Input("directory", default="photos", tooltip="A directory of photos under ComfyUI's input."),
                inputs.make_instruction_input(),
                inputs.make_value_input("value", 0.6),
                inputs.make_seed_input(),
                io.String.Input(
                    "folder_prefix",
                    default="UniSlider",
                    tooltip="The results' parent directory under output. Queue with the same inputs to resume.",
                ),
                io.Combo.Input(
                    "format",
                    options=list(get_args(ImageFormat.__value__)),
                    tooltip="png and tiff keep 16 bits. Only jpeg is lossy.",
                ),
                io.String.Input(
                    "masks",
                    default="",
                    optional=True,
                    tooltip="Under input: one mask file, or a directory with a mask named after each photo.",
                ),
                inputs.make_references_input(),
                *map(inputs.make_setting_input, (*inputs.RENDER_SETTING_NAMES, "spacing", "auto_mask")),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, **_: Any) -> float:
        """Never cached: the files on disk may have changed, and the batch itself skips those that are finished."""
        return float("nan")  # a new object: `math.nan` would match itself by identity in the cache key

    @classmethod
    def execute(
        cls,
        backbone: Editor,
        directory: str,
        instruction: str,
        value: float,
        folder_prefix: str,
        format: ImageFormat,
        masks: str = "",
        references: Tensor | None = None,
        **options: Any,
    ) -> io.NodeOutput:
        input_root = folder_paths.get_input_directory()
        output_root = folder_paths.get_output_directory()
        input_path = resolve_subpath(input_root, directory, "directory")
        mask_path = resolve_subpath(input_root, masks, "masks") if masks.strip() else None
        settings = inputs.parse_settings(options)
        arguments = (backbone, instruction, value, settings, conversions.split_image_batch(references), format)

        # The same arguments name the same directory, which then resumes; any others name a new one.
        identity = json.dumps([make_batch_header(*arguments), directory, masks])
        name = f"{input_path.name}_{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        output_directory = resolve_subpath(output_root, folder_prefix, "folder_prefix") / name
        with open_batch(input_path, output_directory, mask_path) as batch:
            result = batch.run(
                *arguments,
                callback=make_progress_callback(len(batch.image_paths) * (settings.budget or DEFAULT_RENDER_BUDGET)),
                image_callback=lambda *_: comfy.model_management.throw_exception_if_processing_interrupted(),
            )
        failures = [f"{source}: {cause}" for source, cause in result.failures.items()]
        if not result.files:
            raise UniSliderError(*failures)
        location = output_directory.relative_to(Path(output_root)).as_posix()
        return io.NodeOutput(ui={"text": [result.summarize(f"output/{location}"), *failures, *result.notes]})
