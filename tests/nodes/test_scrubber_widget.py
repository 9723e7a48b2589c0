"""The scrubber in ComfyUI's front end, in the classic canvas and in the Vue nodes."""

import io
import json
import re
import uuid

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.frontend import TEMPLATE_DIRECTORY, TIMEOUT_MS
from tests.support.paths import REPOSITORY_ROOT

SLIDER = "UniSliderAdaptiveSlider"
PICK = "UniSliderPick"
MAX_PREVIEW_ERROR = 1  # in 8-bit levels; the frames at 0.70 and 0.73 differ by more

expect.set_options(timeout=TIMEOUT_MS)
# For logic that does not depend on how the node is drawn.
classic_only = pytest.mark.parametrize("workflow", [False], ids=["classic"], indirect=True, scope="module")


@pytest.fixture(scope="module", params=[False, True], ids=["classic", "vue"])
def workflow(request, frontend):
    """The miniature's template with small, fast settings. Also selects the node renderer."""
    for name in ("cat", "coffee"):
        image = Image.open(REPOSITORY_ROOT / f"photos/{name}.jpg").resize((144, 96))
        image.save(frontend.server.base_directory / f"input/small_{name}.png")
    frontend.page.evaluate("app.refreshComboInNodes()")
    frontend.set_setting("Comfy.VueNodes.Enabled", request.param)
    frontend.open_workflow(json.loads((TEMPLATE_DIRECTORY / "UniSlider miniature.json").read_bytes()))
    frontend.set_widget_value("LoadImage", "image", "small_cat.png")
    frontend.set_widget_value(SLIDER, "distance", "rmse")
    frontend.set_widget_value(SLIDER, "megapixels", 0.01)
    frontend.page.evaluate("app.rootGraph.remove(findNode('MarkdownNote'))")
    return json.loads(frontend.page.evaluate("JSON.stringify(app.rootGraph.serialize())"))


@pytest.fixture
def tab_name(frontend, workflow):
    return frontend.open_workflow(workflow)


@pytest.fixture
def pick(frontend, tab_name):
    """Pick's scrubber, after one run of the workflow."""
    frontend.run_workflow()
    return frontend.locate_scrubber()


@pytest.fixture
def short_pick(frontend, tab_name):
    """Pick's scrubber, on a slider of two renders that has not run yet."""
    frontend.set_widget_value(SLIDER, "frames", 3)
    frontend.set_widget_value(SLIDER, "placement", "uniform")
    return frontend.locate_scrubber()


def compute_image_error(first_image, second_image):
    """Return the mean difference of 16 x 16 blocks, which JPEG compression hardly affects."""
    first, second = (np.asarray(image.convert("RGB").reduce(16), float) for image in (first_image, second_image))
    return np.abs(first - second).mean()


def assert_shows_saved_image(frontend, node_type=PICK):
    displayed_image = frontend.read_displayed_image(node_type)
    assert compute_image_error(displayed_image, Image.open(frontend.get_saved_image_path())) < MAX_PREVIEW_ERROR


def expect_value(scrubber, value):
    expect(scrubber.locator("output")).to_contain_text(f"value {value:.2f}")


def get_node_bounds(frontend):
    """Return each node's type and [x, y, width, height, element height]. A Vue node can outgrow `node.size`."""
    frontend.wait_for_redraw()
    return frontend.page.evaluate(
        """app.rootGraph.nodes.map((node) => {
            const element = document.querySelector(`[data-node-id="${node.id}"]`);
            return [node.type, [...node.pos, ...node.size, element?.offsetHeight]];
        })"""
    )


@classic_only
@pytest.mark.parametrize(("frame_count", "values"), [(6, [0.5]), (11, [0.25, 0.75])], ids=["6 frames", "11 frames"])
def test_value_halfway_between_stops_saves_previewed_stop(frontend, tab_name, frame_count, values):
    frontend.set_widget_value(SLIDER, "frames", frame_count)
    frontend.set_widget_value(PICK, "value", 0)
    frontend.run_workflow()
    for value in values:
        frontend.set_widget_value(PICK, "value", value)
        previewed_image = frontend.read_displayed_image()
        frontend.run_workflow()
        assert compute_image_error(previewed_image, Image.open(frontend.get_saved_image_path())) < MAX_PREVIEW_ERROR


def test_exact_value_shows_crossfade_then_render(frontend, pick):
    frontend.set_widget_value(PICK, "value", 0.7)
    nearest_stop_image = frontend.read_displayed_image()
    frontend.set_widget_value(PICK, "exact", True)
    expect(pick.get_by_label("value")).to_have_attribute("max", "100")
    for _ in range(3):
        pick.get_by_label("value").press("ArrowRight")
    expect(pick.locator("output")).to_contain_text("value 0.73 · approximate")
    assert pick.locator("img.visible").evaluate_all("(all) => all.map((image) => +image.style.opacity)") == [1, 0.3]
    frontend.run_workflow()
    expect(pick.locator("output")).to_contain_text("value 0.73 · strength")
    assert_shows_saved_image(frontend)
    assert compute_image_error(frontend.read_displayed_image(), nearest_stop_image) > MAX_PREVIEW_ERROR


