"""The node that edits a directory of image files."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

import comfy.model_management
import folder_paths
from comfy_api.latest import io
from torch import Tensor

from ..unislider_core.batch.photo_editor import PhotoEditor
from ..unislider_core.batch.record import BatchOutput, make_batch_record
from ..unislider_core.batch.review_page import READER_THREAD_COUNT, read_preview
from ..unislider_core.batch.run import open_batch
from ..unislider_core.config.delivery import DeliverySettings
from ..unislider_core.errors import UniSliderError
from ..unislider_core.images.formats import ImageFormat
from ..unislider_core.pipeline.editor import Editor
from ..unislider_core.storage.files import replace_atomically
from . import conversions, inputs
from .progress import make_count_callback
from .workflow_files import resolve_subpath

MAX_PREVIEW_COUNT = 12
PREVIEW_PIXELS = 768 * 512


class EditDirectory(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderEditDirectory",
            display_name="UniSlider Edit Directory",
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
                    options=["auto", *get_args(ImageFormat.__value__)],
                    tooltip="auto is png, or tiff for a floating-point file. Both keep 16 bits.",
                ),
                io.String.Input(
                    "masks",
                    default="",
                    optional=True,
                    tooltip="Under input: one mask file, or a directory with a mask named after each photo.",
                ),
                inputs.make_references_input(),
                *map(inputs.make_setting_input, (*inputs.RENDER_SETTING_NAMES, "spacing", "auto_mask")),
                *(
                    io.Int.Input(name, default=0, min=0, max=maximum, optional=True, tooltip=tooltip)
                    for name, maximum, tooltip in [
                        ("long_side", 100_000, "Scale the results down to this many pixels. 0 is the full size."),
                        ("quality", 100, "For jpeg and webp. 0 is 95 for jpeg, and lossless for webp."),
                    ]
                ),
                *(
                    io.Boolean.Input(name, default=False, optional=True, advanced=True, tooltip=tooltip)
                    for name, tooltip in [
                        ("srgb", "Convert the results to sRGB, in place of each photo's own profile."),
                        ("keep_private_metadata", "Also copy the location and the serial numbers."),
                        ("review_page", "Also write review.html, which shows each result beside its original."),
                    ]
                ),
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
        format: ImageFormat | Literal["auto"],
        masks: str = "",
        references: Tensor | None = None,
        long_side: int = 0,
        quality: int = 0,
        srgb: bool = False,
        keep_private_metadata: bool = False,
        review_page: bool = False,
        **options: Any,
    ) -> io.NodeOutput:
        input_root = folder_paths.get_input_directory()
        output_root = Path(folder_paths.get_output_directory())
        input_path = resolve_subpath(input_root, directory, "directory")
        mask_path = resolve_subpath(input_root, masks, "masks") if masks.strip() else None
        delivery = DeliverySettings(long_side or None, quality or None, srgb)
        output = BatchOutput(value, None if format == "auto" else format, delivery, keep_private_metadata)
        settings = inputs.parse_settings(options)
        photo_editor = PhotoEditor.create(backbone, instruction, settings, conversions.split_image_batch(references))

        # The same arguments name the same directory, which then resumes; any others name a new one.
        identity = json.dumps([make_batch_record(photo_editor, output).model_dump(), directory, masks])
        parent = resolve_subpath(str(output_root), folder_prefix, "folder_prefix")
        output_directory = parent / f"{input_path.name}_{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        with open_batch(input_path, output_directory, mask_path, output) as batch:
            earlier_batches = [path for path in parent.iterdir() if path.name[:-8] == output_directory.name[:-8]]
            result = batch.run(
                replace(photo_editor, batch_directories=earlier_batches),
                review_page,
                callback=lambda _: comfy.model_management.throw_exception_if_processing_interrupted(),
                image_callback=make_count_callback(),
            )
        failures = [f"{source}: {cause}" for source, cause in result.failures.items()]
        if not result.files:
            raise UniSliderError(*failures)
        summary = result.summarize(f"output/{output_directory.relative_to(output_root).as_posix()}")
        with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
            paths = [output_directory / name for name in result.files.values()][:MAX_PREVIEW_COUNT]
            previews = [preview for preview in executor.map(_save_preview, paths) if preview]
        return io.NodeOutput(ui={"images": previews, "text": [summary, *failures, *result.notes]})


def _save_preview(path: Path) -> dict[str, str] | None:
    """Return the record of a small copy in ComfyUI's temp directory: browsers show no TIFF, and 24 MP is slow."""
    name = f"unislider_{hashlib.sha256(ascii((path, path.stat().st_mtime_ns)).encode()).hexdigest()[:16]}.webp"
    if not (preview_path := Path(folder_paths.get_temp_directory(), name)).exists():
        try:
            preview = read_preview(path, PREVIEW_PIXELS)
        except UniSliderError:  # the user saved an earlier result again, in a form that cannot be read
            return None
        with replace_atomically(preview_path) as partial_path:
            preview.save(partial_path, "webp", quality=90, method=0)
    return {"filename": name, "subfolder": "", "type": "temp"}
