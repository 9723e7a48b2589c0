"""The UI output that the scrubber shows: a slider's notes, and its preview file in ComfyUI's temp directory."""

import json
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import folder_paths
from comfy_execution.utils import get_executing_context
from PIL import Image
from server import PromptServer

from ..unislider_core.export.html import encode_data_url
from ..unislider_core.export.preview import PREVIEW_PIXELS, make_preview
from ..unislider_core.export.provenance import serialize_stop
from ..unislider_core.images.geometry import limit_size_to_area
from ..unislider_core.images.io import to_image
from ..unislider_core.pipeline.single_edit import EditResult
from ..unislider_core.pipeline.slider import Slider

# Every node that shows a slider uses the same file.
_preview_name_by_slider: WeakKeyDictionary[Slider, str] = WeakKeyDictionary()


def make_scrubber_ui(slider: Slider, warnings: Iterable[str] = ()) -> dict[str, Any]:
    """Return the UI output for `slider`, with its own notes followed by `warnings`."""
    if slider not in _preview_name_by_slider:
        _preview_name_by_slider[slider] = _write_temp_json(make_preview(slider))
    record = {
        "preview": _preview_name_by_slider[slider],
        "stops": list(map(serialize_stop, slider.stops)),
        "notes": list(dict.fromkeys([*slider.notes, *warnings])),
        "has_model": bool(slider.editor),
    }
    return {"unislider": [record]}


def make_pick_ui(slider: Slider, result: EditResult, value: float, exact: bool) -> dict[str, Any]:
    """Return the UI output for `slider`, with Pick's inputs and a preview of its frame if that may be a render."""
    notes = list(result.notes)
    if result.notes and not slider.editor:
        notes.append("Connect it to the backbone input of UniSlider Load.")
    ui = make_scrubber_ui(slider, notes)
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
    """Return the name of a new file in the temp directory. A UI output would stay in ComfyUI's history."""
    path = Path(folder_paths.get_temp_directory(), f"unislider_{uuid.uuid4().hex}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), "utf-8")
    return path.name