@pytest.mark.parametrize("source_type", ["PrimitiveFloat", "PrimitiveNode"])
def test_linked_value_shows_picked_frame(frontend, tab_name, source_type):
    script = """(type) => {
        const source = app.rootGraph.add(LiteGraph.createNode(type)) ?? findNode(type);
        source.connect(0, findNode("UniSliderPick"), "value");
        source.widgets[0].value = 0.9;
    }"""
    frontend.page.evaluate(script, source_type)
    frontend.run_workflow()
    expect_value(frontend.locate_scrubber(), 0.9)
    expect(frontend.locate_scrubber().get_by_label("value")).to_be_disabled()
    assert_shows_saved_image(frontend)


def test_value_promoted_from_subgraph_shows_picked_frame(frontend, tab_name):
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
    expect_value(frontend.locate_scrubber(), 0.2)
    assert_shows_saved_image(frontend)


@pytest.mark.parametrize(("node_type", "selector"), [(SLIDER, "input"), (PICK, ".stage")], ids=["slider", "image"])
def test_drag_sets_saved_frame(frontend, pick, node_type, selector):
    initial_positions = [bounds[:2] for _, bounds in get_node_bounds(frontend)]
    frontend.drag_horizontally(frontend.locate_scrubber(node_type).locator(selector), 0.5, 0.79)
    expect_value(pick, 0.8)
    expect_value(frontend.locate_scrubber(SLIDER), 0.8)
    assert [bounds[:2] for _, bounds in get_node_bounds(frontend)] == initial_positions
    frontend.run_workflow()
    assert_shows_saved_image(frontend, node_type)


def test_arrow_key_is_one_undo_step(frontend, pick):
    pick.get_by_label("value").press("ArrowRight")
    expect_value(pick, 0.6)
    frontend.page.keyboard.press("Control+z")
    expect_value(pick, 0.5)


def test_compare_shows_source_image_while_pressed(frontend, pick):
    pick.get_by_role("button").hover()
    frontend.page.mouse.down()
    displayed_image = frontend.read_displayed_image()
    frontend.page.mouse.up()
    source_image = Image.open(frontend.server.base_directory / "input/small_cat.png")
    assert compute_image_error(displayed_image, source_image) < MAX_PREVIEW_ERROR
    assert_shows_saved_image(frontend)


def test_wheel_over_image_zooms_canvas(frontend, pick):
    frontend.set_setting("Comfy.Canvas.MouseWheelScroll", "zoom")
    initial_scale = frontend.page.evaluate("app.canvas.ds.scale")
    pick.locator(".stage").hover()
    frontend.page.mouse.wheel(0, -120)
    frontend.page.wait_for_function("(scale) => app.canvas.ds.scale > scale", arg=initial_scale)


def test_controls_stay_inside_narrow_node(frontend, pick):
    frontend.page.evaluate("findNode('UniSliderPick').setSize([225, 520]); app.canvas.setDirty(true, true)")
    frontend.page.wait_for_function("findWidget('UniSliderPick', 'scrubber').element.offsetWidth <= 225")
    overflow = pick.evaluate("(host) => [host.scrollWidth - host.clientWidth, host.scrollHeight - host.clientHeight]")
    assert overflow == [0, 0]


def test_text_is_dark_in_light_theme(frontend, pick, request):
    request.addfinalizer(lambda: frontend.set_setting("Comfy.ColorPalette", "dark"))
    frontend.set_setting("Comfy.ColorPalette", "light")
    expect(pick.locator("output")).to_have_css("color", re.compile(r"rgb\(\d\d?, \d\d?, \d\d?\)"))


# The tests above share one cached slider. Each test below changes its inputs.


def test_run_that_ends_in_background_tab_is_displayed(frontend, short_pick, tab_name):
    frontend.run_workflow()
    frontend.set_widget_value("LoadImage", "image", "small_coffee.png")
    requests = []  # the request is held, so that the run cannot end before the tab changes
    frontend.page.route("**/api/prompt", lambda route: requests.append(route), times=1)
    with frontend.page.expect_request("**/api/prompt"):
        frontend.queue_prompt()
    frontend.execute_command("Comfy.NewBlankWorkflow")
    expect(short_pick).to_have_count(0)
    requests[0].continue_()
    frontend.wait_for_run_end()
    frontend.page.locator(".workflow-tab", has_text=tab_name).click()
    expect_value(short_pick, 0.5)
    assert_shows_saved_image(frontend)


