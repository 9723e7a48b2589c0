"""The exported page and its scrubber, in Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from tests.support.known_motion import make_moving_pair
from tests.support.references import resize_image
from tests.support.scrubber import compute_level_errors, drag_to_value, read_displayed_image
from unislider_core import Settings, make_morph_slider, make_slider, pick, save_slider, to_image
from unislider_core.canvas.canvas import Canvas
from unislider_core.correspondence.estimation import Correspondence
from unislider_core.export.html import encode_data_url, render_html_page
from unislider_core.export.preview import get_preview, make_preview
from unislider_core.images.source_image import SourceImage
from unislider_core.morph.path import KeyframePath
from unislider_core.pipeline.slider import Stop

MAX_PREVIEW_ERROR = 4  # 8-bit levels

STEPS = [0, 0.1, 0.6, 0.2, 0.1]


@pytest.fixture(scope="module")
def page(browser):
    """Each test loads its own document. A new page would start a new process."""
    with browser.new_context(viewport={"width": 600, "height": 700}) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def adapter_slider(editor, source_image):
    settings = Settings(frames=3, megapixels=0.012, distance="rmse")
    return make_slider(editor, resize_image(source_image, 120, 180), "Make it night", settings)


@pytest.fixture(scope="module")
def page_path(adapter_slider, tmp_path_factory):
    return save_slider(adapter_slider, tmp_path_factory.mktemp("page") / "slider")


def show_slider(page, slider):
    preview = get_preview(slider)
    page.set_content(render_html_page("Test", '<div class="slider" id="slider"></div>', {"slider": preview}))


def read_frame(page, value):
    page.get_by_label("value").fill(f"{value:g}")
    return read_displayed_image(page)


def show_stops(page, stop_fields, title="Test"):
    """Open a page with one grey frame for each of `stop_fields`, a list of additional keys."""
    stops = [
        {"value": index / (len(stop_fields) - 1), "url": encode_data_url(Image.new("L", (8, 8), 50 * index))} | fields
        for index, fields in enumerate(stop_fields)
    ]
    page.set_content(render_html_page(title, '<div class="slider" id="slider"></div>', {"slider": stops}))


@pytest.mark.parametrize("has_mask", [False, True], ids=["whole image", "mask"])
def test_preview_follows_motion_at_any_value(page, source_image, cpu_model_manager, has_mask):
    first, second, _ = make_moving_pair(resize_image(source_image, 200, 300)[None], seed=0, max_motion=0.1)
    source, edit, mask = first[0], second[0], None
    if has_mask:  # the pair is the right part of a wider image, so that its crop has another origin and scale
        source, edit = (torch.cat([first[0].flip(-1), image], -1) for image in (source, edit))
        mask = torch.zeros(200, 600)
        mask[10:190, 340:] = 1
    settings = Settings(frames=3, distance="rmse", auto_mask=False)
    slider = make_morph_slider(source, edit, settings, mask=mask, model_manager=cpu_model_manager)
    show_slider(page, slider)
    ends = [to_image(pick(slider, value).picture()) for value in (0, 1)]
    for value in (-0.5, -0.27, 0.06, 0.31, 0.5, 0.83, 1.22, 1.5):
        expected = to_image(pick(slider, value).picture())
        errors = compute_level_errors(read_frame(page, value), expected)
        moving_region = np.s_[40:160, -240:-60]
        assert errors[moving_region].mean() < MAX_PREVIEW_ERROR, value
        assert errors[:, :150].mean() < MAX_PREVIEW_ERROR, value
        if value == 0.5:
            cross_fade_errors = compute_level_errors(Image.blend(*ends, 0.5), expected)
            assert cross_fade_errors[moving_region].mean() > 2 * MAX_PREVIEW_ERROR


def test_preview_of_model_frames_equals_pick(page, adapter_slider):
    show_slider(page, adapter_slider)
    for value in (-0.3, 0.13, 0.5, 0.77, 1.3):
        expected = to_image(pick(adapter_slider, value).picture())
        assert compute_level_errors(read_frame(page, value), expected).mean() < MAX_PREVIEW_ERROR, value


def test_preview_keeps_alpha(page, source_image, cpu_model_manager):
    alpha = torch.linspace(0, 1, 96).expand(1, 64, 96)
    source = torch.cat([resize_image(source_image, 64, 96), alpha])
    settings = Settings(frames=2, distance="rmse")
    slider = make_morph_slider(source, source[:3] * 0.6, settings, model_manager=cpu_model_manager)
    show_slider(page, slider)
    actual, expected = read_frame(page, 0.4), to_image(pick(slider, 0.4).picture())
    assert compute_level_errors(actual.getchannel("A"), expected.getchannel("A")).mean() < 1
    assert compute_level_errors(actual, expected)[:, 24:].mean() < MAX_PREVIEW_ERROR


def test_page_of_101_frames_of_noise_is_under_10_megabytes(adapter_slider):
    settings = Settings(megapixels=0.01, detail=False)
    originals = tuple(torch.rand(2, 3, 280, 360).repeat(50, 1, 1, 1))
    canvas = replace(Canvas.create(SourceImage(torch.rand(3, 280, 360)), None, settings, None), originals=originals)
    positions = tuple(np.linspace(0, 1, 101).tolist())
    path = KeyframePath(canvas, positions, (canvas.native_atlas.half(),) * 101, is_morph=False)
    for pair in path.list_pairs():
        path.correspondences[pair] = (Correspondence(0.01 * torch.rand(1, 2, 4, 4), is_unrelated=False),)
    slider = replace(adapter_slider, stops=tuple(Stop(position, position, position, path) for position in positions))
    assert len(render_html_page("", "", {"slider": make_preview(slider)}).encode()) < 10_000_000


def test_page_works_without_its_directory(page, page_path, tmp_path):
    page.goto(shutil.copy(page_path, tmp_path / "copy.html").as_uri())
    expected = Image.open(page_path.with_name("frames") / "002.png")
    assert compute_level_errors(read_frame(page, 1), expected).mean() < MAX_PREVIEW_ERROR


def test_page_shows_settings_only_in_details(page, page_path):
    page.goto(page_path.as_uri())
    expect(page.get_by_text("rmse distance")).to_be_hidden()
    page.get_by_text("Details").click()
    expect(page.get_by_text("adapter axis, rmse distance, seed 0")).to_be_visible()


@pytest.mark.parametrize("selector", ["input", ".stage"])
def test_pointer_snaps_to_ends_and_passes_them(page, page_path, selector):
    page.goto(page_path.as_uri())
    for value, expected in [(0.02, "0.00"), (0.98, "1.00"), (0.93, "0.93"), (-0.4, "-0.40"), (1.4, "1.40")]:
        drag_to_value(page.locator("#slider"), value, selector)
        expect(page.locator("output")).to_have_text(f"value {expected}")


def test_arrow_key_leaves_snapped_value(page, page_path):
    page.goto(page_path.as_uri())
    drag_to_value(page.locator("#slider"), 1)
    page.get_by_label("value").press("ArrowRight")
    expect(page.locator("output")).to_have_text("value 1.01")


def test_plain_frames_are_never_blended(page):
    show_stops(page, [{"progress": index / 3} for index in range(4)])
    page.get_by_label("value").press("Home")
    levels = []
    for _ in range(4):
        levels.append(read_displayed_image(page).getpixel((0, 0))[0])
        page.get_by_label("value").press("ArrowRight")
    assert levels == [0, 50, 100, 150]


def test_markup_in_text_is_escaped(page):
    text = 'Make it "夜" é </script><script>window.injected = 1</script> $title ../'
    show_stops(page, [{"progress": 0, "file": text}, {"progress": 1, "file": text}], title=text)
    expect(page.locator("h1")).to_have_text(text)
    expect(page.locator("output")).to_contain_text("value 1.00")
    assert page.evaluate("window.injected") is None


@pytest.mark.parametrize(
    "stop_fields",
    [
        [{"step": step, "progress": index / 4} for index, step in enumerate(STEPS)],
        [{"progress": progress} for progress in (0, 0.1, 0.7, 0.9, 1)],
    ],
    ids=["steps", "progress only"],
)
def test_graph_shows_steps_against_even_share(page, stop_fields):
    show_stops(page, stop_fields)
    expect(page.locator("rect")).to_have_count(4)
    even_height = 1 - float(page.locator("line").get_attribute("y1"))
    heights = [float(bar.get_attribute("height")) for bar in page.locator("rect").all()]
    assert [height / even_height for height in heights] == pytest.approx([0.4, 2.4, 0.8, 0.4])


def test_tab_moves_focus_from_handle(page, page_path):
    page.goto(page_path.as_uri())
    page.get_by_label("value").press("Tab")
    expect(page.get_by_role("button", name="Compare")).to_be_focused()


def test_handle_does_not_cancel_browser_shortcuts(page, page_path):
    page.goto(page_path.as_uri())
    event = "new KeyboardEvent('keydown', { key: 'F5', bubbles: true, composed: true, cancelable: true })"
    assert page.get_by_label("value").evaluate(f"(handle) => handle.dispatchEvent({event})")  # false if cancelled


def test_button_downloads_displayed_frame(page, page_path, tmp_path):
    page.goto(page_path.as_uri())
    expected = read_frame(page, 0.37)
    with page.expect_download() as download_info:
        page.get_by_role("button", name="Download 180").click()
    download_info.value.save_as(tmp_path / "frame.png")
    assert download_info.value.suggested_filename == "frame_0.37.png"
    assert compute_level_errors(Image.open(tmp_path / "frame.png"), expected).max() == 0


def test_link_opens_full_size_file_of_nearest_stop(page, page_path):
    page.goto(page_path.as_uri())
    page.get_by_label("value").press("End")
    with page.expect_popup() as popup_info:
        page.get_by_role("link", name="Full size at 1.00").click()
    expect(popup_info.value).to_have_url(page_path.with_name("frames").joinpath("002.png").as_uri())
    expect(popup_info.value.locator("img")).to_have_js_property("naturalWidth", 180)


@pytest.fixture(scope="module")
def phone_page(browser, page_path):
    with browser.new_context(viewport={"width": 320, "height": 640}, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.goto(page_path.as_uri())
        yield page


def test_touch_drag_on_image_scrubs(phone_page):
    y = phone_page.locator(".stage").bounding_box()["y"] + 50
    session = phone_page.context.new_cdp_session(phone_page)
    for event_type, x in [("touchStart", 160), ("touchMove", 200), ("touchMove", 226)]:
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [{"x": x, "y": y}]})
    expect(phone_page.locator("output")).to_contain_text("value 1.00")


def test_controls_are_44_pixels_high_on_touch_screen(phone_page):
    assert phone_page.get_by_label("value").bounding_box()["height"] >= 44
    assert min(button.bounding_box()["height"] for button in phone_page.get_by_role("button").all()) >= 44
