"""The templates and the released workflows, opened in ComfyUI's front end and run with small models."""

import functools
import json
import uuid

import pytest
import torch
from PIL import Image

from tests.support.commands import run_module
from tests.support.frontend import TEMPLATE_DIRECTORY
from tests.support.graphs import ADAPTER_NAME
from tests.support.paths import REPOSITORY_ROOT
from tests.support.references import resize_image
from tests.support.widgets import both_renderers
from unislider_core import Settings, read_photo, to_image

TEMPLATE_PATHS = sorted(TEMPLATE_DIRECTORY.glob("*.json"))
RELEASED_WORKFLOW_PATHS = sorted((REPOSITORY_ROOT / "tests/data/formats").glob("workflows-v*/*.json"))
SMALL_INPUTS = {
    "model": "miniature",
    "unet_name": "klein.safetensors",
    "adapter": ADAPTER_NAME,
    "lora": ADAPTER_NAME,
    "lora_scale": -3,
    "image": "masked.png",
    "instruction": "Make it night",
    "across": "Make it night",
    "down": "Add fog",
    "distance": "rmse",
    "megapixels": 0.006,
    "frames": 2,
    "budget": 2,
}
MINIATURE_MEGAPIXELS = 0.006
parametrize_templates = pytest.mark.parametrize("path", TEMPLATE_PATHS, ids=lambda path: path.stem)


@pytest.fixture(scope="module", autouse=True)
def write_masked_photo(server, source_image):
    alpha = torch.ones(1, 96, 144)
    alpha[:, 16:80, 32:112] = 0
    masked_image = to_image(torch.cat([resize_image(source_image, 96, 144), alpha]))
    masked_image.save(server.base_directory / "input/masked.png")


def read_workflow(path):
    return json.loads(path.read_bytes())


def use_small_models(graph):
    """Return `graph` with the test models and `SMALL_INPUTS`."""
    for node_id, node in list(graph.items()):
        inputs = node["inputs"]
        inputs |= {name: value for name, value in SMALL_INPUTS.items() if not isinstance(inputs.get(name, []), list)}
        if node["class_type"] == "CLIPLoader":
            graph[node_id] = {"class_type": "SmallCLIP", "inputs": {"clip_name": inputs["clip_name"]}}
        if node["class_type"] == "VAELoader":
            graph[node_id] = {"class_type": "SmallVAE", "inputs": {}}
    return graph


@functools.cache  # the versions of one workflow often give the same graph
def list_saved_images(server, graph_json):
    """Run the graph, and return the paths of the images that it saved."""
    output_directory = server.base_directory / "output"
    existing_paths = set(output_directory.rglob("*"))
    graph = json.loads(graph_json)
    for inputs in (node["inputs"] for node in graph.values()):
        for name in inputs.keys() & {"filename_prefix", "folder_prefix"}:
            inputs[name] = uuid.uuid4().hex  # a cached node would save nothing
    server.run(graph)
    return [path for path in set(output_directory.rglob("*")) - existing_paths if path.suffix in (".png", ".webp")]


