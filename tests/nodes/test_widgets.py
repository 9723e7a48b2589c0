"""The scrubber and the notes in ComfyUI's front end, in the classic canvas and in the Vue nodes.

Opening a workflow is slow, so the tests of a class share one, and some tests follow a user through several steps.
"""

import io
import json
import re
import uuid

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.frontend import TEMPLATE_DIRECTORY, TIMEOUT_MS
from tests.support.paths import REPOSITORY_ROOT
from tests.support.scrubber import compute_level_errors, drag_to_value, read_displayed_image

SLIDER = "UniSliderAdaptiveSlider"
PICK = "UniSliderPick"
STALE_TEXT = "Out of date"
MAX_PREVIEW_ERROR = 1  # in 8-bit levels; the frames at 0.70 and 0.73 differ by more

expect.set_options(timeout=TIMEOUT_MS)
# For logic that does not depend on how the node is drawn.
classic_only = pytest.mark.parametrize("workflow", [False], ids=["classic"], indirect=True, scope="module")


def read_template(name):
    return json.loads((TEMPLATE_DIRECTORY / f"UniSlider {name}.json").read_bytes())


@pytest.fixture(scope="module", params=[False, True], ids=["classic", "vue"])
def workflow(request, frontend):
    """The miniature's template with small, fast settings and a WaitForFile node. Also selects the node renderer."""
    for name in ("cat", "coffee"):
        image = Image.open(REPOSITORY_ROOT / f"photos/{name}.jpg").resize((144, 96))
        image.save(frontend.server.base_directory / f"input/small_{name}.png")
    frontend.page.evaluate("app.refreshComboInNodes()")
    frontend.set_setting("Comfy.VueNodes.Enabled", request.param)
    frontend.open_workflow(read_template("miniature"))
    frontend.add_node("WaitForFile", [0, 0])
    frontend.page.evaluate("app.rootGraph.remove(findNode('MarkdownNote'))")
    frontend.connect_nodes("LoadImage", "WaitForFile", "image")
    frontend.connect_nodes("WaitForFile", SLIDER, "image")
    frontend.set_widget_value("WaitForFile", "path", ".")
    frontend.set_widget_value("LoadImage", "image", "small_cat.png")
    for name, value in {"distance": "rmse", "megapixels": 0.006, "frames": 3, "placement": "uniform"}.items():
        frontend.set_widget_value(SLIDER, name, value)
    return json.loads(frontend.page.evaluate("JSON.stringify(app.rootGraph.serialize())"))


@pytest.fixture
def tab_name(frontend, workflow):
    return frontend.open_workflow(workflow)


@pytest.fixture
def pick(frontend, tab_name):
    """Pick's scrubber, before any run."""
    return frontend.locate_scrubber()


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


def get_node_bounds(frontend):
    """Return each node's type and [x, y, width, height, element height]. A Vue node can outgrow `node.size`."""
    frontend.wait_for_redraw()
    return frontend.page.evaluate(
        """app.rootGraph.nodes.map((node) => {
            const element = document.querySelector(`[data-node-id="${node.id}"]`);
            return [node.type, [...node.pos, ...node.size, element?.offsetHeight]];
        })"""
    )


def queue_blocked_run(frontend):
    """Start a run that waits for the returned path to exist."""
    path = frontend.server.base_directory / uuid.uuid4().hex
    frontend.set_widget_value("WaitForFile", "path", str(path))
    frontend.queue_prompt()
    frontend.page.wait_for_function("app.runningNodeId == findNode('WaitForFile').id", polling=100)
    return path


def replace_save_image_with_save(frontend):
    frontend.page.evaluate("app.rootGraph.remove(findNode('SaveImage'))")
    frontend.add_node("UniSliderSave", [740, 600])
    frontend.connect_nodes(SLIDER, "UniSliderSave", "slider")


