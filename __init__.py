"""ComfyUI's entry point."""

from typing import Any

WEB_DIRECTORY = "nodes/web"


async def comfy_entrypoint() -> Any:
    from .nodes.extension import UniSliderExtension

    return UniSliderExtension()
