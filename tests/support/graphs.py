"""Builders that add nodes to a `Graph`."""

from tests.support.references import get_megapixels

ADAPTER_NAME = "adapter.safetensors"
INSTRUCTION = "Make it night"
IMAGE_SIZE = (64, 80)  # of the `small_image` fixture
MAX_FRAME_ERROR = 3e-4  # a keyframe is stored in float16, which rounds by up to 2.4e-4
FAST_INPUTS = {"megapixels": 0.006, "distance": "rmse", "seed": 0}


def add_miniature_backbone(graph):
    return graph.add("UniSliderLoadBackbone", model="miniature")


def add_slider(graph, backbone, image, **inputs):
    inputs = {"instruction": INSTRUCTION, "frames": 3} | FAST_INPUTS | inputs
    return graph.add("UniSliderAdaptiveSlider", backbone=backbone, image=image, **inputs)


def add_edit(graph, backbone, images, **inputs):
    inputs = {"instruction": INSTRUCTION, "amount": 0.6} | FAST_INPUTS | inputs
    return graph.add("UniSliderEdit", backbone=backbone, images=images, **inputs)


def add_raw_edit(graph, backbone, image, source_image, strength):
    """Add an Edit that outputs the raw frame at the size of `source_image`, which the link `image` provides."""
    inputs = {"amount": strength, "amount_is": "strength", "detail": False, "megapixels": get_megapixels(source_image)}
    return add_edit(graph, backbone, image, **inputs)


def add_comfy_backbone(graph, components, adapter=ADAPTER_NAME):
    backbone = graph.add("UniSliderBackboneFromModels", **components)
    return graph.add("UniSliderLoadAdapter", backbone=backbone, adapter=adapter) if adapter else backbone


def add_stock_edit(graph, components, image_link, instruction=INSTRUCTION):
    return graph.add_reference_edit(
        components["model"], components["clip"], components["vae"], image_link, instruction, IMAGE_SIZE
    )


def get_output_link(link, index):
    """Return the link to output `index` of the node that `link` refers to."""
    return [link[0], index]
