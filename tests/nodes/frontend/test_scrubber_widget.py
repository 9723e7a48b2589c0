"""The scrubber's drawing and controls in ComfyUI's front end, in the classic canvas and in the Vue nodes.

Opening a workflow is slow, so the tests of a class share one, and some tests follow a user through several steps.
"""

import re
import uuid

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.scrubber import drag_to_value, read_displayed_image
from tests.support.widgets import (
    MAX_PREVIEW_ERROR,
    PICK,
    SLIDER,
    assert_shows_saved_image,
    both_renderers,
    compute_image_error,
    expect_current,
    expect_stale,
    expect_value,
    read_template,
)


def get_node_bounds(frontend):
    """Return each node's type and [x, y, width, height, element height]. A Vue node can outgrow `node.size`."""
    frontend.wait_for_redraw()
    return frontend.page.evaluate(
        """app.rootGraph.nodes.map((node) => {
            const element = document.querySelector(`[data-node-id="${node.id}"]`);
            return [node.type, [...node.pos, ...node.size, element?.offsetHeight]];
        })"""
    )


@both_renderers
@pytest.mark.usefixtures("run_workflow_once")
class TestAfterOneRun:
    @pytest.fixture
    def pick(self, frontend):
        frontend.set_widget_value(PICK, "value", 0.5)
        expect_value(frontend.locate_scrubber(), 0.5)
        return frontend.locate_scrubber()

    def test_compare_shows_source_image_while_pressed(self, frontend, pick):
        pick.get_by_role("button").hover()
        frontend.page.mouse.down()
        displayed_image = frontend.read_displayed_image()
        frontend.page.mouse.up()
        source_image = Image.open(frontend.server.base_directory / "input/small_cat.png")
        assert compute_image_error(displayed_image, source_image) < MAX_PREVIEW_ERROR
        assert compute_image_error(frontend.read_displayed_image(), source_image) > MAX_PREVIEW_ERROR

    @pytest.mark.parametrize(
        ("node_type", "selector", "value"), [(SLIDER, "input", 0.73), (PICK, ".stage", 1.2)], ids=["slider", "image"]
    )
    def test_drag_shows_frame_that_next_run_saves(self, frontend, pick, node_type, selector, value):
        initial_positions = [bounds[:2] for _, bounds in get_node_bounds(frontend)]
        drag_to_value(frontend.locate_scrubber(node_type), value, selector, release=False)
        dragged_image = frontend.read_displayed_image(node_type)
        frontend.page.mouse.up()
        expect_value(pick, value)
        expect_value(frontend.locate_scrubber(SLIDER), value)
        expect_current(pick)
        assert [bounds[:2] for _, bounds in get_node_bounds(frontend)] == initial_positions
        frontend.run_workflow()
        assert compute_image_error(dragged_image, Image.open(frontend.get_saved_image_path())) < MAX_PREVIEW_ERROR

    def test_handle_snaps_and_arrow_key_is_one_undo_step(self, frontend, pick):
        drag_to_value(pick, 0.98)
        expect_value(pick, 1)
        pick.get_by_label("value").press("ArrowRight")
        expect_value(pick, 1.01)
        frontend.page.keyboard.press("Control+z")
        expect_value(pick, 1)

    def test_exact_value_is_approximate_until_rendered(self, frontend, pick):
        frontend.set_widget_value(PICK, "value", 0.73)
        frontend.set_widget_value(PICK, "exact", True)
        expect(pick.locator("output")).to_contain_text("value 0.73 · approximate")
        frontend.run_workflow()
        expect_value(pick, 0.73)
        expect(pick.locator("img")).to_be_visible()
        assert_shows_saved_image(frontend)
        frontend.set_widget_value(PICK, "exact", False)

    def test_controls_stay_inside_narrow_node(self, frontend, pick):
        frontend.page.evaluate("findNode('UniSliderPick').setSize([225, 520]); app.canvas.setDirty(true, true)")
        frontend.page.wait_for_function("findWidget('UniSliderPick', 'scrubber').element.offsetWidth <= 225")
        script = "(host) => [host.scrollWidth - host.clientWidth, host.scrollHeight - host.clientHeight]"
        assert pick.evaluate(script) == [0, 0]

    def test_text_is_dark_in_light_theme(self, frontend, pick, request):
        request.addfinalizer(lambda: frontend.set_setting("Comfy.ColorPalette", "dark"))
        frontend.set_setting("Comfy.ColorPalette", "light")
        expect(pick.locator("output")).to_have_css("color", re.compile(r"rgb\(\d\d?, \d\d?, \d\d?\)"))

    def test_wheel_over_image_zooms_canvas(self, frontend, pick):
        frontend.set_setting("Comfy.Canvas.MouseWheelScroll", "zoom")
        initial_scale = frontend.page.evaluate("app.canvas.ds.scale")
        pick.locator(".stage").hover()
        frontend.page.mouse.wheel(0, -120)
        frontend.page.wait_for_function("(scale) => app.canvas.ds.scale > scale", arg=initial_scale)


