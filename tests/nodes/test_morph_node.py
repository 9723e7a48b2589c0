"""UniSlider Morph, in a real ComfyUI."""

import pytest
import torch
from PIL import Image

from tests.support.comfy_server import Graph, NodeError
from tests.support.graphs import IMAGE_SIZE, INSTRUCTION
from tests.support.references import resize_image
from unislider_core import read_photo

FAST_INPUTS = {"frames": 2, "distance": "rmse"}


def pick_frames(server, graph, image, edited, values, **inputs):
    """Return the frames [3, H, W] at `values`."""
    slider = graph.add(
        "UniSliderMorph", image=server.add_image_input(graph, image), edited=edited, **FAST_INPUTS | inputs
    )
    picks = [graph.add("UniSliderPick", slider=slider, value=value) for value in values]
    return [frame[0].movedim(-1, 0) for frame in server.compute_tensors(graph, *picks)]


def test_one_edit_gives_frames_between_photo_and_edit(server, small_image):
    graph = Graph()
    edited = server.add_image_input(graph, 0.5 * small_image)
    first, middle, last = pick_frames(server, graph, small_image, edited, (0, 0.5, 1))
    assert torch.equal(first, small_image)
    assert 0.6 < middle.mean() / small_image.mean() < 0.9
    assert (last - 0.5 * small_image).abs().max() < 1 / 255


@pytest.mark.parametrize("is_list", [False, True], ids=["batch", "list of two sizes"])
def test_frames_pass_through_each_edit(server, small_image, is_list):
    red_image, blue_image = (
        small_image * torch.tensor(gains)[:, None, None] for gains in ([1, 0.5, 0.5], [0.5, 0.5, 1])
    )
    graph = Graph()
    edited = server.add_image_input(graph, red_image, blue_image)
    if is_list:
        first = server.add_image_input(graph, resize_image(red_image, 96, 120))
        edited = graph.add("MakeImageList", first=first, second=server.add_image_input(graph, blue_image))
    *frames, last = pick_frames(server, graph, small_image, edited, (0.3, 0.4, 0.5, 0.6, 1))
    assert (last - blue_image).abs().max() < 1 / 255
    assert min(frame[2].mean() for frame in frames) < 0.65 * small_image[2].mean()  # only the first edit lowers blue


def test_mask_confines_edit(server, small_image):
    mask = torch.zeros(1, *IMAGE_SIZE)
    mask[:, :, 40:] = 1
    graph = Graph()
    edited = server.add_image_input(graph, 0.5 * small_image)
    (frame,) = pick_frames(server, graph, small_image, edited, [0.7], mask=server.add_tensor_input(graph, mask))
    assert torch.equal(frame[..., :40], small_image[..., :40])
    assert frame[..., 56:].mean() < 0.8 * small_image[..., 56:].mean()


@pytest.mark.parametrize(
    ("width", "message"), [(80, "identical.*its edit to edited"), (60, "60 x 64 and the photo is 80 x 64.*within 10%")]
)
def test_invalid_pair_raises_error(server, small_image, width, message):
    graph = Graph()
    with pytest.raises(NodeError, match=message):
        pick_frames(server, graph, small_image, server.add_image_input(graph, small_image[..., :width]), [0.5])


def test_batch_of_photos_names_input_to_connect(server, small_image):
    graph = Graph()
    batch = server.add_image_input(graph, small_image, 0.5 * small_image)
    graph.add("UniSliderMorph", image=batch, edited=batch)
    with pytest.raises(NodeError, match="connect a batch of edits to edited"):
        server.run(graph)


def test_stock_graph_with_its_own_sampler_feeds_morph(server, small_image):
    graph = Graph()
    model, clip, vae = graph.add_klein_loaders().values()
    image = server.add_image_input(graph, small_image)
    positive = graph.add_reference_conditioning(clip, vae, image, INSTRUCTION)
    latents = graph.add(
        "KSampler",
        model=model,
        positive=positive,
        negative=graph.add_reference_conditioning(clip, vae, image, "keep the image the same"),
        latent_image=graph.add("EmptyFlux2LatentImage", batch_size=1, height=IMAGE_SIZE[0], width=IMAGE_SIZE[1]),
        **{"seed": 1, "steps": 6, "cfg": 1.3, "sampler_name": "dpmpp_2m", "scheduler": "beta", "denoise": 1},
    )
    edited = graph.add("VAEDecode", samples=latents, vae=vae)
    pick = graph.add(
        "UniSliderPick", slider=graph.add("UniSliderMorph", image=image, edited=edited, **FAST_INPUTS), value=0.5
    )
    save = graph.add("SaveImage", images=pick, filename_prefix="morph")
    (edit,) = server.compute_tensors(graph, edited)
    path = server.get_file_path(server.outputs[save[0]]["images"][0])
    assert Image.open(path).size == IMAGE_SIZE[::-1]
    assert 0.25 < (small_image.mean() - read_photo(path).mean()) / (small_image.mean() - edit.mean()) < 0.75