@classic_only
def test_outputs_that_arrive_before_queue_response_are_displayed(frontend, short_pick):
    def respond_after_run(route):
        response = route.fetch()
        frontend.wait_for_run_end()
        route.fulfill(response=response)

    frontend.page.route("**/api/prompt", respond_after_run, times=1)
    frontend.queue_prompt()
    assert_shows_saved_image(frontend)


def test_one_undo_reverts_photo_change_after_run(frontend, short_pick):
    frontend.run_workflow()
    frontend.set_widget_value("LoadImage", "image", "small_coffee.png")
    frontend.run_workflow()
    frontend.execute_command("Comfy.Undo")
    assert frontend.get_widget_value("LoadImage", "image") == "small_cat.png"
    assert_shows_saved_image(frontend)


def test_saved_png_opens_without_frames_of_other_run(frontend, short_pick):
    frontend.run_workflow()
    frontend.set_widget_value("LoadImage", "image", "small_coffee.png")
    frontend.set_widget_value("SaveImage", "filename_prefix", "reopened")
    frontend.run_workflow()
    path = frontend.get_saved_image_path()
    frontend.page.locator("#comfy-file-input").set_input_files(path)
    expect(frontend.page.locator(".workflow-tab", has_text=path.stem)).to_be_visible()
    expect(short_pick).to_contain_text("Queue to preview")


@classic_only
def test_frames_stored_in_workflow_are_discarded(frontend, workflow):
    stored_workflow = json.loads(json.dumps(workflow))
    (node,) = (node for node in stored_workflow["nodes"] if node["type"] == PICK)
    node["properties"]["unislider_shown"] = {"stops": [{"value": 0, "filename": "other.jpeg"}], "notes": []}
    frontend.open_workflow(stored_workflow)
    assert "unislider_shown" not in frontend.page.evaluate("JSON.stringify(app.rootGraph.serialize())")


def test_renders_are_previewed_inside_scrubber(frontend, short_pick):
    def get_slider_node_bounds():
        return [bounds for node_type, bounds in get_node_bounds(frontend) if node_type in (SLIDER, PICK)]

    initial_bounds = get_slider_node_bounds()
    frontend.set_widget_value(SLIDER, "seed", uuid.uuid4().int % 2**32)  # not cached
    frontend.page.evaluate(
        """() => {
            const stage = findWidget("UniSliderAdaptiveSlider", "scrubber").element.shadowRoot.querySelector(".stage");
            window.progressFrameCount = 0;
            new MutationObserver(() => (progressFrameCount += !!stage.querySelector(".visible[src^='data:']")))
                .observe(stage, { childList: true });
        }"""
    )
    frontend.run_workflow()
    assert frontend.page.evaluate("progressFrameCount") > 0
    assert_shows_saved_image(frontend, SLIDER)
    assert frontend.page.evaluate("Object.keys(app.nodePreviewImages)") == []
    assert get_slider_node_bounds() == initial_bounds


def test_save_links_to_page_with_full_size_frames(frontend, short_pick):
    frontend.page.evaluate(
        """() => {
            const position = [...findNode("SaveImage").pos];
            app.rootGraph.remove(findNode("SaveImage"));
            app.rootGraph.add(Object.assign(LiteGraph.createNode("UniSliderSave"), { pos: position }));
            findNode("UniSliderAdaptiveSlider").connect(0, findNode("UniSliderSave"), 0);
        }"""
    )
    frontend.set_widget_value("UniSliderSave", "folder_prefix", "%date:yyyy%/linked")
    frontend.run_workflow()
    notes = frontend.page.locator(".unislider-notes")
    expect(notes).to_contain_text(re.compile(r"Saved 3 frames to output/\d{4}/linked_0000\d_"))
    with frontend.page.context.expect_page() as page_info:
        notes.get_by_role("link").click()
    with page_info.value as saved_page:
        frame_url = saved_page.get_by_role("link").evaluate("(link) => link.href")
    full_size_frame = Image.open(io.BytesIO(frontend.page.request.get(frame_url).body()))
    assert full_size_frame.format == "PNG"


@classic_only
def test_deleted_preview_files_show_placeholder(frontend, short_pick):
    frontend.page.route("**/view?*", lambda route: route.fulfill(status=404))
    try:
        frontend.set_widget_value(SLIDER, "seed", uuid.uuid4().int % 2**32)  # not in the browser's cache
        with frontend.page.expect_response("**/view?filename=unislider_*"):
            frontend.run_workflow()
        expect(short_pick).to_contain_text("Queue to preview")
    finally:
        frontend.page.unroute("**/view?*")


def test_frames_are_restored_after_reload(frontend, short_pick):
    frontend.run_workflow()
    frontend.set_widget_value(PICK, "value", 1)
    expected_image = frontend.read_displayed_image()
    frontend.page.wait_for_timeout(1500)  # the front end stores its draft after a debounce
    frontend.page.reload()
    frontend.wait_until_ready()
    expect_value(short_pick, 1)
    assert frontend.read_displayed_image() == expected_image
