"""Edit Directory, in a real ComfyUI."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support.comfy_server import Graph, NodeError
from tests.support.commands import SOURCE_IMAGE_PATH, read_files
from tests.support.graphs import ADAPTER_NAME, FAST_INPUTS, add_comfy_backbone, add_miniature_backbone
from tests.support.image_files import COPYRIGHT, make_master_samples, read_16_bit_samples, read_copyright, write_master


def run_node(server, graph=None, backbone=None, **inputs):
    graph = graph or Graph()
    defaults = {"directory": "shoot", "instruction": "Make it night", "value": 1, "folder_prefix": "batches"}
    inputs = defaults | {"format": "auto"} | FAST_INPUTS | inputs
    node_id = graph.add("UniSliderEditDirectory", backbone=backbone or add_miniature_backbone(graph), **inputs)[0]
    return server.run(graph)[node_id]


def run_edit_directory(server, **inputs):
    """Return the lines that the node displays."""
    return run_node(server, **inputs)["text"]


@pytest.fixture(scope="module")
def batch(server):
    """The output directory and the displayed lines of a batch."""
    directory = server.base_directory / "input/shoot"
    directory.mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (51.0, 30.0, 0.0)}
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


def test_results_are_previewed(server, batch):
    output = run_node(server)
    assert [Image.open(server.get_file_path(image)).size for image in output["images"]] == [(64, 48), (60, 90)]


def test_no_stock_preview_is_sent(server, batch):
    run_edit_directory(server, seed=1)
    assert "preview" not in [event["type"] for event in server.events]


def test_another_lora_on_the_model_gives_new_results(server, batch):
    def run_with_lora(strength):
        graph = Graph()
        components = graph.add_klein_loaders()
        model = graph.add(
            "LoraLoaderModelOnly", model=components["model"], lora_name=ADAPTER_NAME, strength_model=strength
        )
        backbone = add_comfy_backbone(graph, components | {"model": model})
        output = run_node(server, graph, backbone, directory="shoot/phone.jpg", folder_prefix="loras")
        return server.get_file_path(output["images"][0]).read_bytes()

    assert run_with_lora(0.1) != run_with_lora(0.4)


def test_another_value_and_delivery_take_no_render(server, batch):
    def run_on_morph_axis(**inputs):
        graph = Graph()
        backbone = graph.add("UniSliderLoadBackbone", model="miniature", axis="morph")
        inputs |= {"directory": "shoot/phone.jpg", "folder_prefix": "morphs"}
        output = run_node(server, graph, backbone, **inputs)
        directory = server.base_directory / output["text"][0].partition(" in ")[2]
        return directory, json.loads((directory / "values.json").read_bytes())["photos"][0]["renders"]

    first_directory, first_render_count = run_on_morph_axis(value=0.6)
    first_files = read_files(first_directory)
    directory, render_count = run_on_morph_axis(value=0.45, format="jpeg", long_side=45, review_page=True)
    assert (first_render_count, render_count) == (1, 0)
    assert Image.open(directory / "phone.jpg").size == (30, 45)
    assert (directory / "review.html").is_file()
    assert read_files(first_directory) == first_files


@pytest.mark.parametrize("keep", [False, True])
def test_location_is_kept_only_on_request(server, batch, keep):
    run_edit_directory(server, value=0, folder_prefix=f"location-{keep}", keep_private_metadata=keep)
    (path,) = server.base_directory.glob(f"output/location-{keep}/*/phone.png")
    assert bool(Image.open(path).getexif().get_ifd(ExifTags.IFD.GPSInfo)) == keep
