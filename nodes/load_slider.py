"""The node that opens a saved slider."""

from pathlib import Path
from typing import Any

import folder_paths
from comfy_api.latest import io

from ..unislider_core.distances.registry import DISTANCES
from ..unislider_core.errors import UniSliderError
from ..unislider_core.export.slider_record import SLIDER_RECORD_FILE_NAME
from ..unislider_core.export.stored_slider import load_slider
from ..unislider_core.pipeline.editor import Editor
from . import inputs
from .model_manager import get_comfy_model_manager
from .scrubber import make_scrubber_ui
from .slider_cache import SliderNode
from .workflow_files import get_file_version, resolve_subpath

DISTANCE_OPTIONS = ("auto", *DISTANCES)


class Load(SliderNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderLoad",
            display_name="UniSlider Load",
            description="Opens a saved slider, to pick more frames from it or to animate it.",
            is_output_node=True,
            inputs=cls.make_inputs_lazy(
                io.Combo.Input(
                    "directory", options=_list_saved_sliders(), optional=True, tooltip="A saved slider under output."
                ),
                inputs.BackboneType.Input(
                    "backbone",
                    optional=True,
                    tooltip="The model and adapter that made the slider. Only exact frames need it.",
                ),
                inputs.make_option_input(
                    "distance",
                    DISTANCE_OPTIONS,
                    "Permits the slider's recorded distance, and its download, if it is not the default.",
                ),
            ),
            outputs=[inputs.SliderType.Output("slider")],
        )

    @classmethod
    def validate_inputs(cls, directory: str | None = None) -> bool:
        """Leave `directory` to `execute`, which explains why it is invalid. An empty list gives no value."""
        return True

    @classmethod
    def fingerprint_inputs(cls, directory: str | None = None, **_: Any) -> str | None:
        """Another slider may be saved under the same name. A linked `directory` is None here."""
        return get_file_version(_resolve_directory(directory or "") / SLIDER_RECORD_FILE_NAME)

    @classmethod
    def execute(
        cls, directory: str | None = None, backbone: Editor | None = None, distance: str = "auto"
    ) -> io.NodeOutput:
        if not directory:
            raise UniSliderError("directory names no slider: save one with UniSlider Save, and select it here.")
        inputs.check_option("distance", distance, DISTANCE_OPTIONS)
        slider = load_slider(
            _resolve_directory(directory),
            backbone,
            distance=None if distance == "auto" else distance,
            model_manager=get_comfy_model_manager(),
        )
        return io.NodeOutput(slider, ui=make_scrubber_ui(slider))


def _resolve_directory(directory: str) -> Path:
    return resolve_subpath(folder_paths.get_output_directory(), directory, "directory")


def _list_saved_sliders() -> list[str]:
    root = Path(folder_paths.get_output_directory())
    directories = []
    for directory, subdirectory_names, file_names in root.walk(follow_symlinks=True):
        subdirectory_names[:] = [name for name in subdirectory_names if not name.startswith(".")]
        if SLIDER_RECORD_FILE_NAME in file_names:
            directories.append(directory.relative_to(root).as_posix())
    return sorted(directories)
