"""Nodes that observe or replace ComfyUI's model management and cache."""

import functools
import gc
import sys
import threading
import weakref
from pathlib import Path
from unittest.mock import patch

import comfy.model_management
import torch

from .registry import find_pack_module, register_node

LOAD_REQUESTS = []
RELEASE_THREAD_IDS = []


def enable_cleanup_before_unloading():
    """On Python 3.15, a probe's MODEL that the garbage collector frees leaves an entry that crashes `free_memory`."""
    free_memory = comfy.model_management.free_memory

    def clean_up_and_free_memory(*args, **kwargs):
        comfy.model_management.cleanup_models()
        return free_memory(*args, **kwargs)

    comfy.model_management.free_memory = clean_up_and_free_memory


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


@register_node(after="IMAGE")
def GetSliderCount(after):
    gc.collect()
    slider_class = find_pack_module(".pipeline.slider").Slider
    return {"ui": {"slider_count": [sum(type(item) is slider_class for item in gc.get_objects())]}}


@register_node(slider="UNISLIDER_SLIDER")
def RecordReleaseThread(slider):
    weakref.finalize(slider, lambda: RELEASE_THREAD_IDS.append(threading.get_ident()))
    return {}


@register_node()
def CheckReleaseThreads():
    return {"ui": {"is_worker_thread": [thread_id == threading.get_ident() for thread_id in RELEASE_THREAD_IDS]}}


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
