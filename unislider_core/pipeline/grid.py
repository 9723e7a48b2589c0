"""A 2D grid of two edits."""

import torch
from torch import Tensor

from ..canvas.preprocessing import resize_samples
from ..config.settings import Settings
from ..errors import NoChangeError, UniSliderError
from ..images.allocation import allocate_images
from ..images.geometry import limit_frame_size_for_batch
from ..images.source_image import SourceImage
from .editor import Editor
from .model_slider import make_slider
from .renderer import FrameCallback
from .request import EditRequest


@torch.no_grad()
def render_grid(
    editor: Editor,
    source_image: Tensor | SourceImage,
    instructions: tuple[str, str],
    settings: Settings,
    masks: tuple[Tensor | None, Tensor | None] = (None, None),
    callback: FrameCallback | None = None,
) -> Tensor:
    """Render two edits at once: the first runs across, and each of its frames starts a slider down.

    Args:
        editor: From `load_editor`.
        source_image: An sRGB tensor [C, H, W] in 0..1, or the result of `read_image`.
        instructions: The edit across, and the edit down.
        settings: `frames` is the number of cells each way.
        masks: An optional mask for each instruction.
        callback: Called with each render, [3, h, w].

    Returns:
        float32 [rows, columns, 3 or 4, H, W]. The cells shrink if they would exceed 1 GB. A column in which the
        second edit changes nothing repeats its first cell.

    Raises:
        UniSliderError: As `make_slider` does, or `settings.placement` is `bisect`.
    """
    return render_grid_with_warnings(editor, source_image, instructions, settings, masks, callback)[0]


def render_grid_with_warnings(
    editor: Editor,
    source_image: Tensor | SourceImage,
    instructions: tuple[str, str],
    settings: Settings,
    masks: tuple[Tensor | None, Tensor | None],
    callback: FrameCallback | None,
) -> tuple[Tensor, list[str]]:
    """Return `render_grid`'s cells, and the warnings of all its sliders."""
    if settings.placement == "bisect":
        raise UniSliderError("placement must give every cell a frame, and bisect may not: use aimed, dense or uniform.")
    across, down = instructions
    canvas = EditRequest.create(editor, source_image, down, settings, masks[1], ()).canvas  # validates `down` early
    size = limit_frame_size_for_batch(canvas.size, settings.frames**2, canvas.channel_count)
    row_slider = make_slider(editor, source_image, across, settings, mask=masks[0], callback=callback)
    cells = allocate_images(settings.frames, settings.frames, canvas.channel_count, *size)
    warnings = list(row_slider.notes)
    unchanged_column_count = 0
    for column, image in enumerate(row_slider.compose_frames()):
        try:
            column_slider = make_slider(editor, image, down, settings, mask=masks[1], callback=callback)
        except NoChangeError:  # such as "Make it dark" on the full edit of "Make it night"
            unchanged_column_count += 1
            if unchanged_column_count == settings.frames:
                raise
            cells[:, column] = resize_samples(image, size)
        else:
            warnings += (f"Column {column + 1}: {text}" for text in column_slider.notes if text not in row_slider.notes)
            for row, cell in enumerate(column_slider.compose_frames(size)):
                cells[row, column] = cell
    return cells, warnings
