"""The exported page and its scrubber, in Chromium."""

import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from unislider_core import Settings, make_slider, save_slider
from unislider_core.export.html import encode_data_url, render_html_page

STEPS = [0, 0.1, 0.6, 0.2, 0.1]


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 600, "height": 700}) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def page_path(editor, source_image, tmp_path_factory):
    slider = make_slider(editor, source_image, "Make it night", Settings(frames=3, megapixels=0.012, distance="rmse"))
    return save_slider(slider, tmp_path_factory.mktemp("page") / "slider")


def show_stops(page, stop_fields, title="Test"):
    """Open a page with one grey frame for each of `stop_fields`, a list of additional keys."""
    stops = [
        {"value": index / (len(stop_fields) - 1), "url": encode_data_url(Image.new("L", (8, 8), 50 * index))} | fields
        for index, fields in enumerate(stop_fields)
    ]
    page.set_content(render_html_page(title, '<div class="slider" id="slider"></div>', {"slider": stops}))


def test_page_works_without_its_directory(page, page_path, tmp_path):
    page.goto(shutil.copy(page_path, tmp_path / "copy.html").as_uri())
    initial_screenshot = page.locator(".stage").screenshot()
    page.get_by_label("value").press("ArrowRight")
    expect(page.locator("output")).to_contain_text("value 1.00")
    assert page.locator(".stage").screenshot() != initial_screenshot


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


def test_link_opens_full_size_file_of_selected_frame(page, page_path):
    page.goto(page_path.as_uri())
    page.get_by_label("value").press("End")
    with page.expect_popup() as popup_info:
        page.get_by_role("link").click()
    expect(popup_info.value).to_have_url(page_path.with_name("frames").joinpath("002.png").as_uri())
    expect(popup_info.value.locator("img")).to_have_js_property("naturalWidth", 451)


def test_touch_drag_on_image_scrubs(browser, page_path):
    with browser.new_context(viewport={"width": 320, "height": 640}, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.goto(page_path.as_uri())
        y = page.locator(".stage").bounding_box()["y"] + 50
        session = context.new_cdp_session(page)
        for event_type, x in [("touchStart", 160), ("touchMove", 200), ("touchMove", 295)]:
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [{"x": x, "y": y}]})
        expect(page.locator("output")).to_contain_text("value 1.00")


def test_controls_are_44_pixels_high_on_touch_screen(browser, page_path):
    with browser.new_context(has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.goto(page_path.as_uri())
        assert page.get_by_label("value").bounding_box()["height"] >= 44
        assert page.get_by_role("button").bounding_box()["height"] >= 44
