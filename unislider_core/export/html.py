"""Self-contained HTML pages with scrubbers."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from PIL import Image

WEB_DIRECTORY = Path(__file__).with_name("web")
SCRUBBER_PATH = WEB_DIRECTORY / "scrubber.js"
PREVIEW_QUALITY = 90


def render_html_page(title: str, body: str, sliders: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    """Return a page with a scrubber for each of `sliders`, a map from an element id in `body` to its stops.

    `title` is plain text and `body` is HTML. `INITIAL_STATE` in scrubber.js lists the keys of a stop.
    """
    return Template((WEB_DIRECTORY / "page.html").read_text("utf-8")).substitute(
        title=escape(title),
        body=body,
        sliders=json.dumps(sliders).replace("<", "\\u003c"),  # "</script>" in a string would end the element
        scrubber=SCRUBBER_PATH.read_text("utf-8"),
    )


def encode_data_url(image: Image.Image) -> str:
    """Return `image` as a lossy `data:` URL."""
    buffer = io.BytesIO()
    image_format = get_preview_format(image)
    image.save(buffer, image_format, quality=PREVIEW_QUALITY)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def get_preview_format(image: Image.Image) -> str:
    """Return "webp" if `image` has alpha, which JPEG cannot store, else "jpeg"."""
    return "webp" if image.mode == "RGBA" else "jpeg"
