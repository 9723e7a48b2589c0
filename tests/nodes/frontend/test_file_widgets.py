"""What Save, Load and Edit Directory show in ComfyUI's front end."""

import io
import re
import shutil
import uuid

from PIL import Image
from playwright.sync_api import expect

from tests.support.paths import REPOSITORY_ROOT
from tests.support.widgets import (
    both_renderers,
    expect_current,
    expect_stale,
    replace_save_image_with_save,
)


@both_renderers
def test_save_links_its_page_and_load_lists_its_slider(frontend, pick):
    replace_save_image_with_save(frontend)
    name = uuid.uuid4().hex
    frontend.set_widget_value("UniSliderSave", "folder_prefix", f"a/b/%date:yyyy%/{name}")
    frontend.run_workflow()
    notes = frontend.page.locator(".unislider-notes")
    expect(notes).to_contain_text(re.compile(rf"Saved 3 frames to output/a/b/\d{{4}}/{name}_00001_"))
    with frontend.page.context.expect_page() as page_info:
        notes.get_by_role("link").click()
    with page_info.value as saved_page, saved_page.expect_download() as download_info:
        saved_page.get_by_role("link").click()
    assert Image.open(io.BytesIO(download_info.value.path().read_bytes())).size == (144, 96)

    frontend.add_node("UniSliderLoad", [1150, 300])
    script = "(name) => findWidget('UniSliderLoad', 'directory').options.values.some((value) => value.includes(name))"
    frontend.page.wait_for_function(script, arg=name, polling=100)


def test_load_marks_frames_of_other_or_replaced_directory(frontend, workflow, is_vue):
    directories = [frontend.server.base_directory / "output" / name for name in ("first", "second")]
    for directory in directories:
        shutil.copytree(REPOSITORY_ROOT / "tests/data/formats/slider-v1", directory)
    frontend.open_workflow(workflow | {"nodes": [], "links": []})
    frontend.add_node("UniSliderLoad", [330, 0])
    frontend.set_widget_value("UniSliderLoad", "directory", "first")
    frontend.run_workflow()
    scrubber = frontend.locate_scrubber("UniSliderLoad")
    expect_current(scrubber)
    frontend.set_widget_value("UniSliderLoad", "directory", "second")
    expect_stale(scrubber)
    frontend.set_widget_value("UniSliderLoad", "directory", "first")
    expect_current(scrubber)
    shutil.copy(directories[1] / "slider.json", directories[0])
    expect_stale(scrubber)


@both_renderers
def test_edit_directory_shows_results_and_all_failures(frontend, workflow, is_vue):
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
