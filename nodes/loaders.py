"""The nodes that load a model, an adapter or a LoRA."""

from pathlib import Path
from typing import Any

import comfy.patcher_extension
import folder_paths
from comfy_api.latest import io
from torch import Tensor

from ..unislider_core.adapters.adapter import Adapter
from ..unislider_core.adapters.hooks import LoraHooks, get_lora_scale
from ..unislider_core.adapters.serialization import read_adapter
from ..unislider_core.config.limits import MAX_LORA_SCALE
from ..unislider_core.config.model_registry import MODELS
from ..unislider_core.config.settings import ModelSettings
from ..unislider_core.errors import UniSliderError
from ..unislider_core.pipeline.editor import Editor, load_editor
from . import inputs
from .backbones import create_comfy_backbone, identify_comfy_model
from .model_manager import get_comfy_model_manager
from .progress import show_node_text
from .workflow_files import get_file_version

REFERENCE_METHODS = ("auto", "index", "index_timestep_zero")  # as in the stock node Edit Model Reference Method


class LoadBackbone(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderLoadBackbone",
            display_name="UniSlider Load Backbone",
            description="Loads an editing model through diffusers, and downloads it if necessary.",
            inputs=[
                io.Combo.Input(
                    "model",
                    options=[*MODELS, *_list_diffusers_directories()],
                    tooltip="A model name, or a directory in models/diffusers. miniature is a tiny test model.",
                ),
                inputs.make_setting_input("precision"),
                inputs.make_axis_input(),
            ],
            outputs=[inputs.BackboneType.Output("backbone")],
        )

    @classmethod
    def execute(cls, model: str, precision: Any = ModelSettings.precision, axis: str = "auto") -> io.NodeOutput:
        models = _list_diffusers_directories() | {name: name for name in MODELS}
        inputs.check_option("model", model, models)
        settings = ModelSettings(models[model], precision)
        return io.NodeOutput(load_editor(settings, axis=axis, model_manager=get_comfy_model_manager()))


class BackboneFromModels(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderBackboneFromModels",
            display_name="UniSlider Backbone from Models",
            description="Uses the Klein or Qwen-Image-Edit files that you already have. No adapter is needed.",
            inputs=[
                io.Model.Input("model", tooltip="The distilled Klein, or Qwen-Image-Edit with its Lightning LoRA."),
                io.Clip.Input("clip", tooltip="The model's text encoder. For Klein, load it with type flux2."),
                io.Vae.Input("vae", tooltip="The model's VAE."),
                io.Int.Input(
                    "lightning_steps",
                    default=0,
                    min=0,
                    max=16,
                    optional=True,
                    advanced=True,
                    tooltip="For Qwen models: the step count that the Lightning LoRA was distilled for. "
                    "0 takes it from the LoRA's file name, else 4. Klein always takes 4.",
                ),
                inputs.make_option_input(
                    "reference_method",
                    REFERENCE_METHODS,
                    "Klein 9B-KV and Qwen-Image-Edit 2511 need index_timestep_zero. "
                    "auto recognises them by their file names.",
                ),
                inputs.make_axis_input(),
            ],
            outputs=[inputs.BackboneType.Output("backbone")],
            hidden=[io.Hidden.dynprompt, io.Hidden.unique_id],
        )

    @classmethod
    def execute(
        cls,
        model: Any,
        clip: Any,
        vae: Any,
        lightning_steps: int = 0,
        reference_method: str = "auto",
        axis: str = "auto",
    ) -> io.NodeOutput:
        inputs.check_option("reference_method", reference_method, REFERENCE_METHODS)
        if lightning_steps not in (0, *range(2, 17)):
            raise UniSliderError(f"lightning_steps must be 0 or in [2, 16], got {lightning_steps}.")
        method = None if reference_method == "auto" else reference_method
        backbone = create_comfy_backbone(model, clip, vae, cls.hidden, lightning_steps or None, method)
        return io.NodeOutput(Editor(backbone).with_axis(axis))


class _LoraFileNode(io.ComfyNode):
    """A node whose input `adapter` or `lora` names a file in models/loras."""

    @classmethod
    def fingerprint_inputs(cls, adapter: str | None = None, lora: str | None = None, **_: Any) -> Any:
        """ComfyUI's cache key ignores a file's contents, so a file that was replaced would not be read again."""
        return get_file_version(folder_paths.get_full_path("loras", adapter or lora or ""))


