"""A slider's previews, strip, plot and page."""

from html import escape
from pathlib import Path
from typing import Any

from PIL import Image

from ..config.model_registry import get_model_info
from ..images.geometry import limit_size_to_area
from ..images.io import to_image
from ..pipeline.slider import Slider
from .figures import make_image_strip, plot_steps
from .html import encode_data_url, render_html_page

PAGE_FILE_NAME = "index.html"
PREVIEW_PIXELS = 1024 * 768
STRIP_PIXELS = 256 * 192


def make_previews(slider: Slider) -> list[Image.Image]:
    """Return a small 8-bit sRGB image of each stop, without metadata."""
    size = limit_size_to_area(slider.request.canvas.size, PREVIEW_PIXELS)
    return [to_image(frame) for frame in slider.compose_frames(size)]


def write_figures_and_page(slider: Slider, directory: Path, stops: list[dict[str, Any]]) -> None:
    """`stops` holds each stop's entry of slider.json."""
    request = slider.request
    identity = slider.identity
    previews = make_previews(slider)
    height, width = limit_size_to_area((previews[0].height, previews[0].width), STRIP_PIXELS)
    thumbnails = [preview.resize((width, height)) for preview in previews]
    labels = (f"{stop.value:.2f}" for stop in slider.stops)
    make_image_strip(thumbnails, labels, get_model_info(identity.model or "").note).save(
        directory / "strip.png", compress_level=1
    )

    title = f"{identity.model}, {identity.axis} axis" if identity.model else "morph"
    value_by_strength = {position: value for position, value in slider.value_by_position.items() if position >= 0}
    plot_steps([stop.step for stop in slider.stops[1:]], value_by_strength, title).save(directory / "curve.png")

    summary = f"{title}, {request.settings.distance} distance, seed {request.settings.seed}."
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in (summary, *slider.notes))
    page_stops = [stop | {"url": encode_data_url(preview)} for stop, preview in zip(stops, previews, strict=True)]
    page = render_html_page(
        request.instruction or "UniSlider",
        f'<div class="slider" id="slider"></div>{paragraphs}',
        {"slider": page_stops},
    )
    (directory / PAGE_FILE_NAME).write_text(page, "utf-8")
