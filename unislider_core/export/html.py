"""Self-contained HTML pages with scrubbers."""

import base64
import io
import json
from collections.abc import Mapping
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from PIL import Image

WEB_DIRECTORY = Path(__file__).with_name("web")
PREVIEW_QUALITY = 90


def render_html_page(title: str, body: str, sliders: Mapping[str, Any]) -> str:
    """Return a page with a scrubber for each of `sliders`, a map from an element id in `body` to its content.

    `title` is plain text and `body` is HTML. The content is the result of `make_preview`, or a list of evenly spaced
    stops {url, value, progress}, between which the scrubber draws nothing.
    """
    return Template((WEB_DIRECTORY / "page.html").read_text("utf-8")).substitute(
        title=escape(title),
        body=body,
        sliders=json.dumps(sliders).replace("<", "\\u003c"),  # "</script>" in a string would end the element
        scrubber=read_scrubber_script(),
    )


def read_scrubber_script() -> str:
    """Return one JavaScript module that exports `createScrubber`."""
    return "\n".join((WEB_DIRECTORY / name).read_text("utf-8") for name in ("frame_renderer.js", "scrubber.js"))


def encode_data_url(image: Image.Image) -> str:
    """Return `image` as a lossy `data:` URL."""
    buffer = io.BytesIO()
    image_format = "webp" if image.mode == "RGBA" else "jpeg"  # JPEG cannot store alpha
    image.save(buffer, image_format, quality=PREVIEW_QUALITY)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
