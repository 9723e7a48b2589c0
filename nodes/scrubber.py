"""The UI output that the scrubber shows: a slider's warnings, and its preview file in ComfyUI's temp directory."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import folder_paths
from comfy_execution.utils import get_executing_context
from PIL import Image
from server import PromptServer

from ..unislider_core.export.html import encode_data_url
from ..unislider_core.export.preview import PREVIEW_PIXELS, get_preview
from ..unislider_core.export.provenance import serialize_stop
from ..unislider_core.images.geometry import limit_size_to_area
from ..unislider_core.images.io import to_image
from ..unislider_core.pipeline.single_edit import EditResult
from ..unislider_core.pipeline.slider import Slider
from ..unislider_core.storage.files import write_bytes_atomic


def make_scrubber_ui(slider: Slider, warnings: Iterable[str] = ()) -> dict[str, Any]:
    """Return the UI output for `slider`, with its own warnings followed by `warnings`."""
    record = {
        "preview": _write_temp_json(get_preview(slider)),
        "stops": list(map(serialize_stop, slider.stops)),
        "warnings": list(dict.fromkeys([*slider.notes, *warnings])),
        "has_model": bool(slider.editor),
    }
    return {"unislider": [record]}


def make_pick_ui(slider: Slider, result: EditResult, value: float, exact: bool) -> dict[str, Any]:
    """Return the UI output for `slider`, with Pick's inputs and a preview of its frame if that may be a render."""
    warnings = list(result.notes)
    if result.notes and not slider.editor:
        warnings.append("Connect it to the backbone input of UniSlider Load.")
    ui = make_scrubber_ui(slider, warnings)
    frame_name = None
    if exact and slider.editor:
        canvas = result.stop.path.canvas
        frame = result.stop.compose(canvas.resize_to(limit_size_to_area(canvas.size, PREVIEW_PIXELS)))
        frame_name = _write_temp_json(encode_data_url(to_image(frame)))
    ui["unislider"][0]["picked"] = {"value": value, "exact": exact, "frame": frame_name}
    return ui


def send_progress_frame(preview: Image.Image) -> None:
    """Show `preview` in the running node's scrubber. A stock preview would stay below it as a second image."""
    server = PromptServer.instance
    if server.client_id is not None:  # None would broadcast it to every client
        context = get_executing_context()
        message = {"prompt_id": context.prompt_id, "node": context.node_id, "url": encode_data_url(preview)}
        server.send_sync("unislider.progress", message, server.client_id)


def _write_temp_json(content: Any) -> str:
    """Return the name of a file with `content` in the temp directory. A UI output would stay in ComfyUI's history."""
    data = json.dumps(content).encode()
    path = Path(folder_paths.get_temp_directory(), f"unislider_{hashlib.sha256(data).hexdigest()[:32]}.json")
    if not path.exists():
        write_bytes_atomic(path, data)
    return path.name
