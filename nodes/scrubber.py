"""The UI output that the scrubber shows: a slider's stops, with preview files in ComfyUI's temp directory."""

import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import folder_paths
from comfy_execution.utils import get_executing_context
from PIL import Image
from server import PromptServer

from ..unislider_core.export.html import PREVIEW_QUALITY, encode_data_url, get_preview_format
from ..unislider_core.export.provenance import serialize_stop
from ..unislider_core.export.slider_figures import PREVIEW_PIXELS, make_previews
from ..unislider_core.images.geometry import limit_size_to_area
from ..unislider_core.images.io import to_image
from ..unislider_core.pipeline.single_edit import EditResult
from ..unislider_core.pipeline.slider import Slider, Stop

# Every node that shows a slider uses the same preview files.
_stop_records_by_slider: WeakKeyDictionary[Slider, list[dict[str, Any]]] = WeakKeyDictionary()


def make_scrubber_ui(slider: Slider, warnings: Iterable[str] = ()) -> dict[str, Any]:
    """Return the UI output for `slider`, with its own notes followed by `warnings`."""
    if slider not in _stop_records_by_slider:
        _stop_records_by_slider[slider] = list(map(_write_preview, slider.stops, make_previews(slider)))
    notes = list(dict.fromkeys([*slider.notes, *warnings]))
    return {"unislider": [{"stops": _stop_records_by_slider[slider], "notes": notes}]}


def make_pick_ui(slider: Slider, result: EditResult, value: float, exact: bool) -> dict[str, Any]:
    """Return the UI output for `slider`, with Pick's inputs and a preview of the frame that it output."""
    ui = make_scrubber_ui(slider, result.notes)
    if result.stop in slider.stops:
        frame_record = _stop_records_by_slider[slider][slider.stops.index(result.stop)]
    else:
        canvas = result.stop.path.canvas
        preview = result.stop.compose(canvas.resize_to(limit_size_to_area(canvas.size, PREVIEW_PIXELS)))
        frame_record = _write_preview(result.stop, to_image(preview))
    ui["unislider"][0]["picked"] = {"value": value, "exact": exact, "frame": frame_record}
    return ui


def send_progress_frame(preview: Image.Image) -> None:
    """Show `preview` in the running node's scrubber. A stock preview would stay below it as a second image."""
    server = PromptServer.instance
    if server.client_id is not None:  # None would broadcast it to every client
        context = get_executing_context()
        message = {"prompt_id": context.prompt_id, "node": context.node_id, "url": encode_data_url(preview)}
        server.send_sync("unislider.progress", message, server.client_id)


def _write_preview(stop: Stop, preview: Image.Image) -> dict[str, Any]:
    """Write `preview` to the temp directory, and return the record of `stop` with its `filename`."""
    path = Path(folder_paths.get_temp_directory(), f"unislider_{uuid.uuid4().hex}.{get_preview_format(preview)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    preview.save(path, quality=PREVIEW_QUALITY)
    return serialize_stop(stop) | {"filename": path.name}
