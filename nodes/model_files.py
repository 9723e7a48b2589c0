"""What the graph states about a backbone's inputs, and their tensors do not: variants' file names, and an identity."""

import hashlib
import json
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import folder_paths
from comfy_execution.graph_utils import is_link

from ..unislider_core.storage.files import compute_sampled_digest

MODEL_FILE_SUFFIXES = (".safetensors", ".sft", ".gguf", ".ckpt", ".pt", ".pth", ".bin")


@dataclass(frozen=True)
class ModelFileNames:
    transformer: str  # empty if no loader names it
    loras: tuple[str, ...]
    digest: str  # identifies everything upstream of the MODEL, the CLIP and the VAE


def find_model_file_names(model: Any, prompt: dict[str, Any], node_id: str) -> ModelFileNames:
    """Follow the `model` links upstream from the node `node_id` in the API-format graph `prompt`."""
    loras: list[str] = []
    digest = _compute_upstream_digest(prompt, node_id)
    link = prompt.get(node_id, {}).get("inputs", {}).get("model")
    while is_link(link) and link[0] in prompt:
        node_inputs = prompt[link[0]]["inputs"]
        names = [value for value in node_inputs.values() if str(value).endswith(MODEL_FILE_SUFFIXES)]
        link = node_inputs.get("model")
        if is_link(link):
            loras += names
        elif names:
            return ModelFileNames(names[0], tuple(loras), digest)
    # A switch node or a linked file name ends the search. The stock loaders also record their arguments.
    loader_call = getattr(model, "cached_patcher_init", None)
    name = Path(str(loader_call[1][0])).name if loader_call and loader_call[1] else ""
    return ModelFileNames(name, tuple(loras), digest)


def _compute_upstream_digest(prompt: dict[str, Any], node_id: str) -> str:
    """Hash the upstream nodes' types and inputs, as ComfyUI's cache does, with files' contents for their names."""
    if node_id not in prompt:  # another node created it at run time, so it cannot be shown to equal any other
        return uuid.uuid4().hex

    @cache
    def hash_node(upstream_id: str) -> str:
        description = [prompt[upstream_id]["class_type"], describe_value(prompt[upstream_id]["inputs"])]
        return hashlib.sha256(json.dumps(description, sort_keys=True, default=str).encode()).hexdigest()

    def describe_value(value: Any) -> Any:
        if is_link(value) and value[0] in prompt:
            return hash_node(value[0]), value[1]
        if isinstance(value, dict):
            return {key: describe_value(item) for key, item in value.items()}
        if isinstance(value, str) and value.endswith(MODEL_FILE_SUFFIXES):
            paths = {folder_paths.get_full_path(kind, value) for kind in folder_paths.folder_names_and_paths}
            return sorted(compute_sampled_digest([Path(path)]) for path in paths if path) or value
        return value

    return json.dumps([describe_value(prompt[node_id]["inputs"][name]) for name in ("model", "clip", "vae")])
