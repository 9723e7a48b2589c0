"""AdaptiveSlider and Pick, in a real ComfyUI."""

import pytest
import torch
from PIL import ExifTags, Image
from safetensors.torch import save_file

from tests.support.comfy_server import Graph, NodeError
from tests.support.graphs import add_comfy_backbone, add_miniature_backbone, add_slider, get_output_link
from tests.support.references import resize_image
from unislider_core import to_image


def test_pick_outputs_24_megapixel_retouch_at_full_size(server, source_image):
    large_image = resize_image(source_image, 400, 600).movedim(0, -1).repeat(1, 10, 10, 1)
    rows, columns = slice(1000, 2000), slice(4800, None)
    mask = torch.zeros(1, 4000, 6000)
    mask[:, rows, columns] = 1
    graph = Graph()
    image_link = server.add_tensor_input(graph, large_image)
    mask_link = server.add_tensor_input(graph, mask)
    slider = add_slider(graph, add_miniature_backbone(graph), image_link, mask=mask_link, frames=5)
    picked = graph.add("UniSliderPick", slider=slider, value=0.75)
    image, change_mask = server.compute_tensors(graph, picked, get_output_link(picked, 1))
    assert (image[:, rows, columns] != large_image[:, rows, columns]).any(-1).float().mean() > 0.95
    assert change_mask[:, rows, columns].mean() > 0.7
    image[:, rows, columns] = large_image[:, rows, columns]
    change_mask[:, rows, columns] = 0
    assert torch.equal(image, large_image)
    assert change_mask.max() == 0
    assert "within 1 GB" in " ".join(server.outputs[slider[0]]["unislider"][0]["warnings"])


@pytest.mark.parametrize(("axis", "is_morph"), [("auto", True), ("velocity", False)])
def test_slider_without_adapter_takes_4_passes_unless_axis_is_velocity(server, small_image, axis, is_morph):
    graph = Graph()
    components = graph.add_klein_loaders()
    model = graph.add("RenamedModel", model=components["model"], name=f"{axis}.safetensors")  # resets the count
    components |= {"model": graph.add("PassCountingModel", model=model), "axis": axis}
    slider = add_slider(graph, add_comfy_backbone(graph, components, None), server.add_image_input(graph, small_image))
    probe = graph.add("GetPassCount", after=graph.add("UniSliderPick", slider=slider, value=0.3))
    outputs = server.run(graph)
    assert outputs[slider[0]]["unislider"][0]["stops"][1]["blended"] == is_morph
    assert (outputs[probe[0]]["pass_count"] == [4]) == is_morph


def test_load_backbone_takes_axis(server, small_image):
    graph = Graph()
    backbone = graph.add("UniSliderLoadBackbone", model="miniature", axis="morph")
    slider = add_slider(graph, backbone, server.add_image_input(graph, small_image))
    assert [stop["blended"] for stop in server.run(graph)[slider[0]]["unislider"][0]["stops"]] == [False, True, False]


def test_mask_follows_exif_orientation(server, source_image):
    alpha = torch.ones(1, 300, 451)
    alpha[:, :150, :200] = 0
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated_image = to_image(torch.cat([source_image, alpha]).rot90(1, (1, 2)))
    rotated_image.save(server.base_directory / "input/rotated.png", exif=exif)
    graph = Graph()
    image = graph.add("LoadImage", image="rotated.png")
    slider = add_slider(
        graph, add_miniature_backbone(graph), image, mask=get_output_link(image, 1), align=True, frames=2
    )
    (frames,) = server.compute_tensors(graph, get_output_link(slider, 1))
    is_changed = (frames[-1].movedim(-1, 0) - source_image).abs().amax(0) > 1e-6
    assert not is_changed[alpha[0] == 1].any()
    assert is_changed[alpha[0] == 0].float().mean() > 0.9


def test_references_change_the_frames(server, small_image):
    graph = Graph()
    backbone = add_miniature_backbone(graph)
    image = server.add_image_input(graph, small_image)
    references = server.add_image_input(graph, 1 - small_image)
    sliders = [add_slider(graph, backbone, image, frames=2, **inputs) for inputs in ({}, {"references": references})]
    assert not torch.equal(*server.compute_tensors(graph, *(get_output_link(slider, 1) for slider in sliders)))


def add_stable_diffusion_adapter(server, graph):
    weights = {
        "lora_unet_down_blocks_0_x.lora_down.weight": torch.ones(1, 8),
        "lora_unet_down_blocks_0_x.lora_up.weight": torch.ones(8, 1),
    }
    save_file(weights, server.base_directory / "models/loras/sd.safetensors")
    return add_comfy_backbone(graph, graph.add_klein_loaders(), "sd.safetensors")


def add_backbone_with_components(graph, **components):
    return add_comfy_backbone(graph, graph.add_klein_loaders() | components)


# case: (input name, function of the server and the graph that returns its value, expected message)
INVALID_INPUTS = {
    "empty mask": (
        "mask",
        lambda _, graph: get_output_link(graph.add("LoadImage", image="cat.jpg"), 1),
        "The mask is empty",
    ),
    "mask shape": (
        "mask",
        lambda server, graph: server.add_tensor_input(graph, torch.ones(1, 64, 64)),
        "(?=.*64 x 64)(?=.*451 x 300)",
    ),
    "empty instruction": ("instruction", lambda *_: " ", "instruction.*empty"),
    "long instruction": ("instruction", lambda *_: "fog " * 600, "2000"),
    "no change": ("instruction", lambda *_: "keep the image the same", "The edit changes nothing"),
    "batch": (
        "image",
        lambda server, graph: server.add_tensor_input(graph, torch.ones(2, 32, 32, 3)),
        "use UniSlider Edit for a batch",
    ),
    "adapter": ("backbone", add_stable_diffusion_adapter, "Stable Diffusion"),
    "vae": ("backbone", lambda _, graph: add_backbone_with_components(graph, vae=graph.add("Flux1VAE")), "flux2-vae"),
    "text encoder": (
        "backbone",
        lambda _, graph: add_backbone_with_components(graph, clip=get_output_link(graph.add("SmallQwen"), 1)),
        "(?i)text encoder",
    ),
    "module as distance": (
        "distance",
        lambda _, graph: graph.add("AnyText", text="json:JSONDecoder"),
        "must be one of",
    ),
}


@pytest.mark.parametrize(("name", "make_value", "message"), INVALID_INPUTS.values(), ids=INVALID_INPUTS)
def test_invalid_input_raises_one_line_error(server, source_image, name, make_value, message):
    graph = Graph()
    inputs = {"backbone": add_miniature_backbone(graph), "image": server.add_image_input(graph, source_image)}
    add_slider(graph, **inputs | {name: make_value(server, graph)})
    with pytest.raises(NodeError, match=message) as exception_info:
        server.run(graph)
    assert "\n" not in str(exception_info.value)
