"""Labelled strips and grids of images, and the plots of a slider's steps and progress."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from ..images.allocation import allocate_images
from .chart import CHART_SIZE, Chart

FRAME_GAP = 4  # pixels
CAPTION_HEIGHT = 22
CAPTION_FONT_SIZE = 14


def make_image_strip(frames: Sequence[Image.Image], labels: Iterable[str], note: str | None = None) -> Image.Image:
    """Place equally sized `frames` side by side, with one of `labels` below each and `note` on a second line."""
    width, height = frames[0].size
    caption_line_count = 2 if note else 1
    strip_size = (len(frames) * (width + FRAME_GAP) - FRAME_GAP, height + CAPTION_HEIGHT * caption_line_count)
    strip = Image.new("RGB", strip_size, "white")
    draw = ImageDraw.Draw(strip)
    for index, (frame, label) in enumerate(zip(frames, labels, strict=True)):
        left = index * (width + FRAME_GAP)
        strip.paste(frame, (left, 0), frame if frame.mode == "RGBA" else None)
        label_position = (left + width / 2, height + CAPTION_HEIGHT / 2)
        draw.text(label_position, label, "black", anchor="mm", font_size=CAPTION_FONT_SIZE)
    if note:
        draw.text((FRAME_GAP, height + 1.5 * CAPTION_HEIGHT), note, "dimgray", anchor="lm", font_size=CAPTION_FONT_SIZE)
    return strip


def stack_images(rows: Sequence[Image.Image]) -> Image.Image:
    """Stack `rows` vertically, aligned to the left."""
    stack = Image.new("RGB", (max(row.width for row in rows), sum(row.height for row in rows)), "white")
    top = 0
    for row in rows:
        stack.paste(row, (0, top))
        top += row.height
    return stack


def make_grid_sheet(cells: Tensor, across_instruction: str, down_instruction: str) -> Tensor:
    """Tile `cells` [rows, columns, C, H, W] into one [C, H', W'] image, with labels in the top and left margins."""
    row_count, column_count, channel_count, height, width = cells.shape
    font_size = max(10, min(height, width) // 16)
    top_margin = _draw_axis_labels(across_instruction, np.linspace(0, 1, column_count), width, font_size)
    left_margin = _draw_axis_labels(down_instruction, np.linspace(1, 0, row_count), height, font_size).rot90()
    margin = len(top_margin)
    sheet = allocate_images(channel_count, margin + row_count * height, margin + column_count * width).fill_(1)
    sheet[:3, :margin, margin:] = top_margin
    sheet[:3, margin:, :margin] = left_margin
    tiles = sheet[:, margin:, margin:].unflatten(2, (column_count, width)).unflatten(1, (row_count, height))
    tiles.copy_(cells.permute(2, 0, 3, 1, 4))
    return sheet


def _draw_axis_labels(instruction: str, values: np.ndarray, cell_length: int, font_size: int) -> Tensor:
    """Return a grey [H, W] band with `instruction` above one label for each of `values`."""
    band = Image.new("L", (len(values) * cell_length, 3 * font_size), "white")
    draw = ImageDraw.Draw(band)
    title = " ".join(instruction.split())
    if title.isascii():  # Pillow's bundled font draws other characters as boxes
        title = _truncate_text(title, band.width, draw, font_size)
        draw.text((band.width / 2, 0.85 * font_size), title, "black", anchor="mm", font_size=font_size)
    for index, value in enumerate(values):
        position = ((index + 0.5) * cell_length, 2.25 * font_size)
        draw.text(position, f"{value:.2f}", "black", anchor="mm", font_size=font_size)
    return torch.from_numpy(np.array(band)) / 255


def _truncate_text(text: str, max_width: float, draw: ImageDraw.ImageDraw, font_size: int) -> str:
    """Return `text`, or its longest prefix that fits in `max_width` pixels with an ellipsis."""
    measure_width = partial(draw.textlength, font_size=font_size)
    if measure_width(text) <= max_width:
        return text
    length = bisect_right(range(1, len(text)), max_width, key=lambda length: measure_width(f"{text[:length]}..."))
    return f"{text[:length]}..."


def plot_progress_curves(curves: Mapping[str, Mapping[float, float]], x_label: str, title: str = "") -> Image.Image:
    """Plot each of `curves`, a map from x in [0, 1] to progress, against the diagonal."""
    chart = Chart(title, x_label, "progress", *_compute_y_range(curves.values()))
    chart.draw_reference_line(0, 1, "even")
    for label, progress_by_x in curves.items():
        chart.draw_series(progress_by_x, label)
    return chart.render_image()


def plot_steps(steps: Sequence[float], value_by_strength: Mapping[float, float], title: str) -> Image.Image:
    """Plot each step's share of the visible change against the even share, beside the value of each render."""
    even_share = 1 / len(steps)
    step_chart = Chart(title, "value", "share of the visible change, %", 0, 110 * max(*steps, 2 * even_share))
    for index, step in enumerate(steps):
        step_chart.draw_bar((index + 0.05) * even_share, (index + 0.95) * even_share, 100 * step)
    step_chart.draw_reference_line(100 * even_share, 100 * even_share, "even")
    render_chart = Chart("renders", "strength", "value", *_compute_y_range([value_by_strength]))
    render_chart.draw_series(value_by_strength)
    figure = Image.new("RGB", (2 * CHART_SIZE, CHART_SIZE))
    figure.paste(step_chart.render_image(), (0, 0))
    figure.paste(render_chart.render_image(), (CHART_SIZE, 0))
    return figure


def _compute_y_range(curves: Iterable[Mapping[float, float]]) -> tuple[float, float]:
    """Return the smallest range that contains [0, 1] and every finite y of `curves`."""
    ys = [0, 1, *(y for y_by_x in curves for y in y_by_x.values() if math.isfinite(y))]
    return min(ys), max(ys)