class TestAfterOneRun:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def run_once(cls, frontend, workflow):
        frontend.open_workflow(workflow)
        frontend.run_workflow()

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

    def test_changed_photo_marks_frames_until_it_is_changed_back(self, frontend, pick):
        frontend.set_widget_value("LoadImage", "image", "small_coffee.png")
        expect_stale(pick)
        expect_stale(frontend.locate_scrubber(SLIDER))
        frontend.set_widget_value("LoadImage", "image", "small_cat.png")
        expect_current(pick)

    def test_frames_are_marked_during_and_after_cancelled_run(self, frontend, pick):
        queue_blocked_run(frontend)
        expect_stale(pick)
        frontend.server.request_json("/interrupt", {})
        frontend.wait_for_run_end()
        expect_stale(pick)
        frontend.set_widget_value("WaitForFile", "path", ".")
        expect_current(pick)

    def test_undo_marks_frames_of_later_instruction(self, frontend, pick):
        frontend.set_widget_value(SLIDER, "instruction", "Add fog")
        frontend.run_workflow()
        expect_current(pick)
        frontend.execute_command("Comfy.Undo")
        assert frontend.get_widget_value(SLIDER, "instruction") == "Make it night"
        expect_stale(pick)
        frontend.execute_command("Comfy.Redo")
        expect_current(pick)

    def test_frames_are_marked_after_failed_run(self, frontend, pick):
        frontend.set_widget_value(SLIDER, "instruction", " ")
        with pytest.raises(AssertionError, match="instruction"):
            frontend.run_workflow()
        frontend.page.keyboard.press("Escape")
        expect_stale(pick)


@classic_only
@pytest.mark.parametrize("source_type", ["PrimitiveFloat", "PrimitiveNode"])
def test_linked_value_shows_picked_frame(frontend, pick, source_type):
    frontend.add_node(source_type, [0, 130])
    frontend.connect_nodes(source_type, PICK, "value")
    frontend.page.evaluate("(type) => void (findNode(type).widgets[0].value = 0.9)", source_type)
    frontend.run_workflow()
    expect_value(pick, 0.9)
    expect(pick.get_by_label("value")).to_be_disabled()
    assert_shows_saved_image(frontend)
    frontend.page.evaluate("(type) => void (findNode(type).widgets[0].value = 0.2)", source_type)
    expect_stale(pick)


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


def test_run_that_ends_in_background_tab_is_displayed(frontend, pick, tab_name):
    path = queue_blocked_run(frontend)
    frontend.execute_command("Comfy.NewBlankWorkflow")
    expect(pick).to_have_count(0)
    path.touch()
    frontend.wait_for_run_end()
    frontend.page.locator(".workflow-tab", has_text=tab_name).click()
    expect_current(pick)
    assert_shows_saved_image(frontend)


@classic_only
def test_outputs_that_arrive_before_queue_response_are_displayed(frontend, pick):
    def respond_after_run(route):
        response = route.fetch()
        frontend.wait_for_run_end()
        route.fulfill(response=response)

    frontend.page.route("**/api/prompt", respond_after_run, times=1)
    frontend.queue_prompt()
    expect_current(pick)
    assert_shows_saved_image(frontend)


@classic_only
def test_saved_png_holds_no_frames(frontend, workflow):
    stored_workflow = json.loads(json.dumps(workflow))
    (node,) = (node for node in stored_workflow["nodes"] if node["type"] == PICK)
    node["properties"]["unislider_shown"] = {"stops": [{"value": 0, "filename": "unislider_other.jpeg"}]}
    frontend.open_workflow(stored_workflow)
    frontend.run_workflow()
    frontend.set_widget_value("SaveImage", "filename_prefix", "second")
    frontend.run_workflow()
    assert "unislider_" not in Image.open(frontend.get_saved_image_path()).info["workflow"]


@classic_only
def test_deleted_preview_file_shows_placeholder(frontend, pick):
    frontend.page.route("**/view?filename=unislider_*.json*", lambda route: route.fulfill(status=404), times=2)
    frontend.run_workflow()
    frontend.page.wait_for_function("!app.nodeOutputs[findNode('UniSliderPick').id]", polling=100)
    expect(pick).to_contain_text("Run to preview")


def test_renders_are_previewed_inside_scrubber(frontend, pick):
    def get_slider_node_bounds():
        return [bounds for node_type, bounds in get_node_bounds(frontend) if node_type in (SLIDER, PICK)]

    initial_bounds = get_slider_node_bounds()
    frontend.set_widget_value(SLIDER, "seed", uuid.uuid4().int % 2**32)  # not cached
    frontend.run_workflow()
    expect(frontend.locate_scrubber(SLIDER).locator("img")).to_have_attribute("src", re.compile("^data:image"))
    assert_shows_saved_image(frontend, SLIDER)
    assert frontend.page.evaluate("Object.keys(app.nodePreviewImages)") == []
    assert get_slider_node_bounds() == initial_bounds


