"""Load Adapter, Apply Strength and LoRA Axis, in a real ComfyUI."""

import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.comfy_server import Graph, NodeError, requires_gguf
from tests.support.graphs import (
    ADAPTER_NAME,
    MAX_FRAME_ERROR,
    add_comfy_backbone,
    add_miniature_backbone,
    add_raw_edit,
    add_slider,
    add_stock_edit,
    get_output_link,
)


@pytest.mark.parametrize(
    ("adapter", "node_type", "inputs"),
    [
        (ADAPTER_NAME, "UniSliderApplyStrength", {"strength": 0.4}),
        ("adapter-shared.safetensors", "UniSliderApplyStrength", {"strength": 0.4}),
        (ADAPTER_NAME, "LoraLoaderModelOnly", {"strength_model": 0.6}),
    ],
)
def test_stock_sampler_with_the_adapter_matches_edit(server, small_image, adapter, node_type, inputs):
    graph = Graph()
    components = graph.add_klein_loaders()
    image_link = server.add_image_input(graph, small_image)
    file_input = "lora_name" if node_type == "LoraLoaderModelOnly" else "adapter"
    model = graph.add(node_type, model=components["model"], **inputs, **{file_input: adapter})
    expected, actual = server.compute_tensors(
        graph,
        add_raw_edit(graph, add_comfy_backbone(graph, components, adapter), image_link, small_image, 0.4),
        add_stock_edit(graph, components | {"model": model}, image_link),
    )
    assert (actual - expected).abs().max() < MAX_FRAME_ERROR


def render_patched_frames(server, image, unet, offload):
    """Return a slider's frames from a MODEL with a stock LoRA, and the output of GetPatchCount."""
    graph = Graph()
    components = graph.add_klein_loaders(unet)
    model = graph.add(
        "LoraLoaderModelOnly", model=components["model"], lora_name="adapter-shared.safetensors", strength_model=0.05
    )
    model = graph.add("PatchCountingModel", model=model, offload=offload)
    backbone = add_comfy_backbone(graph, components | {"model": model})
    slider = add_slider(graph, backbone, server.add_image_input(graph, image), placement="uniform")
    images = get_output_link(slider, 1)
    probe = graph.add("GetPatchCount", model=model, after=images)
    return server.compute_tensors(graph, images)[0], server.outputs[probe[0]]


@pytest.fixture(scope="module")
def fp32_frames(server, small_image):
    return render_patched_frames(server, small_image, "klein.safetensors", False)[0]


@pytest.mark.parametrize(
    ("unet", "offload"),
    [
        ("flux-2-klein-4b-fp8.safetensors", False),
        ("klein.safetensors", True),
        pytest.param("klein.gguf", False, marks=requires_gguf),
    ],
)
def test_quantised_or_offloaded_model_with_a_lora_is_patched_once(server, small_image, fp32_frames, unet, offload):
    actual, probe_output = render_patched_frames(server, small_image, unet, offload)
    assert (actual - fp32_frames).abs().mean() < 0.1 * (fp32_frames[-1] - fp32_frames[0]).abs().mean()
    assert actual.mean((1, 2, 3)).diff().lt(0).all()
    assert probe_output == {"max_patch_count": [1], "offloaded": [offload]}


@pytest.fixture(scope="module")
def shallow_file_name(server):
    """The name of a transformer and of its adapter without single-stream blocks, which halves the tracing."""
    for path in ("diffusion_models/klein.safetensors", f"loras/{ADAPTER_NAME}"):
        path = server.base_directory / "models" / path
        weights = {key: weight for key, weight in load_file(path).items() if not re.search(r"single_\w*blocks", key)}
        save_file(weights, path.with_name("shallow.safetensors"))
    return "shallow.safetensors"


@pytest.mark.parametrize("node_type", ["UniSliderEdit", "UniSliderApplyStrength"])
def test_adapter_acts_on_a_compiled_model_without_recompiling(server, small_image, shallow_file_name, node_type):
    def render_frame(strength, is_compiled):
        graph = Graph()
        components = graph.add_klein_loaders(shallow_file_name)
        image_link = server.add_image_input(graph, small_image)
        if is_compiled:
            components["model"] = graph.add("CompiledModel", model=components["model"])
        if node_type == "UniSliderEdit":
            backbone = add_comfy_backbone(graph, components, shallow_file_name)
            edit = add_raw_edit(graph, backbone, image_link, small_image, strength)
        else:
            model = graph.add(node_type, model=components["model"], adapter=shallow_file_name, strength=strength)
            edit = add_stock_edit(graph, components | {"model": model}, image_link)
        probe = graph.add("GetCompiledGraphCount", after=edit)
        return server.compute_tensors(graph, edit)[0], server.outputs[probe[0]]["graph_count"][0]

    expected, _ = render_frame(0.6, is_compiled=False)
    full_edit, _ = render_frame(1, is_compiled=True)  # traces a graph without hooks
    _, expected_graph_count = render_frame(0.2, is_compiled=True)
    actual, graph_count = render_frame(0.6, is_compiled=True)
    assert (actual - expected).abs().max() < MAX_FRAME_ERROR
    assert (actual - full_edit).abs().max() > 0.01
    assert graph_count == expected_graph_count >= 2


