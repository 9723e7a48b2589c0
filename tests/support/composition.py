"""Composition of a working-size frame, with no model."""

from unislider_core.morph.path import KeyframePath


def make_keyframe_path(canvas, frame):
    """Return the path whose keyframe at position 1 is `frame`, an sRGB edit of `canvas.model_input`."""
    return KeyframePath(canvas, (0, 1), (canvas.native_atlas, canvas.convert_to_native(frame)), is_morph=False)


def compose_frame(canvas, frame):
    return make_keyframe_path(canvas, frame).compose(1)


def compose_frame_image(canvas, frame):
    return make_keyframe_path(canvas, frame).compose_image(1)
