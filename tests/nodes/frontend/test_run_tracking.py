"""Which run's frames the scrubber shows in ComfyUI's front end, and when it marks them as out of date."""

import json
import shutil
import uuid

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.widgets import (
    PICK,
    SLIDER,
    assert_shows_saved_image,
    compute_image_error,
    expect_current,
    expect_stale,
    replace_save_image_with_save,
)

# The Vue nodes also have to replace their elements when a graph is loaded again.
vue_only = pytest.mark.parametrize("is_vue", [True], ids=["vue"], indirect=True, scope="module")


def queue_blocked_run(frontend):
    """Start a run that waits for the returned path to exist."""
    path = frontend.server.base_directory / uuid.uuid4().hex
    frontend.set_widget_value("WaitForFile", "path", str(path))
    frontend.queue_prompt()
    frontend.page.wait_for_function("app.runningNodeId == findNode('WaitForFile').id", polling=100)
    return path


@pytest.mark.usefixtures("run_workflow_once")
class TestStaleMark:
    @pytest.fixture
    def pick(self, frontend):
        expect_current(frontend.locate_scrubber())
        return frontend.locate_scrubber()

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

    def test_frames_are_marked_after_failed_run(self, frontend, pick):
        frontend.set_widget_value(SLIDER, "instruction", " ")
        with pytest.raises(AssertionError, match="instruction"):
            frontend.run_workflow()
        frontend.page.keyboard.press("Escape")
        expect_stale(pick)
        frontend.set_widget_value(SLIDER, "instruction", "Make it night")

    def test_undo_marks_frames_of_later_instruction(self, frontend, pick):
        frontend.set_widget_value(SLIDER, "instruction", "Add fog")
        frontend.run_workflow()
        expect_current(pick)
        frontend.execute_command("Comfy.Undo")
        assert frontend.get_widget_value(SLIDER, "instruction") == "Make it night"
        expect_stale(pick)
        frontend.execute_command("Comfy.Redo")
        expect_current(pick)

    def test_replaced_photo_marks_frames_until_next_run(self, frontend, pick):
        input_directory = frontend.server.base_directory / "input"
        path = shutil.copy(input_directory / "small_cat.png", input_directory / "replaced.png")
        frontend.set_widget_value("LoadImage", "image", path.name)
        frontend.run_workflow()
        expect_current(pick)
        shutil.copy(input_directory / "small_coffee.png", path)
        expect_stale(pick)
        frontend.run_workflow()
        expect_current(pick)


@vue_only
def test_run_that_ends_in_background_tab_is_displayed(frontend, pick, tab_name):
    path = queue_blocked_run(frontend)
    frontend.execute_command("Comfy.NewBlankWorkflow")
    expect(pick).to_have_count(0)
    path.touch()
    frontend.wait_for_run_end()
    frontend.page.locator(".workflow-tab", has_text=tab_name).click()
    expect_current(pick)
    assert_shows_saved_image(frontend)


def test_outputs_that_arrive_before_queue_response_are_displayed(frontend, pick):
    def respond_after_run(route):
        response = route.fetch()
        frontend.wait_for_run_end()
        route.fulfill(response=response)

    frontend.page.route("**/api/prompt", respond_after_run, times=1)
    frontend.queue_prompt()
    expect_current(pick)
    assert_shows_saved_image(frontend)


def test_saved_png_holds_no_frames(frontend, workflow, is_vue):
    stored_workflow = json.loads(json.dumps(workflow))
    (node,) = (node for node in stored_workflow["nodes"] if node["type"] == PICK)
    node["properties"]["unislider_shown"] = {"stops": [{"value": 0, "filename": "unislider_other.jpeg"}]}
    frontend.open_workflow(stored_workflow)
    frontend.run_workflow()
    frontend.set_widget_value("SaveImage", "filename_prefix", "second")
    frontend.run_workflow()
    assert "unislider_" not in Image.open(frontend.get_saved_image_path()).info["workflow"]


def test_deleted_preview_file_shows_placeholder(frontend, pick):
    def is_preview_response(response):
        return "/view?filename=unislider_" in response.url

    frontend.page.route("**/view?filename=unislider_*.json*", lambda route: route.fulfill(status=404), times=2)
    with frontend.page.expect_response(is_preview_response):
        frontend.run_workflow()
    expect(pick).to_contain_text("Run to preview")


@vue_only
def test_reload_during_run_keeps_page_link_and_then_shows_new_slider(frontend, pick):
    replace_save_image_with_save(frontend)
    frontend.run_workflow()
    expect_current(pick)
    night_image = frontend.read_displayed_image()
    link = frontend.page.get_by_role("link", name="Open the page")
    page_url = link.get_attribute("href")
    store = frontend.page.evaluate_handle("app.extensionManager.workflow")
    store.evaluate("(store) => store.renameWorkflow(store.activeWorkflow, 'workflows/b.json')")  # as a first save does
    frontend.set_widget_value(SLIDER, "instruction", "Add fog")
    path = queue_blocked_run(frontend)
    try:
        frontend.page.wait_for_timeout(1500)  # the front end stores its draft after a debounce
        frontend.page.reload()
        frontend.wait_until_ready()
        expect_stale(pick)
        assert frontend.read_displayed_image() == night_image
        expect(link).to_have_attribute("href", page_url)
    finally:
        path.touch()
    expect_current(pick)
    assert compute_image_error(frontend.read_displayed_image(), night_image) > 10