def test_load_lists_new_sliders_and_marks_frames_of_other_directory(frontend, pick):
    replace_save_image_with_save(frontend)
    prefix = f"a/b/c/{uuid.uuid4().hex}"
    for name in ("first", "second"):
        frontend.set_widget_value("UniSliderSave", "folder_prefix", f"{prefix}/{name}")
        frontend.run_workflow()
    frontend.add_node("UniSliderLoad", [1150, 300])
    script = "(name) => findWidget('UniSliderLoad', 'directory').options.values.includes(name)"
    frontend.page.wait_for_function(script, arg=f"{prefix}/second_00001_", polling=100)
    frontend.set_widget_value("UniSliderLoad", "directory", f"{prefix}/first_00001_")
    frontend.run_workflow()
    expect_current(frontend.locate_scrubber("UniSliderLoad"))
    frontend.set_widget_value("UniSliderLoad", "directory", f"{prefix}/second_00001_")
    expect_stale(frontend.locate_scrubber("UniSliderLoad"))


def test_edit_directory_shows_results_and_all_failures(frontend, workflow):
    directory = frontend.server.base_directory / "input" / uuid.uuid4().hex
    directory.mkdir()
    for name in ("cat", "coffee"):
        (directory / f"{name}.png").write_bytes((directory.parent / f"small_{name}.png").read_bytes())
    for index in range(6):
        (directory / f"broken{index}.png").write_bytes(b"junk")
    node_type = "UniSliderEditDirectory"
    kept_nodes = [node for node in workflow["nodes"] if node["type"] == "UniSliderLoadBackbone"]
    frontend.open_workflow(workflow | {"nodes": kept_nodes, "links": []})
    frontend.add_node(node_type, [330, 0])
    frontend.connect_nodes("UniSliderLoadBackbone", node_type, "backbone")
    inputs = {
        "directory": directory.name,
        "instruction": "Add fog",
        "value": 1,
        "distance": "rmse",
        "megapixels": 0.006,
    }
    for name, value in inputs.items():
        frontend.set_widget_value(node_type, name, value)
    frontend.run_workflow()

    notes = frontend.page.locator(".unislider-notes")
    expect(notes).to_contain_text("broken5.png: ")
    frontend.page.wait_for_function("(notes) => notes.scrollHeight <= notes.clientHeight", arg=notes.element_handle())
    script = "(type) => (document.querySelectorAll('[data-node-id] img').length || findNode(type).imgs?.length) === 2"
    frontend.page.wait_for_function(script, arg=node_type, polling=100)
    assert frontend.page.evaluate("Object.keys(app.nodePreviewImages)") == []
    latest_job = frontend.server.request_json("/jobs?limit=1")["jobs"][0]
    assert latest_job["preview_output"]["mediaType"] == "images"  # its tile in Assets


def test_templates_show_large_handle_in_app_mode(frontend, workflow):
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


def test_reload_during_run_keeps_page_link_and_then_shows_new_slider(frontend, pick):
    replace_save_image_with_save(frontend)
    frontend.set_widget_value("UniSliderSave", "folder_prefix", "%date:yyyy%/linked")
    frontend.run_workflow()
    night_image = frontend.read_displayed_image()
    frontend.set_widget_value(SLIDER, "instruction", "Add fog")
    path = queue_blocked_run(frontend)
    try:
        frontend.page.wait_for_timeout(1500)  # the front end stores its draft after a debounce
        frontend.page.reload()
        frontend.wait_until_ready()
        expect_stale(pick)
        assert frontend.read_displayed_image() == night_image
        notes = frontend.page.locator(".unislider-notes")
        expect(notes).to_contain_text(re.compile(r"Saved 3 frames to output/\d{4}/linked_0000\d_"))
        with frontend.page.context.expect_page() as page_info:
            notes.get_by_role("link").click()
        with page_info.value as saved_page, saved_page.expect_download() as download_info:
            saved_page.get_by_role("link").click()
        assert Image.open(io.BytesIO(download_info.value.path().read_bytes())).size == (144, 96)
    finally:
        path.touch()
    expect_current(pick)
    assert compute_image_error(frontend.read_displayed_image(), night_image) > 10
