"""Backbone from Models on ComfyUI's own models, in a real ComfyUI."""

import pytest
import torch.nn.functional as F

from scripts.install_comfyui import COMFYUI_DIRECTORY
from tests.support.comfy_server import Graph, NodeError, requires_gguf
from tests.support.graphs import (
    ADAPTER_NAME,
    IMAGE_SIZE,
    INSTRUCTION,
    MAX_FRAME_ERROR,
    add_comfy_backbone,
    add_raw_edit,
    add_stock_edit,
    get_output_link,
)
from tests.support.references import render_raw_frame
from unislider_core import ModelSettings, load_editor
from unislider_core.model_manager import ModelManager


def add_qwen_loaders(graph):
    model = graph.add("SmallQwen")
    return {"model": model, "clip": get_output_link(model, 1), "vae": get_output_link(model, 2)}


def link_model_file(server, directory_name, name, target_name):
    path = server.base_directory / "models" / directory_name / name
    if not path.exists():
        path.symlink_to(target_name)
    return name


def describe_backbone(server, graph, components):
    node = graph.add("DescribeBackbone", backbone=add_comfy_backbone(graph, components, None))
    return server.run(graph)[node[0]]["backbone"][0]


def test_klein_backbone_matches_diffusers_and_the_stock_graph(server, small_image):
    image = small_image[..., :64]  # the smallest working size, because the stock VAE is slow
    graph = Graph()
    components = graph.add_klein_loaders(stock_vae=True)
    image_link = server.add_image_input(graph, image)
    backbone = add_comfy_backbone(graph, components)
    edits = [add_raw_edit(graph, backbone, image_link, image, strength) for strength in (1, 0.4)]
    stock_link = graph.add_reference_edit(*components.values(), image_link, INSTRUCTION, image.shape[1:])
    frames = server.compute_tensors(graph, stock_link, *edits)
    stock_edit, full_edit, partial_edit = (frame.movedim(-1, 1) for frame in frames)
    diffusers_editor = load_editor(
        ModelSettings(str(server.base_directory / "models/diffusion_models/klein.safetensors"), "fp32"),
        server.base_directory / "models/loras" / ADAPTER_NAME,
        model_manager=ModelManager("cpu", COMFYUI_DIRECTORY / "models"),
    )
    assert (full_edit - stock_edit).abs().max() < MAX_FRAME_ERROR
    assert (full_edit - render_raw_frame(diffusers_editor, image, INSTRUCTION, 1.0)).abs().max() < MAX_FRAME_ERROR
    assert (partial_edit - render_raw_frame(diffusers_editor, image, INSTRUCTION, 0.4)).abs().max() < MAX_FRAME_ERROR
    assert (partial_edit - full_edit).abs().max() > 0.01


@pytest.mark.parametrize("reference_method", ["index", "index_timestep_zero"])
def test_qwen_backbone_matches_the_stock_graph(server, small_image, reference_method):
    image = small_image[..., :64]
    graph = Graph()
    components = add_qwen_loaders(graph)
    image_link = server.add_image_input(graph, image)
    # The text encoder takes 384 x 384 pixels. The stock node would resize with another filter than the pack's.
    large_link = server.add_image_input(
        graph, *F.interpolate(image[None], 384, mode="bicubic", antialias=True).clamp(0, 1)
    )
    source = graph.add("VAEEncode", pixels=image_link, vae=components["vae"])
    positive = graph.add("TextEncodeQwenImageEditPlus", clip=components["clip"], prompt=INSTRUCTION, image1=large_link)
    positive = graph.add("ReferenceLatent", conditioning=positive, latent=source)
    if reference_method != "index":
        positive = graph.add(
            "FluxKontextMultiReferenceLatentMethod", conditioning=positive, reference_latents_method=reference_method
        )
        components["reference_method"] = reference_method
    model = graph.add("ModelSamplingAuraFlow", model=components["model"], shift=3)
    options = {"seed": 0, "steps": 4, "cfg": 1, "sampler_name": "euler", "scheduler": "simple", "denoise": 1}
    latent = graph.add("KSampler", model=model, positive=positive, negative=positive, latent_image=source, **options)
    expected, actual = server.compute_tensors(
        graph,
        graph.add("VAEDecode", samples=latent, vae=components["vae"]),
        add_raw_edit(graph, add_comfy_backbone(graph, components, None), image_link, image, 1),
    )
    assert (actual - expected).abs().max() < MAX_FRAME_ERROR < expected.std() / 100


@pytest.mark.parametrize(
    ("model_name", "lora_name", "inputs", "expected_steps", "expected_method"),
    [
        ("qwen_image_edit_2509.safetensors", "lightning.safetensors", {}, 4, None),
        ("repacked-2511.safetensors", "Lightning-8steps-V1.0.safetensors", {}, 8, "index_timestep_zero"),
        (
            "repacked-2511.safetensors",
            "Lightning-8steps-V1.0.safetensors",
            {"lightning_steps": 4, "reference_method": "index"},
            4,
            "index",
        ),
    ],
)
def test_qwen_variant_is_detected_from_file_names(
    server, model_name, lora_name, inputs, expected_steps, expected_method
):
    graph = Graph()
    components = add_qwen_loaders(graph)
    model = graph.add("RenamedModel", model=components["model"], name=graph.add("AnyText", text=model_name))
    link_model_file(server, "loras", lora_name, ADAPTER_NAME)
    components["model"] = graph.add("LoraLoaderModelOnly", model=model, lora_name=lora_name, strength_model=0)
    description = describe_backbone(server, graph, components | inputs)
    assert description["steps"] == expected_steps
    assert description["method"] == expected_method


def test_klein_kv_file_gets_its_references_at_timestep_zero(server, small_image):
    graph = Graph()
    name = link_model_file(server, "diffusion_models", "flux-2-klein-9b-kv-fp8.safetensors", "klein.safetensors")
    components = graph.add_klein_loaders(name)
    image_link = server.add_image_input(graph, small_image)
    positive = graph.add(
        "FluxKontextMultiReferenceLatentMethod",
        conditioning=graph.add_reference_conditioning(components["clip"], components["vae"], image_link, INSTRUCTION),
        reference_latents_method="index_timestep_zero",
    )
    actual, expected, default_method_edit = server.compute_tensors(
        graph,
        add_raw_edit(graph, add_comfy_backbone(graph, components, None), image_link, small_image, 1),
        graph.add_reference_sampler(components["model"], components["vae"], positive, IMAGE_SIZE, 0),
        add_stock_edit(graph, components, image_link),
    )
    assert (actual - expected).abs().max() < MAX_FRAME_ERROR
    assert (actual - default_method_edit).abs().max() > 0.01


@pytest.mark.parametrize("suffix", [".safetensors", pytest.param(".gguf", marks=requires_gguf)])
def test_klein_base_file_is_rejected(server, suffix):
    graph = Graph()
    name = link_model_file(server, "diffusion_models", f"flux-2-klein-base-4b{suffix}", f"klein{suffix}")
    with pytest.raises(NodeError, match=f"{name} is a Klein base model"):
        describe_backbone(server, graph, graph.add_klein_loaders(name))


def test_klein_base_file_with_a_lora_gets_a_warning(server):
    graph = Graph()
    name = link_model_file(server, "diffusion_models", "flux-2-klein-base-4b.safetensors", "klein.safetensors")
    components = graph.add_klein_loaders(name)
    components["model"] = graph.add(
        "LoraLoaderModelOnly", model=components["model"], lora_name=ADAPTER_NAME, strength_model=1
    )
    assert "distillation LoRA" in describe_backbone(server, graph, components)["note"]