@pytest.mark.parametrize(
    "path",
    [*TEMPLATE_PATHS, *RELEASED_WORKFLOW_PATHS],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_workflow_runs_with_its_widget_values(frontend, is_vue, path):
    workflow = read_workflow(path)
    frontend.open_workflow(workflow)
    script = "(ids) => ids.map((id) => app.rootGraph.getNodeById(id).widgets.map((widget) => widget.value))"
    widget_values = frontend.page.evaluate(script, [node["id"] for node in workflow["nodes"]])
    for node, values in zip(workflow["nodes"], widget_values, strict=True):
        assert values[: len(node["widgets_values"])] == node["widgets_values"]
    graph = frontend.get_api_graph()
    if path.stem != "UniSlider morph":  # it needs no model, so it runs as it is
        graph = use_small_models(graph)
    assert list_saved_images(frontend.server, json.dumps(graph, sort_keys=True))


@both_renderers
def test_template_nodes_can_be_copied(frontend, is_vue):
    workflow = read_workflow(TEMPLATE_DIRECTORY / "UniSlider first slider.json")
    frontend.open_workflow(workflow)
    frontend.page.locator("#graph-canvas").focus()
    for shortcut in ("Control+a", "Control+c", "Control+v"):
        frontend.page.keyboard.press(shortcut)
    frontend.page.wait_for_function("(count) => app.rootGraph.nodes.length === count", arg=2 * len(workflow["nodes"]))
    frontend.page.evaluate("app.canvas.deselectAll()")  # the selection's toolbox is redrawn in every frame


@parametrize_templates
def test_template_has_no_null_slot_fields(path):
    """Copy and paste fails for a node with such a field."""
    slots = [slot for node in read_workflow(path)["nodes"] for slot in (*node["inputs"], *node["outputs"])]
    assert {name for slot in slots for name, value in slot.items() if value is None} <= {"link", "links"}


@pytest.mark.parametrize(
    "path", [path for path in TEMPLATE_PATHS if "UniSliderPick" in path.read_text("utf-8")], ids=lambda path: path.stem
)
def test_template_saves_output_of_pick(path):
    workflow = read_workflow(path)
    type_by_id = {node["id"]: node["type"] for node in workflow["nodes"]}
    links = [(type_by_id[origin], slot, type_by_id[target]) for _, origin, slot, target, *_ in workflow["links"]]
    assert [link for link in links if link[2] == "SaveImage"] == [("UniSliderPick", 0, "SaveImage")]


@parametrize_templates
def test_template_has_thumbnail(path):
    assert Image.open(path.with_suffix(".jpg")).size == (480, 480)


@pytest.mark.parametrize(
    "path", [path for path in TEMPLATE_PATHS if "UNETLoader" in path.read_text("utf-8")], ids=lambda path: path.stem
)
def test_template_links_its_model_files(path):
    nodes = read_workflow(path)["nodes"]
    loaders = [node for node in nodes if node["type"] in ("UNETLoader", "CLIPLoader", "VAELoader")]
    linked_files = {node["properties"]["models"][0]["url"].rpartition("/")[2] for node in loaders}
    assert linked_files == {node["widgets_values"][0] for node in loaders}
    assert len(linked_files) == 3
    assert not any("fp8" in name for name in linked_files)  # Apple GPUs cannot run fp8


@pytest.fixture(scope="module")
def miniature_frames(frontend, is_vue):
    """[11, 3, H, W], from the miniature's template with only the photo's size and the working size changed."""
    frontend.open_workflow(read_workflow(TEMPLATE_DIRECTORY / "UniSlider miniature.json"))
    graph = frontend.get_api_graph()
    (slider_id,) = (node_id for node_id, node in graph.items() if node["class_type"] == "UniSliderAdaptiveSlider")
    assert graph[slider_id]["inputs"]["megapixels"] == Settings.megapixels
    graph[slider_id]["inputs"]["megapixels"] = MINIATURE_MEGAPIXELS
    graph[graph[slider_id]["inputs"]["image"][0]]["inputs"]["image"] = "small_cat.png"
    return frontend.server.compute_tensors(graph, [slider_id, 1])[0].movedim(-1, 1)


def test_miniature_template_changes_visibly_at_every_stop(miniature_frames):
    mean_level_changes = 255 * miniature_frames.diff(dim=0).abs().mean((1, 2, 3))
    assert mean_level_changes.min() > 3


def test_miniature_template_equals_render_command(miniature_frames, tmp_path):
    source_path = tmp_path / "source.png"
    to_image(miniature_frames[0]).save(source_path)
    flags = ["--model", "miniature", "--megapixels", MINIATURE_MEGAPIXELS, "--out", tmp_path / "out"]
    run_module("unislider_core", "render", source_path, "Make it night", *flags)
    expected = torch.stack([read_photo(path) for path in sorted((tmp_path / "out/frames").iterdir())])
    assert torch.equal((255 * miniature_frames).round(), (255 * expected).round())
