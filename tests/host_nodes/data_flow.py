"""Nodes for lossless input and output, and for the order of execution."""

import time
from pathlib import Path

import comfy.model_management
import numpy as np
import torch
from comfy_execution.graph_utils import GraphBuilder

from .registry import NODE_CLASS_MAPPINGS, register_node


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


@register_node("UNISLIDER_BACKBONE", unet_name="STRING")
def ExpandedBackbone(unet_name):
    """Create the loaders and Backbone from Models at run time, as a loop node does."""
    graph = GraphBuilder()
    backbone = graph.node(
        "UniSliderBackboneFromModels",
        model=graph.node("UNETLoader", unet_name=unet_name, weight_dtype="default").out(0),
        clip=graph.node("SmallCLIP", clip_name="qwen_3_4b.safetensors").out(0),
        vae=graph.node("SmallVAE").out(0),
    )
    return {"result": (backbone.out(0),), "expand": graph.finalize()}
