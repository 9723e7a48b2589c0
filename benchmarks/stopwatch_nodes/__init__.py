"""A node that times the networks inside ComfyUI's own process."""

import runpy
from contextlib import ExitStack
from pathlib import Path
from typing import Any

time_networks = runpy.run_path(str(Path(__file__).resolve().parents[1] / "timing.py"))["time_networks"]
active_timer = ExitStack()
seconds_by_role: list[dict[str, list[float]]] = []


class Stopwatch:
    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"start": ("BOOLEAN",)}}

    def run(self, start: bool) -> dict[str, Any]:
        active_timer.close()
        if start:
            seconds_by_role[:] = [active_timer.enter_context(time_networks())]
        return {"ui": {"seconds_by_role": seconds_by_role}}


NODE_CLASS_MAPPINGS = {"Stopwatch": Stopwatch}
