"""The Save node, in a real ComfyUI."""

import json

import pytest

from tests.support.comfy_server import Graph, NodeError
from tests.support.graphs import add_miniature_backbone, add_slider


def run_save(server, folder_prefix, seed=0):
    """Save a slider of the 451 x 300 cat.jpg, and return the node's UI output."""
    graph = Graph()
    slider = add_slider(
        graph, add_miniature_backbone(graph), graph.add("LoadImage", image="cat.jpg"), seed=seed, frames=2
    )
    save_id, _ = graph.add("UniSliderSave", slider=slider, folder_prefix=folder_prefix)
    return server.run(graph)[save_id]


def read_saved_seeds(server, pattern):
    paths = sorted(server.base_directory.glob(f"output/{pattern}/slider.json"))
    return [json.loads(path.read_bytes())["settings"]["seed"] for path in paths]


def test_each_save_gets_next_number(server):
    for seed in (1, 2):
        run_save(server, "夜/cat", seed)
    assert read_saved_seeds(server, "夜/cat_0000[12]_") == [1, 2]


def test_prefix_outside_output_directory_is_rejected(server):
    with pytest.raises(NodeError, match="outside the output folder"):
        run_save(server, "../out")


def test_prefix_with_trailing_slash_can_be_saved_twice(server):
    for seed in (1, 2):
        run_save(server, "shots/", seed)
    assert read_saved_seeds(server, "shots_0000[12]_") == [1, 2]


def test_prefix_expands_image_size(server):
    assert run_save(server, "size_%width%x%height%")["text"] == ["Saved 2 frames to output/size_451x300_00001_"]


def test_page_route_rejects_changed_file(server):
    output = run_save(server, "changed")
    (server.base_directory / "output/changed_00001_/index.html").write_text("<p>Other content</p>")
    with pytest.raises(NodeError, match="changed or deleted"):
        server.request_json(output["unislider_pages"][0])


def test_page_route_rejects_unknown_id(server):
    with pytest.raises(NodeError, match="expired"):
        server.request_json("/unislider/pages/unknown/index.html")
