"""ComfyUI's progress bar, previews, node text and cancellation."""

from collections.abc import Callable

import comfy.model_management
import comfy.utils
from comfy_execution.utils import get_executing_context
from PIL import Image
from server import PromptServer
from torch import Tensor

from ..unislider_core.images.geometry import get_image_size, limit_size_to_area, resize
from ..unislider_core.images.io import to_image
from ..unislider_core.pipeline.renderer import FrameCallback
from ..unislider_core.storage.download import ProgressCallback

PREVIEW_PIXELS = 384 * 384


def make_progress_callback(
    render_count: int, send_preview: Callable[[Image.Image], None] | None = None
) -> FrameCallback:
    """Return a callback that advances the bar and shows the frame through `send_preview`, else as a stock preview."""
    bar = comfy.utils.ProgressBar(render_count)

    def report_frame(frame: Tensor) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()  # the bar throttles its own checks
        size = limit_size_to_area(get_image_size(frame), PREVIEW_PIXELS)
        preview = to_image(resize(frame[None], size, "bilinear")[0])
        if send_preview:
            send_preview(preview)
        bar.update_absolute(bar.current + 1, preview=None if send_preview else ("JPEG", preview, None))

    return report_frame


def make_count_callback() -> ProgressCallback:
    """Return a callback that shows a count and its total on the executing node's bar, and raises on cancellation."""
    bar = comfy.utils.ProgressBar(1)

    def report_count(count: int, total: int | None) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()
        if total:
            bar.update_absolute(count, total)

    return report_count


def show_node_text(text: str) -> None:
    """Show `text` on the executing node."""
    if context := get_executing_context():
        PromptServer.instance.send_progress_text(text, context.node_id)
