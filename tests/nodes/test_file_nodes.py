"""The Load node and the versions of files, in a real ComfyUI."""

import shutil

import pytest
import torch

from tests.support.comfy_server import Graph, NodeError
from tests.support.graphs import add_miniature_backbone, add_slider
from tests.support.paths import REPOSITORY_ROOT
from unislider_core import read_photo

VERSION_1_SLIDER = REPOSITORY_ROOT / "tests/data/formats/slider-v1"


def test_loaded_slider_gives_same_exact_pick(server):
    graph = Graph()
    image = server.add_image_input(graph, read_photo(VERSION_1_SLIDER / "frames/000.png"))
    slider = add_slider(graph, add_miniature_backbone(graph), image)
    graph.add("UniSliderSave", slider=slider, folder_prefix="reopened/slider")
    (expected,) = server.compute_tensors(graph, graph.add("UniSliderPick", slider=slider, value=0.3, exact=True))
    (directory,) = (server.base_directory / "output/reopened").iterdir()

    graph = Graph()
    slider = graph.add("UniSliderLoad", directory=f"reopened/{directory.name}", backbone=add_miniature_backbone(graph))
    (actual,) = server.compute_tensors(graph, graph.add("UniSliderPick", slider=slider, value=0.3, exact=True))
    assert torch.equal(actual, expected)


def test_version_1_stop_is_picked_without_backbone(server):
    shutil.copytree(VERSION_1_SLIDER, server.base_directory / "output/old")
    graph = Graph()
    slider = graph.add("UniSliderLoad", directory="old")
    (actual,) = server.compute_tensors(graph, graph.add("UniSliderPick", slider=slider, value=0.5))
    assert torch.equal(actual[0].movedim(-1, 0), read_photo(VERSION_1_SLIDER / "frames/001.png"))
    assert (
        "old"
        in server.request_json("/object_info/UniSliderLoad")["UniSliderLoad"]["input"]["optional"]["directory"][1][
            "options"
        ]
    )


def test_slider_outside_output_is_refused(server):
    graph = Graph()
    graph.add("UniSliderLoad", directory=str(VERSION_1_SLIDER))
    with pytest.raises(NodeError, match="must be a path inside"):
        server.run(graph)


def test_file_version_changes_when_lora_is_replaced(server):
    path = server.base_directory / "models/loras/versioned.safetensors"
    path.write_bytes(b"first")
    initial_versions = server.request_json("/unislider/file_versions", [path.name])
    assert server.request_json("/unislider/file_versions", [path.name]) == initial_versions
    path.write_bytes(b"second")
    assert server.request_json("/unislider/file_versions", [path.name]) != initial_versions


def test_file_outside_input_and_loras_has_no_version(server):
    names = ["../log.txt", "../../log.txt", str(server.base_directory / "log.txt")]
    assert not any(any(versions) for _, versions in server.request_json("/unislider/file_versions", names))
