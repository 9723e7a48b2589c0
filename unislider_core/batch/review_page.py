"""Previews of a batch's files, and the page that shows each result beside its photo."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html import escape
from pathlib import Path
from string import Template

from PIL import Image

from ..canvas.preprocessing import resize_samples
from ..export.html import encode_data_url
from ..images.decoding import read_image
from ..images.geometry import get_image_size, limit_size_to_area
from ..images.io import to_image
from ..storage.files import write_bytes_atomic

REVIEW_PAGE_FILE_NAME = "review.html"
PAGE_IMAGE_PIXELS = 1200 * 800
READER_THREAD_COUNT = 4  # each holds one full-size image


def read_preview(path: Path, max_pixels: int) -> Image.Image:
    """Return a small 8-bit sRGB copy of an image file, without metadata."""
    image = read_image(path)
    size = limit_size_to_area(get_image_size(image.samples), max_pixels)
    return to_image(replace(image, samples=resize_samples(image.samples, size)[0]).to_srgb())


def write_review_page(path: Path, title: str, result_paths: Mapping[Path, Path]) -> None:
    """Write a page that needs no other file. `result_paths` maps each photo to its result."""

    def render_row(photo_path: Path, result_path: Path) -> str:
        result = read_preview(result_path, PAGE_IMAGE_PIXELS)
        photo = read_preview(photo_path, PAGE_IMAGE_PIXELS).resize(result.size)
        figures = "".join(
            f'<figure><img src="{encode_data_url(image)}" alt="{label}"><figcaption>{label}</figcaption></figure>'
            for label, image in (("Before", photo), ("After", result))
        )
        return f"<section><h2>{escape(result_path.name)}</h2>{figures}</section>\n"

    with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
        rows = "".join(executor.map(render_row, result_paths.keys(), result_paths.values()))
    template = Template(Path(__file__).with_suffix(".html").read_text("utf-8"))
    write_bytes_atomic(path, template.substitute(title=escape(title), rows=rows).encode(errors="replace"))
