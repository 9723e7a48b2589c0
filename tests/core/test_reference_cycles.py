"""A finished call frees its renders at once. On a GPU, memory would otherwise grow until a garbage collection."""

import copy
import gc
import weakref
from dataclasses import replace

import pytest

from tests.support.references import resize_image
from unislider_core import Settings, animate, edit, make_slider, pick
from unislider_core.placement.curve import ProgressCurve

SETTINGS = Settings(frames=3, budget=3, megapixels=0.004, distance="rmse")


@pytest.fixture(autouse=True)
def disable_garbage_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(("axis", "spacing"), [("morph", "steps"), ("velocity", "steps"), ("adapter", "progress")])
def test_backbone_is_freed_without_garbage_collection(editor, source_image, axis, spacing):
    editor = replace(editor, backbone=copy.copy(editor.backbone)).with_axis(axis)
    backbone_reference = weakref.ref(editor.backbone)
    image = resize_image(source_image, 64, 64)
    settings = replace(SETTINGS, spacing=spacing)
    slider = make_slider(editor, image, "Make it night", settings)
    pick(slider, 0.3, exact=True)
    animate(slider, [0.7])
    edit(editor, image, "Make it night", 0.5, settings)
    del editor, slider
    assert backbone_reference() is None


def test_curve_is_freed_after_root_finding():
    curve = ProgressCurve(lambda position: (1 + position) / 2)
    curve_reference = weakref.ref(curve)
    curve.solve_morph_position(0.2)
    del curve
    assert curve_reference() is None
