"""Labelled strips and grids of images, and charts.

Pillow draws them all: matplotlib would add six packages to ComfyUI's Python, and can replace its numpy.
"""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..images.allocation import allocate_images
from ..images.geometry import get_image_size, limit_size_to_area, resize
from ..images.io import to_image

FRAME_GAP = 4  # pixels
CAPTION_HEIGHT = 22
CAPTION_FONT_SIZE = 14
CHART_SIZE = 1100  # pixels on each side while drawing. The chart is then halved, as ImageDraw does not antialias.
CHART_MARGIN = 100
CHART_FONT_SIZE = 28
BAR_COLOUR = "#9cc7e0"
SERIES_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7a5c00", "#000000", "#6a3d9a")


def make_thumbnail(image: Tensor, max_pixels: int) -> Image.Image:
    """Convert `image` [C, H, W] to a Pillow image of at most `max_pixels`."""
    return to_image(resize(image[None], limit_size_to_area(get_image_size(image), max_pixels))[0])


def make_image_strip(frames: Sequence[Image.Image], labels: Iterable[str], footer: str | None = None) -> Image.Image:
    """Place equally sized `frames` side by side, with one of `labels` below each and `footer` on a second line."""
    width, height = frames[0].size
    caption_line_count = 2 if footer else 1
    strip_size = (len(frames) * (width + FRAME_GAP) - FRAME_GAP, height + CAPTION_HEIGHT * caption_line_count)
    strip = Image.new("RGB", strip_size, "white")
    draw = ImageDraw.Draw(strip)
    for index, (frame, label) in enumerate(zip(frames, labels, strict=True)):
        left = index * (width + FRAME_GAP)
        strip.paste(frame, (left, 0), frame if frame.mode == "RGBA" else None)
        label_position = (left + width / 2, height + CAPTION_HEIGHT / 2)
        draw.text(label_position, label, "black", anchor="mm", font_size=CAPTION_FONT_SIZE)
    if footer:
        footer_position = (FRAME_GAP, height + 1.5 * CAPTION_HEIGHT)
        draw.text(footer_position, footer, "dimgray", anchor="lm", font_size=CAPTION_FONT_SIZE)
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
    if instruction.isascii():  # Pillow's bundled font draws other characters as boxes
        character_count = int(band.width / draw.textlength("n", font_size=font_size))
        title = textwrap.shorten(instruction, max(3, character_count), placeholder="...")
        draw.text((band.width / 2, 0.85 * font_size), title, "black", anchor="mm", font_size=font_size)
    for index, value in enumerate(values):
        position = ((index + 0.5) * cell_length, 2.25 * font_size)
        draw.text(position, f"{value:.2f}", "black", anchor="mm", font_size=font_size)
    return torch.from_numpy(np.array(band)) / 255


def draw_chart(
    title: str, x_label: str, curves: Mapping[str, Mapping[float, float]], bars: Sequence[float] = ()
) -> Image.Image:
    """Plot `curves`, each a map from x in [0, 1] to y, in front of `bars` of equal width. Non-finite y is skipped."""
    series = {label: [(x, y) for x, y in curve.items() if math.isfinite(y)] for label, curve in curves.items()}
    ys = [0, 1, *(y for points in series.values() for _, y in points), *(5 * math.ceil(height / 4) for height in bars)]
    y_range = (min(ys), max(ys))
    pixel_range = (CHART_MARGIN, CHART_SIZE - CHART_MARGIN)

    def convert_to_pixel(x: float, y: float) -> tuple[float, float]:
        return float(np.interp(x, (0, 1), pixel_range)), float(np.interp(y, y_range, pixel_range[::-1]))

    chart = Image.new("RGB", (CHART_SIZE, CHART_SIZE), "white")
    draw = ImageDraw.Draw(chart)
    draw.font = ImageFont.load_default(CHART_FONT_SIZE)
    draw.text((CHART_SIZE / 2, CHART_MARGIN / 2), title, "black", anchor="mm")
    draw.text((CHART_SIZE / 2, CHART_SIZE - CHART_FONT_SIZE), x_label, "black", anchor="mm")
    for x, y in np.linspace((0, y_range[0]), (1, y_range[1]), 6):
        column, row = convert_to_pixel(x, y)
        draw.line([(column, pixel) for pixel in pixel_range], "gainsboro", 2)
        draw.line([(pixel, row) for pixel in pixel_range], "gainsboro", 2)
        draw.text((column, pixel_range[1] + 12), f"{x:.1f}", "black", anchor="mt")
        draw.text((CHART_MARGIN - 12, row), f"{y:.3g}", "black", anchor="rm")
    for index, height in enumerate(bars):
        top_left = convert_to_pixel((index + 0.05) / len(bars), height)
        draw.rectangle([top_left, convert_to_pixel((index + 0.95) / len(bars), 0)], BAR_COLOUR)
    for number, (label, colour) in enumerate(zip(series, cycle(SERIES_COLOURS)), 1):
        pixels = [convert_to_pixel(*point) for point in series[label]]
        draw.line(pixels, colour, 4)
        for column, row in pixels:
            draw.ellipse((column - 6, row - 6, column + 6, row + 6), colour)
        draw.text((CHART_MARGIN + 20, CHART_MARGIN + 1.3 * CHART_FONT_SIZE * number), label, colour, anchor="lm")
    return chart.reduce(2)
