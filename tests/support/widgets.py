"""Assertions on the scrubber in a workflow of ComfyUI's front end."""

import json

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.frontend import TEMPLATE_DIRECTORY, TIMEOUT_MS
from tests.support.scrubber import compute_level_errors

SLIDER = "UniSliderAdaptiveSlider"
PICK = "UniSliderPick"
STALE_TEXT = "Out of date"
MAX_PREVIEW_ERROR = 1  # in 8-bit levels; the frames at 0.70 and 0.73 differ by more

expect.set_options(timeout=TIMEOUT_MS)
both_renderers = pytest.mark.parametrize("is_vue", [False, True], ids=["classic", "vue"], indirect=True, scope="module")


def read_template(name):
    return json.loads((TEMPLATE_DIRECTORY / f"UniSlider {name}.json").read_bytes())


def compute_image_error(first_image, second_image):
    """Return the mean difference of 16 x 16 blocks, which JPEG compression hardly affects."""
    return compute_level_errors(first_image.reduce(16), second_image.reduce(16)).mean()


def assert_shows_saved_image(frontend, node_type=PICK):
    displayed_image = frontend.read_displayed_image(node_type)
    assert compute_image_error(displayed_image, Image.open(frontend.get_saved_image_path())) < MAX_PREVIEW_ERROR


def expect_value(scrubber, value):
    expect(scrubber.locator("output")).to_have_text(f"value {value:.2f}")


def expect_current(scrubber):
    expect(scrubber.locator(".stage:not(.stale) canvas")).to_be_visible()


def expect_stale(scrubber):
    expect(scrubber.get_by_text(STALE_TEXT)).to_be_visible()


def replace_save_image_with_save(frontend):
    frontend.page.evaluate("app.rootGraph.remove(findNode('SaveImage'))")
    frontend.add_node("UniSliderSave", [740, 600])
    frontend.connect_nodes(SLIDER, "UniSliderSave", "slider")
