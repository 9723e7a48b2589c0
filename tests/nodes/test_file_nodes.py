"""Edit Directory and Load, in a real ComfyUI."""

import shutil

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from tests.support.comfy_server import Graph, NodeError
from tests.support.commands import SOURCE_IMAGE_PATH
from tests.support.graphs import FAST_INPUTS, add_miniature_backbone, add_slider
from tests.support.image_files import COPYRIGHT, make_master_samples, read_16_bit_samples, read_copyright, write_master
from tests.support.paths import REPOSITORY_ROOT
from unislider_core import read_photo

VERSION_1_SLIDER = REPOSITORY_ROOT / "tests/data/formats/slider-v1"


def run_edit_directory(server, **inputs):
    """Return the lines that the node displays."""
    graph = Graph()
    defaults = {"directory": "shoot", "instruction": "Make it night", "value": 1, "folder_prefix": "batches"}
    inputs = defaults | {"format": "png"} | FAST_INPUTS | inputs
    node_id = graph.add("UniSliderEditDirectory", backbone=add_miniature_backbone(graph), **inputs)[0]
    return server.run(graph)[node_id]["text"]


@pytest.fixture(scope="module")
def batch(server):
    """The output directory and the displayed lines of a batch."""
    directory = server.base_directory / "input/shoot"
    directory.mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(SOURCE_IMAGE_PATH).resize((90, 60)).save(directory / "phone.jpg", exif=exif)
    write_master(directory / "master.tif", make_master_samples())
    (directory / "broken.png").write_bytes(b"junk")
    lines = run_edit_directory(server)
    (output_directory,) = (server.base_directory / "output/batches").iterdir()
    return output_directory, lines


def test_phone_photo_is_saved_upright_under_its_name(batch):
    assert Image.open(batch[0] / "phone.png").size == (60, 90)


def test_master_keeps_depth_and_copyright(batch):
    assert np.any(read_16_bit_samples(batch[0] / "master.png") % 257)
    assert read_copyright(batch[0] / "master.png") == COPYRIGHT


def test_failure_is_displayed(batch):
    assert batch[1][1].startswith("broken.png: Cannot decode")


def test_second_queue_resumes(server, batch):
    (batch[0] / "phone.png").unlink()
    expected = f"Saved 2 of 3 images in output/batches/{batch[0].name} (1 from an earlier run)"
    assert run_edit_directory(server)[0] == expected


def test_other_inputs_get_another_directory(server, batch):
    summary = run_edit_directory(server, value=0)[0]
    assert summary.startswith("Saved 2 of 3")
    assert batch[0].name not in summary


@pytest.mark.parametrize("name", ["directory", "masks", "folder_prefix"])
@pytest.mark.parametrize("path", ["../models", "{base}/models"])
def test_path_outside_its_root_is_refused(server, name, path):
    with pytest.raises(NodeError, match=f"{name} must be a path inside"):
        run_edit_directory(server, **{name: path.format(base=server.base_directory)})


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
        in server.request_json("/object_info/UniSliderLoad")["UniSliderLoad"]["input"]["required"]["directory"][1][
            "options"
        ]
    )


def test_slider_outside_output_is_refused(server):
    graph = Graph()
    graph.add("UniSliderLoad", directory=str(VERSION_1_SLIDER))
    with pytest.raises(NodeError, match="must be a path inside"):
        server.run(graph)
