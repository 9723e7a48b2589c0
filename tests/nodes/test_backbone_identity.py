"""The identity of a backbone on ComfyUI's MODEL, CLIP and VAE."""

import shutil

import pytest

from tests.support.comfy_server import Graph, NodeError
from tests.support.graphs import ADAPTER_NAME, add_comfy_backbone, get_output_link


def get_identity(server, graph, components):
    node = graph.add("DescribeBackbone", backbone=add_comfy_backbone(graph, components, None))
    return server.run(graph)[node[0]]["backbone"][0]["identity"]


def get_identity_with_lora(server, name, strength=1.0, graph=None):
    graph = graph or Graph()
    components = graph.add_klein_loaders()
    model = graph.add("LoraLoaderModelOnly", model=components["model"], lora_name=name, strength_model=strength)
    return get_identity(server, graph, components | {"model": model})


def test_every_upstream_change_gives_another_digest(server):
    graph = Graph()
    components = graph.add_klein_loaders()
    changes = [
        {},
        {"model": graph.add_klein_loaders("flux-2-klein-4b-fp8.safetensors")["model"]},
        {"vae": graph.add("VAELoader", vae_name="flux2-vae.safetensors")},
        {"clip": graph.add("CLIPSetLastLayer", clip=components["clip"], stop_at_clip_layer=-2)},
        {"model": graph.add("ModelSamplingAuraFlow", model=components["model"], shift=3)},
        {"reference_method": "index_timestep_zero"},
    ]
    identities = [get_identity(server, Graph(graph), components | change) for change in changes]
    identities += [get_identity_with_lora(server, ADAPTER_NAME, strength) for strength in (1.0, 0.5)]
    assert len({identity["patches_digest"] for identity in identities}) == len(identities)
    assert identities[0]["precision"] == "fp32"
    assert identities[0]["model_fingerprint"] is None


def test_digest_follows_file_contents_not_names_or_node_ids(server):
    directory = server.base_directory / "models/loras"
    copy_path = shutil.copy(directory / ADAPTER_NAME, directory / "copy.safetensors")
    shifted_graph = Graph()
    shifted_graph.add("AnyText", text="unused")
    original = get_identity_with_lora(server, ADAPTER_NAME)
    assert get_identity_with_lora(server, copy_path.name, graph=shifted_graph) == original
    assert get_identity_with_lora(server, "adapter-shared.safetensors") != original


def test_backbone_that_a_node_expands_to_has_the_identity_of_the_same_graph(server):
    def get_expanded_identity(unet_name):
        graph = Graph()
        node = graph.add("DescribeBackbone", backbone=graph.add("ExpandedBackbone", unet_name=unet_name))
        return server.run(graph)[node[0]]["backbone"][0]["identity"]

    graph = Graph()
    expected = get_identity(server, graph, graph.add_klein_loaders())
    assert get_expanded_identity("klein.safetensors") == expected
    assert get_expanded_identity("flux-2-klein-4b-fp8.safetensors")["patches_digest"] != expected["patches_digest"]


def test_stock_qwen_file_without_lightning_lora_is_rejected(server):
    graph = Graph()
    qwen = graph.add("SmallQwen")
    name = graph.add("AnyText", text="qwen_image_edit_2509_fp8_e4m3fn.safetensors")
    model = graph.add("RenamedModel", model=qwen, name=name)
    with pytest.raises(NodeError, match="without its Lightning LoRA"):
        get_identity(server, graph, {"model": model, "clip": get_output_link(qwen, 1), "vae": get_output_link(qwen, 2)})
