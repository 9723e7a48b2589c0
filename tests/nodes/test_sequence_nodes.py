"""Animate, Grid and Remap, in a real ComfyUI."""

import av
import pytest
import torch

from tests.support.comfy_server import Graph, NodeError
from tests.support.graphs import FAST_INPUTS, add_miniature_backbone, add_slider, get_output_link
from tests.support.references import resize_image


def add_animation(server, graph, source_image, **inputs):
    image = server.add_image_input(graph, source_image)
    slider = add_slider(graph, add_miniature_backbone(graph), image, megapixels=0.004)
    inputs = {"frames": 2, "easing": "linear", "ping_pong": False, "megapixels": 1} | inputs
    return graph.add("UniSliderAnimate", slider=slider, **inputs)


@pytest.mark.parametrize(
    ("image_size", "megapixels", "expected_size"), [((864, 1536), 1, (768, 1364)), ((75, 101), 0, (74, 100))], ids=str
)
def test_animation_can_be_saved_as_mp4(server, source_image, image_size, megapixels, expected_size):
    graph = Graph()
    frames = add_animation(server, graph, resize_image(source_image, *image_size), megapixels=megapixels)
    video = graph.add("CreateVideo", images=frames, fps=24)
    save_id, _ = graph.add("SaveVideo", video=video, filename_prefix="animation", format="mp4", codec="h264")
    outputs = server.run(graph)
    with av.open(server.get_file_path(outputs[save_id]["images"][0])) as container:
        sizes = [(frame.height, frame.width) for frame in container.decode(video=0)]
    assert sizes == [expected_size] * 2
    assert outputs[frames[0]]["text"] == []


def test_ping_pong_accepts_600_frames(server, source_image):
    graph = Graph()
    values = "0, 0.5, 1, " * 200  # 600 frames that need one render
    frames = add_animation(server, graph, resize_image(source_image, 32, 48), values=values, ping_pong=True)
    (batch,) = server.compute_tensors(graph, frames)
    assert len(batch) == 1198


def test_animation_without_exact_equals_pick_past_the_ends(server, small_image):
    graph = Graph()
    frames = add_animation(server, graph, small_image, values="-0.5, 0.3, 1.5", exact=False)
    slider = graph[frames[0]]["inputs"]["slider"]
    picks = [graph.add("UniSliderPick", slider=slider, value=value) for value in (-0.5, 0.3, 1.5)]
    actual, *expected = server.compute_tensors(graph, frames, *picks)
    assert torch.allclose(actual, torch.cat(expected), atol=1e-6)
    assert actual.mean((1, 2, 3)).diff().lt(0).all()
    assert actual[0].mean() > small_image.mean()  # the reverse of "Make it night"


def test_grid_shows_note_of_uneven_slider(server, small_image):
    graph = Graph()
    inputs = {"across": "Make it night", "down": "Add fog", "frames": 3, "budget": 2} | FAST_INPUTS
    backbone = graph.add("UniSliderLoadBackbone", model="miniature", axis="velocity")
    grid = graph.add("UniSliderGrid", backbone=backbone, image=server.add_image_input(graph, small_image), **inputs)
    server.compute_tensors(graph, grid)
    assert "The slider is uneven" in " ".join(server.outputs[grid[0]]["text"])


def test_grid_sheet_holds_cells_beside_labels(server, source_image):
    graph = Graph()
    image = server.add_image_input(graph, resize_image(source_image, 64, 96))
    inputs = {"across": "Make it sepia", "down": "Add fog", "frames": 2} | FAST_INPUTS
    grid = graph.add("UniSliderGrid", backbone=add_miniature_backbone(graph), image=image, **inputs)
    cells, (sheet,) = server.compute_tensors(graph, grid, get_output_link(grid, 1))
    assert torch.equal(sheet[-128:-64, -96:], cells[1])
    assert sheet[:-128].min() < 0.5 < sheet[:-128].mean()  # dark text on a light margin


@pytest.mark.parametrize(
    ("dtype", "channel_count"), [(torch.float32, 3), (torch.float16, 3), (torch.float32, 1)], ids=str
)
def test_remap_selects_evenly_spaced_images(server, dtype, channel_count):
    levels = torch.tensor([0.2, 0.21, 0.22, 0.4, 0.58, 0.6, 0.79, 0.8])
    images = levels[:, None, None, None].expand(8, 32, 32, channel_count).to(dtype)
    graph = Graph()
    remap = graph.add("UniSliderRemap", images=server.add_tensor_input(graph, images), frames=4, distance="rmse")
    assert torch.equal(server.compute_tensors(graph, remap)[0], images[[0, 3, 5, 7]])


def test_remap_takes_list(server):
    images = torch.tensor([0.2, 0.21, 0.4, 0.58, 0.6, 0.8])[:, None, None, None].expand(6, 32, 32, 3)
    graph = Graph()
    first, second = (server.add_tensor_input(graph, half) for half in images.chunk(2))
    image_list = graph.add("MakeImageList", first=first, second=second)
    remap = graph.add("UniSliderRemap", images=image_list, frames=4, distance="rmse")
    assert torch.equal(server.compute_tensors(graph, remap)[0], images[[0, 2, 4, 5]])


def test_remap_names_sizes_that_differ(server):
    graph = Graph()
    first, second = (server.add_tensor_input(graph, torch.rand(1, 32, width, 3)) for width in (32, 48))
    image_list = graph.add("MakeImageList", first=first, second=second)
    with pytest.raises(NodeError, match=r"images must have one size.* 32 x 32 x 3 and 48 x 32 x 3"):
        server.compute_tensors(graph, graph.add("UniSliderRemap", images=image_list, frames=2, distance="rmse"))


def test_remap_passes_fp16_images_to_learned_distance(server, source_image):
    images = torch.stack([resize_image(source_image, 64, 96) * gain for gain in (1, 0.99, 0.6, 0.31, 0.3)]).half()
    graph = Graph()
    image_link = server.add_image_input(graph, *images)
    (actual,) = server.compute_tensors(
        graph, graph.add("UniSliderRemap", images=image_link, frames=3, distance="dinov2")
    )
    assert torch.equal(actual.movedim(-1, 1), images[[0, 2, 4]])
