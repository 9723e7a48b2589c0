"""Reading and dragging a scrubber, on an exported page or in a node."""

import base64
import io

import numpy as np
from PIL import Image

READ_IMAGE_SCRIPT = """async (stage) => {
    const [canvas, image] = stage.children;
    while (canvas.ariaBusy === "true") await new Promise(requestAnimationFrame);
    return image.hidden ? canvas.toDataURL() : image.src;
}"""


def read_displayed_image(scrubber):
    url = scrubber.locator(".stage:has(> canvas:not([hidden]), > img:not([hidden]))").evaluate(READ_IMAGE_SCRIPT)
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def compute_level_errors(first_image, second_image):
    """Return the absolute difference [H, W] in 8-bit levels, averaged over the colour channels."""
    first, second = (np.asarray(image.convert("RGB"), float) for image in (first_image, second_image))
    return np.abs(first - second).mean(-1)


def drag_to_value(scrubber, value, selector="input", release=True):
    """Press the mouse in the middle of the element `selector`, and move it to where the track has `value`."""
    box = scrubber.locator(selector).bounding_box()
    marks = scrubber.locator(".marks").bounding_box()
    y = box["y"] + box["height"] / 2
    mouse = scrubber.page.mouse
    mouse.move(box["x"] + box["width"] / 2, y)
    mouse.down()
    mouse.move(marks["x"] + marks["width"] * value, y)
    if release:
        mouse.up()
