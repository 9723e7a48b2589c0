"""Keeps the latest prompt's sliders when ComfyUI's cache evicts them, so that a pick never renders one again.

When free RAM is under its headroom, the default cache evicts entries that the running prompt uses: first those of
512 MiB or more, and then all others. So a slider's entry holds no batch of frames, and a provider keeps the entry.
"""

from typing import Any

from comfy_api.latest import Caching, io
from server import PromptServer

SLIDER_NODE_IDS = ("UniSliderAdaptiveSlider", "UniSliderMorph", "UniSliderLoad")
FRAMES_NODE_ID = "UniSliderFrames"
IMAGES_OUTPUT_INDEX = 1


class SliderNode(io.ComfyNode):
    """A node of `SLIDER_NODE_IDS`. ComfyUI runs the evicted ancestors of a cached output node, except lazy ones."""

    @classmethod
    def check_lazy_status(cls, **arguments: Any) -> list[str]:
        return list(arguments)

    @staticmethod
    def make_inputs_lazy(*node_inputs: Any) -> list[Any]:
        for node_input in node_inputs:
            node_input.lazy = True
        return list(node_inputs)


class SliderCacheProvider(Caching.CacheProvider):
    def __init__(self) -> None:
        self._entries_by_node_id: dict[str, tuple[Any, Any]] = {}  # CacheContext, CacheValue

    def should_cache(self, context: Any, value: Any = None) -> bool:
        return context.class_type in SLIDER_NODE_IDS

    async def on_store(self, context: Any, value: Any) -> None:
        self._entries_by_node_id[context.node_id] = (context, value)

    async def on_lookup(self, context: Any) -> Any:
        stored_context, value = self._entries_by_node_id.pop(context.node_id, (None, None))
        if stored_context != context:
            return None
        await self.on_store(context, value)
        return value

    def on_prompt_start(self, prompt_id: str) -> None:
        """Release the sliders of other workflows, which may hold a model."""
        running_items, _ = PromptServer.instance.prompt_queue.get_current_queue_volatile()
        nodes = {(node_id, node.get("class_type")) for item in running_items for node_id, node in item[2].items()}
        self._entries_by_node_id = {
            node_id: (context, value)
            for node_id, (context, value) in self._entries_by_node_id.items()
            if (node_id, context.class_type) in nodes
        }

    def clear_on_free_requests(self, queue: Any) -> None:
        """Release all sliders when the worker takes a request to free ComfyUI's cache, which tells no provider.

        A slider may hold the last reference to a model. If the server's thread released it, ComfyUI's list of loaded
        models would change while the worker unloads them, and the worker would end with an exception.
        """
        get_flags = queue.get_flags

        def get_flags_and_clear(*args: Any, **kwargs: Any) -> dict[str, Any]:
            flags = get_flags(*args, **kwargs)
            if flags.get("free_memory"):
                self._entries_by_node_id = {}
            return flags

        queue.get_flags = get_flags_and_clear


def reroute_images_links(request: dict[str, Any]) -> dict[str, Any]:
    """Make each link from AdaptiveSlider's `images` in a /prompt request come from a Frames node after it.

    The batch is then composed only if it is used, and has its own cache entry.
    """
    prompt = request.get("prompt", {})
    slider_ids = [node_id for node_id, node in prompt.items() if node.get("class_type") == "UniSliderAdaptiveSlider"]
    for inputs in [node.get("inputs", {}) for node in prompt.values()]:
        for name, value in inputs.items():
            if isinstance(value, list) and value[1:] == [IMAGES_OUTPUT_INDEX] and value[0] in slider_ids:
                frames_id = f"{value[0]}_images"
                prompt[frames_id] = {"class_type": FRAMES_NODE_ID, "inputs": {"slider": [value[0], 0]}}
                inputs[name] = [frames_id, 0]
    return request