@pytest.mark.parametrize("source_type", ["PrimitiveFloat", "PrimitiveNode"])
def test_linked_value_shows_picked_frame(frontend, pick, source_type):
    frontend.add_node(source_type, [0, 130])
    frontend.connect_nodes(source_type, PICK, "value")
    frontend.page.evaluate("(type) => void (findNode(type).widgets[0].value = 0.9)", source_type)
    frontend.run_workflow()
    expect_value(pick, 0.9)
    expect_current(pick)
    expect(pick.get_by_label("value")).to_be_disabled()
    assert_shows_saved_image(frontend)
    frontend.page.evaluate("(type) => void (findNode(type).widgets[0].value = 0.2)", source_type)
    expect_stale(pick)


@both_renderers
def test_pick_in_subgraph_follows_promoted_value_and_outer_nodes(frontend, pick):
    frontend.page.evaluate(
        """() => {
            const { subgraph, node } = app.rootGraph.convertToSubgraph(new Set([findNode("UniSliderPick")]));
            const pick = findNode("UniSliderPick");
            subgraph.addInput("value", "FLOAT").connect(pick.inputs.find(({ name }) => name === "value"), pick);
            window.subgraphNode = node;
        }"""
    )
    frontend.page.evaluate("subgraphNode.widgets.find(({ name }) => name === 'value').value = 0.2")
    frontend.run_workflow()
    frontend.page.evaluate("app.canvas.openSubgraph(subgraphNode.subgraph, subgraphNode)")
    expect_value(pick, 0.2)
    expect_current(pick)
    assert_shows_saved_image(frontend)
    frontend.set_widget_value(SLIDER, "seed", 1)
    expect_stale(pick)


@both_renderers
def test_renders_are_previewed_inside_scrubber(frontend, pick):
    def get_slider_node_bounds():
        return [bounds for node_type, bounds in get_node_bounds(frontend) if node_type in (SLIDER, PICK)]

    initial_bounds = get_slider_node_bounds()
    frontend.set_widget_value(SLIDER, "seed", uuid.uuid4().int % 2**32)  # not cached
    frontend.run_workflow()
    expect(frontend.locate_scrubber(SLIDER).locator("img")).to_have_attribute("src", re.compile("^data:image"))
    expect_current(frontend.locate_scrubber(SLIDER))
    assert_shows_saved_image(frontend, SLIDER)
    assert frontend.page.evaluate("Object.keys(app.nodePreviewImages)") == []
    assert get_slider_node_bounds() == initial_bounds


@both_renderers
def test_templates_show_large_handle_in_app_mode(frontend, is_vue):
    labels = frontend.page.get_by_test_id("app-mode-widget-item").get_by_test_id("builder-widget-label")
    centre_panel = frontend.page.get_by_test_id("linear-center-panel")
    for name, second_label in [("first slider", "instruction"), ("morph", "edited image")]:
        template = read_template(name)
        template["extra"]["linearMode"] = True
        frontend.open_workflow(template)
        expect(labels).to_have_text(["photo", second_label, "slider"])
        expect(centre_panel.get_by_label("value")).to_have_count(1)
        assert centre_panel.get_by_label("value").bounding_box()["width"] > 800

    frontend.page.evaluate(
        """app.rootGraph.findNodesByType("LoadImage")
            .forEach((node, index) => (node.widgets[0].value = ["small_cat.png", "small_coffee.png"][index]))"""
    )
    frontend.set_widget_value("UniSliderMorph", "distance", "rmse")
    frontend.page.get_by_test_id("linear-run-button").get_by_role("button", name="Run").click()
    expect_current(centre_panel)
    drag_to_value(centre_panel, 0.8)
    dragged_image = read_displayed_image(centre_panel)
    frontend.run_workflow()
    assert compute_image_error(dragged_image, Image.open(frontend.get_saved_image_path())) < MAX_PREVIEW_ERROR
    frontend.execute_command("Comfy.ToggleLinear")
    for node_type in ("UniSliderMorph", PICK):
        expect_value(frontend.locate_scrubber(node_type), 0.8)
