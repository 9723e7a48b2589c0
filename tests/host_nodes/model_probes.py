"""Nodes that count what a model does, or make it fail."""

import copy
import dataclasses
import itertools
from collections import Counter

import comfy.model_management
import comfy.patcher_extension
import torch
from comfy_api.torch_helpers import set_torch_compile_wrapper
from comfy_extras.nodes_torch_compile import skip_torch_compile_dict

from .registry import register_node

PATCH_COUNTS = Counter()
COMPILED_GRAPHS = []
FORWARD_PASSES = []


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


@register_node("MODEL", model="MODEL", failure_mode="STRING")
def FaultInjectingModel(model, failure_mode):
    """Raise or cancel in each forward pass, while the adapter's hooks are registered."""

    def inject_fault(*_):
        if failure_mode == "error":
            raise RuntimeError("injected failure")
        comfy.model_management.interrupt_current_processing()  # as POST /interrupt does
        comfy.model_management.throw_exception_if_processing_interrupted()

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


@register_node(backbone="UNISLIDER_BACKBONE")
def DescribeBackbone(backbone):
    info = backbone.backbone.info
    description = {
        "steps": info.num_inference_steps,
        "method": backbone.backbone.reference_method,
        "note": info.warning,
    }
    return {"ui": {"backbone": [description | {"identity": backbone.backbone.get_identity()}]}}
