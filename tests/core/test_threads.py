"""Editors that share a backbone, used from several threads."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.references import render_raw_frame, resize_image


@pytest.mark.parametrize(
    "jobs",
    [
        [("adapter", "Make it night", 0.1), ("adapter", "Make it night", 0.9)],
        [("adapter", "Make it night", 0.1), ("velocity", "Make it night", 1.0)],
        [("velocity", "Make it night", 1.0), ("velocity", "Add fog", 1.0)],
    ],
    ids=["two strengths", "one without an adapter", "two instructions"],
)
def test_concurrent_frames_equal_sequential_frames(editor, source_image, jobs):
    image = resize_image(source_image, 32, 48)
    editors = {"adapter": editor, "velocity": editor.with_axis("velocity")}

    def render_frame(job):
        axis, instruction, strength = job
        return render_raw_frame(editors[axis], image, instruction, strength)

    def yield_to_other_thread(*_):
        time.sleep(0.05)

    expected = torch.cat([render_frame(job) for job in jobs])
    with editor.backbone.transformer.register_forward_pre_hook(yield_to_other_thread), ThreadPoolExecutor() as executor:
        actual = torch.cat(list(executor.map(render_frame, jobs)))
    assert torch.equal(actual, expected)
