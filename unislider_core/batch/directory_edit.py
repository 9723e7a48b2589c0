"""`edit_directory`, the API of a batch."""

from collections.abc import Sequence
from pathlib import Path

from ..canvas.validation import ImageInput
from ..config.delivery import DeliverySettings
from ..config.settings import Settings
from ..images.formats import ImageFormat
from ..pipeline.editor import Editor
from ..pipeline.progress import ProgressCallback
from ..pipeline.renderer import FrameCallback
from .photo_editor import PhotoEditor, resolve_auto
from .record import BatchOutput
from .run import BatchResult, open_batch


def edit_directory(
    editor: Editor,
    input_path: Path | str,
    output_directory: Path | str,
    instruction: str,
    value: float,
    settings: Settings | None = None,
    *,
    mask_path: Path | str | None = None,
    references: Sequence[ImageInput] = (),
    image_format: ImageFormat | None = None,
    delivery: DeliverySettings | None = None,
    keep_private_metadata: bool = False,
    edits_from: Path | str | None = None,
    review_page: bool = False,
    callback: FrameCallback | None = None,
    image_callback: ProgressCallback | None = None,
) -> BatchResult:
    """Edit each image of a directory to one value, keeping its name, bit depth, profile and metadata.

    The same call resumes an interrupted batch, and renders no finished image again.

    Args:
        editor: From `load_editor`.
        input_path: A directory of images, or one image. Subdirectories are not read.
        output_directory: A new or empty directory, or that of an earlier call with the same arguments.
        instruction: What to change.
        value: 0 is the source, and 1 the full edit. From -0.5 to 1.5 it continues past them.
        settings: The render settings.
        mask_path: One mask file for all images, or a directory with a mask named after each image.
        references: Further images that the instruction refers to.
        image_format: "png", "jpeg", "tiff" or "webp". By default png, or tiff for a floating-point file.
        delivery: A smaller size, a lossy quality, or conversion to sRGB.
        keep_private_metadata: Also copy the location and the serial numbers.
        edits_from: An earlier batch's directory. On the `morph` axis, a photo that it edited with the same editor,
            instruction, settings, mask and references takes no render.
        review_page: Also write `review.html`, which shows each result beside its original.
        callback: Called with each rendered frame. An exception from either callback stops the batch.
        image_callback: Called with the number of processed images and the number of all images.

    Returns:
        The saved files, and the cause of each image's failure. A failure stops no other image.

    Raises:
        UniSliderError: An argument is invalid, or `output_directory` is in use or holds something else.
        OSError: The disk is full.
    """
    output = BatchOutput(value, image_format, delivery or DeliverySettings(), keep_private_metadata)
    with open_batch(Path(input_path), Path(output_directory), Path(mask_path) if mask_path else None, output) as batch:
        editor, settings = resolve_auto(editor, settings or Settings(), batch.log.record)
        photo_editor = PhotoEditor.create(
            editor, instruction, settings, references, [Path(edits_from)] if edits_from else []
        )
        return batch.run(photo_editor, review_page, callback=callback, image_callback=image_callback)