@pytest.mark.parametrize("failure_mode", ["none", "error", "cancel"])
def test_stock_sampler_is_unchanged_after_an_edit(server, small_image, failure_mode):
    def render_stock_edit():
        graph = Graph()
        image_link = server.add_image_input(graph, small_image)
        return server.compute_tensors(graph, add_stock_edit(graph, graph.add_klein_loaders(), image_link, "Add fog"))[0]

    expected = render_stock_edit()
    graph = Graph()
    components = graph.add_klein_loaders()
    if failure_mode != "none":
        components["model"] = graph.add("FaultInjectingModel", model=components["model"], failure_mode=failure_mode)
    image_link = server.add_image_input(graph, small_image)
    edit = add_raw_edit(graph, add_comfy_backbone(graph, components), image_link, small_image, 0.3)
    graph.add("PreviewImage", images=edit)
    if failure_mode == "none":
        server.run(graph)
    else:
        with pytest.raises(NodeError, match={"error": "injected failure", "cancel": "interrupted"}[failure_mode]):
            server.run(graph)
    assert torch.equal(render_stock_edit(), expected)


@pytest.fixture(scope="module")
def style_lora_name(server):
    """A LoRA with kohya's keys, no metadata and alpha != rank, on every linear layer."""
    models_directory = server.base_directory / "models"
    generator = torch.Generator().manual_seed(0)
    tensors = {}
    for key, weight in load_file(models_directory / "diffusion_models/klein.safetensors").items():
        if weight.ndim == 2:
            name = "lora_unet_" + key.removesuffix(".weight").replace(".", "_")
            tensors[f"{name}.lora_down.weight"] = torch.randn(4, weight.shape[1], generator=generator) * weight.std()
            tensors[f"{name}.lora_up.weight"] = torch.randn(weight.shape[0], 4, generator=generator) / 4
            tensors[f"{name}.alpha"] = torch.tensor(2.0)
    save_file(tensors, models_directory / "loras/style.safetensors")
    return "style.safetensors"


def test_lora_axis_matches_the_stock_lora_loader(server, small_image, style_lora_name):
    graph = Graph()
    components = graph.add_klein_loaders()
    image_link = server.add_image_input(graph, small_image)
    backbone = add_comfy_backbone(graph, components, None)
    backbone = graph.add("UniSliderLoraAxis", backbone=backbone, lora=style_lora_name, lora_scale=-1.5)
    edit = add_raw_edit(graph, backbone, image_link, small_image, 0.6)
    graph[edit[0]]["inputs"]["instruction"] = ""
    model = graph.add("LoraLoaderModelOnly", model=components["model"], lora_name=style_lora_name, strength_model=-0.9)
    actual, expected = server.compute_tensors(
        graph, edit, add_stock_edit(graph, components | {"model": model}, image_link, "keep the image the same")
    )
    assert (actual - expected).abs().max() < MAX_FRAME_ERROR
    assert (actual.movedim(-1, 1) - small_image).abs().mean() > 0.02


def test_load_adapter_points_to_lora_axis_for_a_lora_without_metadata(server, small_image, style_lora_name):
    graph = Graph()
    backbone = add_comfy_backbone(graph, graph.add_klein_loaders(), style_lora_name)
    slider = add_slider(graph, backbone, server.add_image_input(graph, small_image), frames=2)
    assert "LoRA Axis" in " ".join(server.run(graph)[slider[0]]["unislider"][0]["warnings"])


def test_replaced_adapter_file_is_read_again(server, small_image):
    path = server.base_directory / "models/loras/retrained.safetensors"
    shutil.copy(path.with_name(ADAPTER_NAME), path)
    graph = Graph()
    backbone = graph.add("UniSliderLoadAdapter", backbone=add_miniature_backbone(graph), adapter=path.name)
    edit = add_raw_edit(graph, backbone, server.add_image_input(graph, small_image), small_image, 0)
    (before,) = server.compute_tensors(graph, edit)
    save_file({key: 0 * value for key, value in load_file(path).items()}, path)
    assert server.compute_tensors(graph, edit)[0].mean() < 0.5 * before.mean()
