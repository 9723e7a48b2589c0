"""The adapter on a compiled transformer."""

import pytest
import torch

from tests.support.references import render_raw_frame, resize_image
from unislider_core import ModelSettings, load_editor
from unislider_core.model_manager import ModelManager

STRENGTHS = (1.0, 0.3, 0.6, 0.1, 1.0)  # strength 1 has no hooks, so its graph is traced first and reused last


def render_frames(editor, source_image, strengths):
    image = resize_image(source_image, 48, 64)
    return torch.cat([render_raw_frame(editor, image, "Make it night", strength) for strength in strengths])


@pytest.fixture(scope="module")
def compiled_run(source_image, cpu_model_manager):
    """The frames of a compiled model, and for each the number of graphs that it compiled and ran."""
    counts = []

    def count_graph(graph, _):
        def run_graph(*inputs):
            counts[-1]["run"] += 1
            return graph(*inputs)

        counts[-1]["compiled"] += 1
        return run_graph

    editor = load_editor("miniature", model_manager=cpu_model_manager)
    editor.backbone.compile(backend=count_graph, fullgraph=True)
    frames = []
    for strength in STRENGTHS:
        counts.append({"compiled": 0, "run": 0})
        frames.append(render_frames(editor, source_image, [strength]))
    yield torch.cat(frames), counts
    torch.compiler.reset()


def test_compiled_frames_match_eager_frames(compiled_run, editor, source_image):
    frames, _ = compiled_run
    assert (frames - render_frames(editor, source_image, STRENGTHS)).abs().max() < 1e-5


def test_every_block_stays_compiled_with_the_adapter(compiled_run, editor):
    _, counts = compiled_run
    assert [count["run"] for count in counts] == [4 * editor.backbone.info.num_blocks] * len(STRENGTHS)


def test_new_strength_compiles_no_graph(compiled_run):
    _, counts = compiled_run
    assert [count["compiled"] for count in counts[2:]] == [0, 0, 0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.002), ("bf16", 0.02)])
def test_inductor_frames_match_eager_frames(source_image, precision, tolerance):
    settings = ModelSettings("miniature", precision)
    expected, actual = (
        render_frames(
            load_editor(settings, compile=compile, model_manager=ModelManager("cuda")), source_image, STRENGTHS
        )
        for compile in (False, True)
    )
    torch.compiler.reset()
    assert (actual - expected).abs().mean() < tolerance < (expected[0] - expected[1]).abs().mean() / 4