class LoadAdapter(_LoraFileNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderLoadAdapter",
            display_name="UniSlider Load Adapter",
            description="Makes a trained adapter the backbone's axis.",
            inputs=[inputs.make_backbone_input(), _make_lora_file_input()],
            outputs=[inputs.BackboneType.Output("backbone")],
        )

    @classmethod
    def execute(cls, backbone: Editor, adapter: str) -> io.NodeOutput:
        lora = _read_lora_file(adapter)
        editor = backbone.with_axis("adapter", lora)
        if not lora.metadata.backbone:
            show_node_text(
                f"{lora.name} has no UniSlider metadata. For a style or slider LoRA, use UniSlider LoRA Axis."
            )
        return io.NodeOutput(editor)


class LoraAxis(_LoraFileNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderLoraAxis",
            display_name="UniSlider LoRA Axis",
            description="Makes any style or slider LoRA the backbone's axis, so that its effect grows in even steps.",
            inputs=[
                inputs.make_backbone_input(),
                _make_lora_file_input("lora", "A LoRA for this model, in models/loras. It makes the edit."),
                io.Float.Input(
                    "lora_scale",
                    default=1.0,
                    min=-MAX_LORA_SCALE,
                    max=MAX_LORA_SCALE,
                    step=0.05,
                    tooltip="The LoRA's scale at value 1. It may be negative, but not 0.",
                ),
            ],
            outputs=[inputs.BackboneType.Output("backbone")],
        )

    @classmethod
    def execute(cls, backbone: Editor, lora: str, lora_scale: float) -> io.NodeOutput:
        return io.NodeOutput(backbone.with_axis("lora", _read_lora_file(lora), lora_scale=lora_scale))


class ApplyStrength(_LoraFileNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderApplyStrength",
            display_name="UniSlider Apply Strength",
            description="Gives a MODEL an edit strength, for any stock sampler. Its weights are not changed.",
            inputs=[
                io.Model.Input("model", tooltip="The model that the adapter was trained for."),
                _make_lora_file_input(),
                io.Float.Input(
                    "strength", default=0.5, min=0, max=1, step=0.01, tooltip="0 is no edit, and 1 the model's own."
                ),
            ],
            outputs=[io.Model.Output("model")],
        )

    @classmethod
    def execute(cls, model: Any, adapter: str, strength: float) -> io.NodeOutput:
        lora = _read_lora_file(adapter)
        info = identify_comfy_model(model)
        hooks = LoraHooks(lora, model.model.diffusion_model, info)
        shared_fraction = lora.metadata.shared_steps / info.num_inference_steps

        def apply_model(executor: Any, *args: Any, **kwargs: Any) -> Tensor:
            options = next(item for item in (*args, *kwargs.values()) if isinstance(item, dict) and "sigmas" in item)
            scale = 0 if shared_fraction and _is_shared_step(options, shared_fraction) else get_lora_scale(strength)
            with hooks.apply(executor.class_obj.diffusion_model, scale, args[0].device):
                return executor(*args, **kwargs)

        # A DIFFUSION_MODEL wrapper would be inside TorchCompileModel's graph, which has no guards on wrappers.
        patched = model.clone()
        patched.add_wrapper_with_key(comfy.patcher_extension.WrappersMP.APPLY_MODEL, "unislider", apply_model)
        return io.NodeOutput(patched)


def _is_shared_step(transformer_options: dict[str, Any], shared_fraction: float) -> bool:
    """Return whether the current step is in the first `shared_fraction` of the sampler's schedule."""
    sigmas = transformer_options["sample_sigmas"]
    return bool(transformer_options["sigmas"][0] > sigmas[round(shared_fraction * (len(sigmas) - 1))] + 1e-6)


def _make_lora_file_input(name: str = "adapter", tooltip: str = "A UniSlider adapter in models/loras.") -> Any:
    return io.Combo.Input(name, options=folder_paths.get_filename_list("loras"), tooltip=tooltip)


def _read_lora_file(name: str) -> Adapter:
    if not (path := folder_paths.get_full_path("loras", name)):
        raise UniSliderError(f"There is no file {name} in models/loras.")
    return read_adapter(path)


def _list_diffusers_directories() -> dict[str, str]:
    """Return the path of each model in ComfyUI's `diffusers` directories, by its relative name."""
    return {
        index_path.parent.relative_to(root).as_posix(): str(index_path.parent)
        for root in map(Path, folder_paths.get_folder_paths("diffusers"))
        for pattern in ("*/model_index.json", "*/*/model_index.json")
        for index_path in sorted(root.glob(pattern))
    }
