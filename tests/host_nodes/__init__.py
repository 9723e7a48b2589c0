"""Test-only nodes: small models in ComfyUI's own classes, lossless tensor input and output, and probes."""

import copy
import dataclasses
import functools
import gc
import importlib.util
import itertools
import sys
import time
import weakref
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import comfy.ldm.flux.model
import comfy.model_management
import comfy.model_patcher
import comfy.patcher_extension
import comfy.sd
import comfy.supported_models
import comfy.supported_models_base
import comfy.text_encoders.flux
import comfy.text_encoders.llama
import comfy.text_encoders.qwen_image
import comfy.text_encoders.qwen_vl
import comfy.utils
import folder_paths
import numpy as np
import torch
import torch.nn.functional as F
from comfy_api.torch_helpers import set_torch_compile_wrapper
from comfy_extras.nodes_torch_compile import skip_torch_compile_dict

TESTS_DIRECTORY = Path(__file__).resolve().parents[1]
NODE_CLASS_MAPPINGS = {}
PATCH_COUNTS = Counter()
COMPILED_GRAPHS = []
LOAD_REQUESTS = []
FORWARD_PASSES = []


def import_support_module(name):
    """`tests` is not on ComfyUI's sys.path."""
    spec = importlib.util.spec_from_file_location(name, TESTS_DIRECTORY / f"support/{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def enable_short_prompts():
    """Subsample the miniature's text tokens in diffusers' transformer and in ComfyUI's, as the test process does."""
    short_prompts = import_support_module("short_prompts")
    short_prompts.enable_short_prompts()
    forward = comfy.ldm.flux.model.Flux.forward_orig

    def forward_subsampled(self, img, img_ids, txt, txt_ids, *args, **kwargs):
        if txt.shape[-1] == short_prompts.MINIATURE_JOINT_ATTENTION_DIM:
            txt, txt_ids, kwargs["attn_mask"] = short_prompts.subsample_text_tokens(txt, txt_ids, img.shape[1])
        return forward(self, img, img_ids, txt, txt_ids, *args, **kwargs)

    comfy.ldm.flux.model.Flux.forward_orig = forward_subsampled


enable_short_prompts()
gc.freeze()  # ComfyUI collects garbage between prompts, and would traverse every object of torch each time


def register_node(*outputs, **inputs):
    def register(function):
        NODE_CLASS_MAPPINGS[function.__name__] = type(
            function.__name__,
            (),
            {
                "INPUT_TYPES": classmethod(lambda _: {"required": {name: (kind,) for name, kind in inputs.items()}}),
                "RETURN_TYPES": outputs,
                "FUNCTION": "run",
                "OUTPUT_NODE": not outputs,
                "run": staticmethod(function),
            },
        )
        return function

    return register


@register_node("CLIP", clip_name="STRING")
def SmallCLIP(clip_name):
    """CLIPLoader accepts only the real hidden size."""
    weights = comfy.utils.load_torch_file(folder_paths.get_full_path("text_encoders", clip_name))
    hidden_size = weights["model.embed_tokens.weight"].shape[1]
    comfy.text_encoders.llama.Qwen3_4BConfig.head_dim = 16
    config = {"hidden_size": hidden_size, "intermediate_size": hidden_size, "num_hidden_layers": 28}
    options = {"qwen3_4b_model_config": config | {"num_attention_heads": 1, "num_key_value_heads": 1}}
    flux = comfy.text_encoders.flux
    target = comfy.supported_models_base.ClipTarget(flux.KleinTokenizer, flux.klein_te())
    return (comfy.sd.CLIP(target, state_dict=[weights], model_options=options),)


class MiniatureVAE:
    """ComfyUI's VAE class does not support the miniature's channel counts. Tests of equality use VAELoader."""

    latent_channels = 128

    def __init__(self, directory):
        from diffusers import AutoencoderKLFlux2

        self.vae = AutoencoderKLFlux2.from_pretrained(directory).float()
        self.mean = self.vae.bn.running_mean[:, None, None]
        self.std = (self.vae.bn.running_var[:, None, None] + 1e-4).sqrt()

    def encode(self, pixels):
        latent = self.vae.encode(2 * pixels.movedim(-1, 1) - 1).latent_dist.mode()
        return (F.pixel_unshuffle(latent, 2) - self.mean) / self.std

    def decode(self, latent):
        pixels = self.vae.decode(F.pixel_shuffle(latent.cpu() * self.std + self.mean, 2)).sample
        return (pixels * 0.5 + 0.5).clamp(0, 1).movedim(1, -1)


@register_node("VAE")
def SmallVAE():
    return (MiniatureVAE(TESTS_DIRECTORY.parent / "unislider_core/miniature/model/vae"),)


@register_node("VAE")
def Flux1VAE():
    from diffusers import AutoencoderKL

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    vae = AutoencoderKL(block_out_channels=[128, 256, 512, 512], layers_per_block=2, latent_channels=16, **blocks)
    return (comfy.sd.VAE(vae.state_dict()),)


@register_node("MODEL", "CLIP", "VAE")
def SmallQwen():
    from comfy.ldm.wan.vae import WanVAE

    def randomize_weights(module):
        for name, weight in module.named_parameters():
            if weight.ndim > 1:
                weight.data.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.data.fill_("bias" not in name)
        return module

    torch.manual_seed(0)
    shapes = {"image_model": "qwen_image", "num_layers": 2, "num_attention_heads": 1, "joint_attention_dim": 128}
    config = comfy.supported_models.QwenImage(shapes)
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({})
    randomize_weights(model.diffusion_model)
    vision = comfy.text_encoders.qwen_vl
    qwen = comfy.text_encoders.qwen_image
    vision.Qwen2VLVisionTransformer = functools.partial(vision.Qwen2VLVisionTransformer, num_layers=1)
    text_config = {"hidden_size": 128, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    options = {"qwen25_7b_model_config": text_config | {"num_key_value_heads": 1}}
    clip = comfy.sd.CLIP(
        comfy.supported_models_base.ClipTarget(qwen.QwenImageTokenizer, qwen.te()), model_options=options
    )
    randomize_weights(clip.cond_stage_model)
    vae = randomize_weights(WanVAE(dim=8, z_dim=16, temperal_downsample=[False, True, True]))
    cpu = torch.device("cpu")
    return comfy.model_patcher.ModelPatcher(model, cpu, cpu), clip, comfy.sd.VAE(vae.state_dict())


@register_node("MODEL", model="MODEL", offload="BOOLEAN")
def PatchCountingModel(model, offload):
    """Count the patches of each weight. ComfyUI never offloads on a CPU, so `offload` limits the loaded bytes."""
    model = model.clone()
    patch_weight = model.patch_weight_to_device

    def count_patch(key, *args, **options):
        PATCH_COUNTS[key] += key in model.patches
        return patch_weight(key, *args, **options)

    model.patch_weight_to_device = count_patch
    if offload:
        load = model.partially_load
        model.partially_load = lambda device, *_, **options: load(device, 20e6 - model.loaded_size(), **options)
    PATCH_COUNTS.clear()
    return (model,)


@register_node(model="MODEL", after="IMAGE")
def GetPatchCount(model, after):
    return {
        "ui": {"max_patch_count": [max(PATCH_COUNTS.values(), default=0)], "offloaded": [model.model.model_lowvram]}
    }


@register_node("MODEL", model="MODEL", failure_mode="STRING")
def FaultInjectingModel(model, failure_mode):
    """Raise or sleep in each forward pass, while the adapter's hooks are registered."""

    def inject_fault(*_):
        if failure_mode == "error":
            raise RuntimeError("injected failure")
        time.sleep(1)

    def run_with_fault(executor, *args, **kwargs):
        with executor.class_obj.final_layer.register_forward_hook(inject_fault):
            return executor(*args, **kwargs)

    model = model.clone()
    model.add_wrapper(comfy.patcher_extension.WrappersMP.DIFFUSION_MODEL, run_with_fault)
    return (model,)


@register_node("UNISLIDER_BACKBONE", backbone="UNISLIDER_BACKBONE", failing_photo="INT")
def OutOfMemoryBackbone(backbone, failing_photo):
    """Fail to allocate for the photo with this number, counted over all executions."""
    editor = backbone
    numbers = itertools.count(1)

    def prepare_conditioning(*arguments):
        if next(numbers) == failing_photo:
            raise torch.OutOfMemoryError("injected: out of memory")
        return editor.backbone.prepare_conditioning(*arguments)

    failing_backbone = copy.copy(editor.backbone)
    failing_backbone.prepare_conditioning = prepare_conditioning
    return (dataclasses.replace(editor, backbone=failing_backbone),)


@register_node("*", path="STRING")
def LoadTensor(path):
    return (torch.from_numpy(np.load(path)),)


@register_node(tensor="*", path="STRING")
def SaveTensor(tensor, path):
    np.save(Path(path), tensor.cpu().numpy())
    return {}


@register_node("*", text="STRING")
def AnyText(text):
    return (text,)


def find_pack_module(suffix):
    return next(module for name, module in list(sys.modules.items()) if name.endswith(suffix))


@register_node("MODEL", model="MODEL")
def CompiledModel(model):
    """TorchCompileModel, with a backend that counts the graphs and needs no C++ compiler."""

    def count_graph(graph, _, **__):
        COMPILED_GRAPHS.append(graph)
        return graph.forward

    model = model.clone()
    set_torch_compile_wrapper(model, count_graph, options={"guard_filter_fn": skip_torch_compile_dict})
    return (model,)


@register_node(after="IMAGE")
def GetCompiledGraphCount(after):
    return {"ui": {"graph_count": [len(COMPILED_GRAPHS)]}}


@register_node(backbone="UNISLIDER_BACKBONE")
def DescribeBackbone(backbone):
    info = backbone.backbone.info
    description = {
        "steps": info.num_inference_steps,
        "method": backbone.backbone.reference_method,
        "note": info.warning,
    }
    return {"ui": {"backbone": [description | {"identity": backbone.backbone.get_identity()}]}}


@register_node("MODEL", model="MODEL", name="STRING")
def RenamedModel(model, name):
    """Make `model` look as if a stock loader had read it from the file `name`."""
    model = model.clone()
    model.cached_patcher_init = (comfy.sd.load_diffusion_model, (name, {}))
    return (model,)


@register_node("MODEL", model="MODEL")
def RecordLoadRequests(model):
    """Unload all models, and record each call of `load_models_gpu` until GetLoadRequests runs."""
    load_models = comfy.model_management.load_models_gpu

    @functools.wraps(load_models)
    def record_request(models, memory_required=0, **options):
        module = getattr(models[0].model, "module", models[0].model)
        LOAD_REQUESTS.append({"class": type(module).__name__, "memory_required": memory_required})
        return load_models(models, memory_required, **options)

    LOAD_REQUESTS.clear()
    comfy.model_management.cleanup_models()
    comfy.model_management.unload_all_models()
    comfy.model_management.load_models_gpu = record_request
    return (model,)


@register_node(after="IMAGE")
def GetLoadRequests(after):
    comfy.model_management.load_models_gpu = comfy.model_management.load_models_gpu.__wrapped__
    return {"ui": {"requests": list(LOAD_REQUESTS)}}


@register_node()
def InstallNarrowDreamSim():
    """Write random weights for narrow ViTs to the models directory, and make the package construct such ViTs."""
    random_dreamsim = import_support_module("random_dreamsim")
    random_dreamsim.patch_narrow_vits().start()
    random_dreamsim.write_dreamsim(Path(folder_paths.models_dir) / "dreamsim")
    return {}


@register_node(base_url="STRING", models_directory="STRING")
def DownloadDreamSim(base_url, models_directory):
    """Download DreamSim's files from the test's own server, with the pack's ComfyUI model manager."""
    weights = find_pack_module(".dreamsim_weights")
    manager = find_pack_module(".nodes.model_manager").ComfyModelManager("cpu", Path(models_directory))
    with patch.multiple(weights, ARCHIVE_URL=f"{base_url}/archive.zip", DINO_URL=f"{base_url}/dino.pth"):
        weights.download_weights(manager)
    return {}


@register_node()
def LoadAndReleaseBackbone():
    """Report how many of the miniature's components stay in memory, or in ComfyUI's list, after their release."""
    manager = find_pack_module(".nodes.model_manager").get_comfy_model_manager()
    backbone = find_pack_module(".pipeline.editor").load_editor("miniature", model_manager=manager).backbone
    gc.collect()
    comfy.model_management.cleanup_models()
    entry_count = len(comfy.model_management.current_loaded_models)
    conditioning = backbone.prepare_conditioning([torch.zeros(1, 3, 32, 32)], "Add fog")
    backbone.run_with_model([conditioning], lambda model: model(conditioning.reference_latents[0], torch.ones(())))
    added_count = len(comfy.model_management.current_loaded_models) - entry_count
    layers = [
        weakref.ref(next(component.children()))
        for component in (backbone.transformer, backbone.vae, backbone.pipeline.text_encoder)
    ]
    del backbone
    gc.collect()
    counts = {
        "added": added_count,
        "stale": len(comfy.model_management.current_loaded_models) - entry_count,
        "leaked": sum(layer() is not None for layer in layers),
    }
    return {"ui": {"counts": [counts]}}


@register_node("MODEL", model="MODEL")
def PassCountingModel(model):
    def count_pass(executor, *args, **kwargs):
        FORWARD_PASSES.append(None)
        return executor(*args, **kwargs)

    FORWARD_PASSES.clear()
    model = model.clone()
    model.add_wrapper(comfy.patcher_extension.WrappersMP.DIFFUSION_MODEL, count_pass)
    return (model,)


@register_node(after="IMAGE")
def GetPassCount(after):
    return {"ui": {"pass_count": [len(FORWARD_PASSES)]}}


@register_node(after="IMAGE")
def GetSliderCount(after):
    gc.collect()
    slider_class = find_pack_module(".pipeline.slider").Slider
    return {"ui": {"slider_count": [sum(type(item) is slider_class for item in gc.get_objects())]}}


@register_node("IMAGE", image="IMAGE", path="STRING")
def WaitForFile(image, path):
    """Block the run until `path` exists, or the run is cancelled."""
    while not Path(path).exists():
        comfy.model_management.throw_exception_if_processing_interrupted()
        time.sleep(0.05)
    return (image,)


@register_node("IMAGE", first="IMAGE", second="IMAGE")
def MakeImageList(first, second):
    return ([*first.split(1), *second.split(1)],)


NODE_CLASS_MAPPINGS["MakeImageList"].OUTPUT_IS_LIST = (True,)


@register_node(cache_type="STRING", headroom_gigabytes="INT")
def ReplaceCache(cache_type, headroom_gigabytes):
    """After this run, cache as a ComfyUI with other flags does. A second ComfyUI would take 25 s to start."""
    execution = sys.modules["execution"]
    executor = next(item for item in gc.get_objects() if type(item) is execution.PromptExecutor)

    def reset_with_cache_type():
        executor.cache_type = execution.CacheType[cache_type]
        executor.cache_args |= {"ram": headroom_gigabytes, "ram_inactive": headroom_gigabytes}
        execution.PromptExecutor.reset(executor)

    executor.reset = reset_with_cache_type
    executor.server.prompt_queue.set_flag("free_memory", True)
    return {}
