"""Factories for the schemas and inputs that several nodes share, and the parsing of their values."""

from collections.abc import Collection
from dataclasses import fields
from functools import partial
from typing import Any, get_args

from comfy_api.latest import io

from ..unislider_core.config.limits import MAX_VALUE, MIN_VALUE
from ..unislider_core.config.settings import ModelSettings, Settings
from ..unislider_core.errors import UniSliderError

make_schema = partial(io.Schema, category="UniSlider")
BackboneType = io.Custom("UNISLIDER_BACKBONE")
SliderType = io.Custom("UNISLIDER_SLIDER")

# Workflows store widget values by index. A new input goes at the end of each node's list, never into this tuple.
RENDER_SETTING_NAMES = (
    "distance",
    "megapixels",
    "detail",
    "feather",
    "crop_to_mask",
    "align",
    "match_colour",
    "budget",
)
# The nodes offer these subsets of the settings' values.
COMBO_OPTIONS = {
    "distance": ["auto", "dreamsim+cielab", "dinov2+cielab", "cielab", "dreamsim", "dinov2", "lpips", "rmse"],
    "placement": ["aimed", "bisect", "uniform"],
}
_FIELDS_BY_NAME = {field.name: field for field in (*fields(Settings), *fields(ModelSettings))}


def make_setting_input(name: str, advanced: bool = True, **overrides: Any) -> Any:
    """Return the input for the settings field `name`, with its default, bounds and help, unless in `overrides`."""
    field = _FIELDS_BY_NAME[name]
    arguments = {
        "default": field.default,
        "tooltip": field.metadata["help"],
        "advanced": advanced,
        "optional": advanced,
    } | overrides
    if options := COMBO_OPTIONS.get(name, list(get_args(field.type))):
        return io.Combo.Input(name, options=options, **arguments)
    if field.type is bool:
        return io.Boolean.Input(name, **arguments)
    arguments = {"min": field.metadata["minimum"], "max": field.metadata["maximum"]} | arguments
    if field.type is float:
        return io.Float.Input(name, step=0.01, **arguments)
    return io.Int.Input(name, **arguments)


def make_option_input(name: str, options: Collection[str], tooltip: str) -> Any:
    """Return an advanced input whose default is the first of `options`."""
    return io.Combo.Input(name, options=list(options), optional=True, advanced=True, tooltip=tooltip)


def check_option(name: str, value: str, options: Collection[str]) -> None:
    """ComfyUI does not validate a linked combo input, and a shared workflow must not name a path or a class to load."""
    if value not in options:
        raise UniSliderError(f"{name} must be one of {', '.join(options)}, got {value!r}.")


def parse_settings(options: dict[str, Any]) -> Settings:
    """Return the `Settings` for a node's input values."""
    check_option("distance", options.get("distance", Settings.distance), COMBO_OPTIONS["distance"])
    return Settings(**options)


def get_single_values(input_lists: dict[str, list[Any]], list_input_name: str) -> dict[str, Any]:
    """Return the only element of each of `input_lists`, for a node whose input `list_input_name` takes a list."""
    for name, values in input_lists.items():
        if len(values) != 1:
            raise UniSliderError(f"{name} must hold 1 value, got {len(values)}: connect a list to {list_input_name}.")
    return {name: values[0] for name, values in input_lists.items()}


def make_seed_input() -> Any:
    """Return a seed that stays fixed after a queue; a new seed would render another slider when Pick is queued."""
    return make_setting_input("seed", advanced=False, control_after_generate=io.ControlAfterGenerate.fixed)


def make_value_input(name: str, default: float) -> Any:
    return io.Float.Input(
        name,
        default=default,
        min=MIN_VALUE,
        max=MAX_VALUE,
        step=0.01,
        tooltip="0 is the photo, and 1 the full edit. Below 0 it is reversed, and above 1 stronger.",
    )


def make_axis_input() -> Any:
    tooltip = "Without an adapter. morph: one edit, and things move. velocity: the model repairs a blend for each stop."
    return make_option_input("axis", ["auto", "morph", "velocity"], tooltip)


def make_backbone_input() -> Any:
    return BackboneType.Input("backbone", tooltip="The output of a UniSlider loader.")


def make_slider_input() -> Any:
    return SliderType.Input("slider", tooltip="The slider output of AdaptiveSlider, Morph or Load.")


def make_instruction_input(name: str = "instruction", tooltip: str = 'What to change, such as "Make it night".') -> Any:
    return io.String.Input(name, multiline=True, tooltip=f"{tooltip} Omit how much: the slider sets that.")


def make_mask_input(name: str = "mask") -> Any:
    return io.Mask.Input(name, optional=True, tooltip="The region to edit. It may be soft. Pixels at 0 are unchanged.")


def make_references_input() -> Any:
    return io.Image.Input("references", optional=True, tooltip="Additional images that the instruction refers to.")
