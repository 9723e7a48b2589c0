"""A slider's strip, plot and page."""

from html import escape
from pathlib import Path
from typing import Any

from ..config.model_registry import get_model_info
from ..images.geometry import limit_size_to_area
from ..images.io import to_image
from ..pipeline.slider import Slider
from .figures import draw_chart, make_image_strip
from .html import render_html_page
from .preview import get_preview

PAGE_FILE_NAME = "index.html"
STRIP_PIXELS = 256 * 192


def write_figures_and_page(slider: Slider, directory: Path, stops: list[dict[str, Any]]) -> None:
    """`stops` holds each stop's entry of slider.json."""
    request = slider.request
    identity = slider.identity
    thumbnails = list(map(to_image, slider.compose_frames(limit_size_to_area(request.canvas.size, STRIP_PIXELS))))
    labels = (f"{stop.value:.2f}" for stop in slider.stops)
    make_image_strip(thumbnails, labels, get_model_info(identity.model or "").warning).save(
        directory / "strip.png", compress_level=1
    )

    title = f"{identity.model}, {identity.axis} axis" if identity.model else "morph"
    percentages = [100 * stop.step for stop in slider.stops[1:]]
    even_line = dict.fromkeys((0.0, 1.0), 100 / len(percentages))
    value_by_strength = {position: value for position, value in slider.value_by_position.items() if position >= 0}
    charts = [
        draw_chart("Each step's share of the visible change, %", "value", {"even": even_line}, percentages),
        draw_chart(f"Value: {title}", "strength", {"measured": value_by_strength}),
    ]
    make_image_strip(charts, [""] * len(charts)).save(directory / "curve.png")

    summary = f"{title}, {request.settings.distance} distance, seed {request.settings.seed}."
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in (summary, *slider.notes))
    page = render_html_page(
        request.instruction or "UniSlider",
        f'<div class="slider" id="slider"></div><details><summary>Details</summary>{paragraphs}</details>',
        {"slider": get_preview(slider) | {"stops": stops}},
    )
    (directory / PAGE_FILE_NAME).write_text(page, "utf-8")
