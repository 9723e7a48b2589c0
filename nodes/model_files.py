"""What the graph states about a backbone's inputs, and their tensors do not: variants' file names, and an identity."""

import hashlib
import json
import uuid
from functools import cache
from pathlib import Path
from typing import Any

import folder_paths
from comfy_execution.graph import DynamicPrompt
from comfy_execution.graph_utils import is_link

from ..unislider_core.storage.files import compute_sampled_digest

MODEL_FILE_SUFFIXES = (".safetensors", ".sft", ".gguf", ".ckpt", ".pt", ".pth", ".bin")


def find_model_file_names(model: Any, prompt: DynamicPrompt, node_id: str) -> tuple[str, list[str]]:
    """Return the names of the transformer, or "", and of the LoRAs upstream of the `model` input of `node_id`."""
    lora_names: list[str] = []
    link = prompt.get_node(node_id)["inputs"]["model"]
    while is_link(link):
        node_inputs = prompt.get_node(link[0])["inputs"]
        names = list(filter(_is_model_file_name, node_inputs.values()))
        link = node_inputs.get("model")
        if names and not is_link(link):
            return names[0], lora_names
        lora_names += names
    # A switch node or a linked file name ends the search. The stock loaders also record their arguments.
    loader_call = getattr(model, "cached_patcher_init", None)
    return Path(str(loader_call[1][0])).name if loader_call and loader_call[1] else "", lora_names


def describe_upstream_nodes(prompt: DynamicPrompt, node_id: str) -> str:
    """Hash the upstream nodes' types and inputs, as ComfyUI's cache does, with files' contents for their names."""

    @cache
    def hash_node(upstream_id: str) -> str:
        node = prompt.get_node(upstream_id)
        return hashlib.sha256(_serialize([node["class_type"], describe_value(node["inputs"])]).encode()).hexdigest()

    def describe_value(value: Any) -> Any:
        if is_link(value) and prompt.has_node(value[0]):
            return hash_node(value[0]), value[1]
        if isinstance(value, dict):
            return {key: describe_value(item) for key, item in value.items()}
        if _is_model_file_name(value):
            paths = {folder_paths.get_full_path(kind, value) for kind in folder_paths.folder_names_and_paths}
            return sorted(compute_sampled_digest([Path(path)]) for path in paths if path) or value
        return value

    return _serialize([describe_value(prompt.get_node(node_id)["inputs"][name]) for name in ("model", "clip", "vae")])


def _serialize(description: Any) -> str:
    """A loop node may put a MODEL or a tensor in place of a link. Such a value cannot be shown to equal any other."""
    return json.dumps(description, sort_keys=True, default=lambda _: uuid.uuid4().hex)


def _is_model_file_name(value: Any) -> bool:
    return isinstance(value, str) and value.endswith(MODEL_FILE_SUFFIXES)
