"""Test-only nodes, which ComfyUI loads as a node pack."""

import gc
from unittest.mock import AsyncMock

from app.subgraph_manager import SubgraphManager

from . import data_flow, memory_probes, model_probes, small_models
from .registry import NODE_CLASS_MAPPINGS

__all__ = ["NODE_CLASS_MAPPINGS", "data_flow", "model_probes"]

small_models.enable_short_prompts()
memory_probes.enable_cleanup_before_unloading()
SubgraphManager.get_blueprint_subgraphs = AsyncMock(return_value={})  # each page load would fetch and parse 90
gc.freeze()  # ComfyUI collects garbage between prompts, and would traverse every object of torch each time
