"""The Save and Load nodes, in a real ComfyUI."""

import json

import pytest
from PIL import Image

from tests.support.comfy_server import Graph, NodeError
from tests.support.commands import SOURCE_IMAGE_PATH
from tests.support.graphs import add_miniature_backbone, add_slider


@pytest.fixture(scope="module", autouse=True)
def write_photo(server):
    Image.open(SOURCE_IMAGE_PATH).resize((72, 48)).save(server.base_directory / "input/save.png")


def run_save(server, folder_prefix, seed=0):
    """Save a slider of the 72 x 48 photo, and return the node's UI output."""
    graph = Graph()
    slider = add_slider(
        graph, add_miniature_backbone(graph), graph.add("LoadImage", image="save.png"), seed=seed, frames=2
    )
    save_id, _ = graph.add("UniSliderSave", slider=slider, folder_prefix=folder_prefix)
    return server.run(graph)[save_id]


def read_saved_seeds(server, pattern):
    paths = sorted(server.base_directory.glob(f"output/{pattern}/slider.json"))
    return [json.loads(path.read_bytes())["settings"]["seed"] for path in paths]


def test_each_save_gets_next_number(server):
    for seed in (0, 1):
        run_save(server, "夜/cat", seed)
    assert read_saved_seeds(server, "夜/cat_0000[12]_") == [0, 1]


def test_prefix_outside_output_directory_is_rejected(server):
    with pytest.raises(NodeError, match="outside the output folder"):
        run_save(server, "../out")


def test_prefix_with_trailing_slash_can_be_saved_twice(server):
    for seed in (0, 1):
        run_save(server, "shots/", seed)
    assert read_saved_seeds(server, "shots_0000[12]_") == [0, 1]


@pytest.mark.parametrize(("prefix", "name"), [("", "UniSlider"), (".cat", "cat")])
def test_directory_is_never_hidden(server, prefix, name):
    assert run_save(server, prefix)["text"][0].startswith(f"Saved 2 frames to output/{name}_0")


def test_load_lists_slider_at_any_depth(server):
    run_save(server, "a/b/c/d/deep")
    schema = server.request_json("/object_info/UniSliderLoad")["UniSliderLoad"]
    assert "a/b/c/d/deep_00001_" in schema["input"]["optional"]["directory"][1]["options"]


@pytest.mark.parametrize("inputs", [{}, {"directory": None}, {"directory": ""}], ids=str)
def test_load_without_slider_says_how_to_get_one(server, inputs):
    graph = Graph()
    graph.add("UniSliderLoad", **inputs)
    with pytest.raises(NodeError, match=r"^directory names no slider: save one with UniSlider Save"):
        server.run(graph)


def test_exact_pick_without_model_names_input_to_connect(server):
    (directory,) = run_save(server, "exact")["unislider_directories"]
    graph = Graph()
    pick = graph.add("UniSliderPick", slider=graph.add("UniSliderLoad", directory=directory), value=0.3, exact=True)
    assert "backbone input of UniSlider Load" in server.run(graph)[pick[0]]["unislider"][0]["warnings"][-1]


def test_prefix_expands_image_size(server):
    assert run_save(server, "size_%width%x%height%")["text"] == ["Saved 2 frames to output/size_72x48_00001_"]


def test_page_route_rejects_changed_file(server):
    output = run_save(server, "changed")
    (server.base_directory / "output/changed_00001_/index.html").write_text("<p>Other content</p>")
    with pytest.raises(NodeError, match="changed or deleted"):
        server.request_json(output["unislider_pages"][0])


def test_page_route_rejects_unknown_id(server):
    with pytest.raises(NodeError, match="expired"):
        server.request_json("/unislider/pages/unknown/index.html")
