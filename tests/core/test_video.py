"""Videos have the frames, colours and timing that were asked for, as other decoders read them."""

import tracemalloc

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from tests.support.commands import run_failing_command, run_module
from tests.support.measurements import record_passes
from tests.support.paths import REPOSITORY_ROOT
from unislider_core import UniSliderError, animate, load_slider, read_photo, save_animation, write_video
from unislider_core.images import geometry
from unislider_core.pipeline import animation

SLIDER_DIRECTORY = REPOSITORY_ROOT / "tests/data/formats/slider-v2"
COLOURS = np.array([(200, 40, 30), (30, 180, 60), (40, 60, 220)])
FRAMES = torch.tensor(COLOURS / 255, dtype=torch.float32)[:, :, None, None].expand(3, 3, 33, 47)


def test_mp4_has_frames_in_their_colours(tmp_path):
    write_video(tmp_path / "a.mp4", FRAMES)
    with av.open(tmp_path / "a.mp4") as container:
        colours = [frame.to_ndarray(format="rgb24")[16, 16] for frame in container.decode(video=0)]
    np.testing.assert_allclose(colours, COLOURS, atol=4)


def test_mp4_is_h264_in_420_at_requested_rate(tmp_path):
    write_video(tmp_path / "a.mp4", FRAMES, fps=30)
    with av.open(tmp_path / "a.mp4") as container:
        stream = container.streams.video[0]
        assert stream.codec_context.name == "h264"
        assert stream.codec_context.pix_fmt == "yuv420p"
        assert stream.average_rate == 30


def test_mp4_is_composited_over_white(tmp_path):
    write_video(tmp_path / "a.mp4", torch.zeros(1, 4, 16, 16))
    with av.open(tmp_path / "a.mp4") as container:
        assert next(container.decode(video=0)).to_ndarray(format="rgb24").min() > 250


@pytest.mark.parametrize("name", ["a.gif", "a.webp"])
def test_looping_format_has_frames_and_durations(tmp_path, name):
    write_video(tmp_path / name, FRAMES, fps=10)
    with Image.open(tmp_path / name) as image:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(image)]
    np.testing.assert_allclose([frame.getpixel((16, 16)) for frame in frames], COLOURS, atol=4)
    assert [frame.info["duration"] for frame in frames] == [100] * 3
    assert frames[0].info["loop"] == 0


@pytest.mark.parametrize(
    ("name", "frames", "fps", "message"),
    [("a.avi", FRAMES, 24, "must end in"), ("a.gif", FRAMES, 60, "fps must be"), ("a.mp4", FRAMES[0], 24, "shape")],
)
def test_write_video_rejects_invalid_arguments(tmp_path, name, frames, fps, message):
    with pytest.raises(UniSliderError, match=message):
        write_video(tmp_path / name, frames, fps)


def run_animate(output_path, *flags):
    run_module("unislider_core", "animate", SLIDER_DIRECTORY, "--out", output_path, *flags)


def read_durations(path):
    with Image.open(path) as image:
        return [frame.convert("RGB").info["duration"] for frame in ImageSequence.Iterator(image)]


@pytest.mark.parametrize(("name", "fps"), [("a.gif", 24), ("a.webp", 24), ("a.webp", 90)])
def test_loop_of_one_second_lasts_one_second(tmp_path, name, fps):
    write_video(tmp_path / name, torch.rand(fps, 4, 9, 9), fps)
    durations = read_durations(tmp_path / name)
    assert sum(durations) == 1000
    assert min(durations) > 10  # browsers play a shorter one as 100 ms


@pytest.mark.parametrize("name", ["a.gif", "a.webp"])
@pytest.mark.parametrize("fps", [100, 120])
def test_rate_that_browsers_slow_down_is_refused(tmp_path, name, fps):
    arguments = ["animate", SLIDER_DIRECTORY, "--out", tmp_path / name, "--fps", fps]
    assert "fps must be between 1 and" in run_failing_command("unislider_core", *arguments)


@pytest.mark.parametrize(("fps", "flags"), [(4, ["--ping-pong"]), (5, ["--ping-pong"]), (5, [])])
def test_video_of_three_seconds_lasts_three_seconds(tmp_path, fps, flags):
    run_animate(tmp_path / "a.mp4", "--seconds", 3, "--fps", fps, *flags)
    with av.open(tmp_path / "a.mp4") as container:
        assert container.duration == 3 * av.time_base
        assert len(list(container.decode(video=0))) == 3 * fps


@pytest.mark.parametrize("max_spool_bytes", [0, 10**9])
def test_png_sequence_runs_from_photo_to_edit_and_back(tmp_path, monkeypatch, max_spool_bytes):
    monkeypatch.setattr(animation, "MAX_SPOOL_BYTES", max_spool_bytes)
    run_animate(tmp_path / "frames", "--seconds", 1, "--fps", 4, "--ping-pong")
    frames = [np.array(Image.open(path)) for path in sorted((tmp_path / "frames").iterdir())]
    stops = [np.array(Image.open(SLIDER_DIRECTORY / f"frames/00{index}.png")) for index in (0, 1, 2, 1)]
    np.testing.assert_allclose(np.mean(frames, (1, 2, 3)), np.mean(stops, (1, 2, 3)), atol=1)
    np.testing.assert_array_equal(frames[0], stops[0])
    np.testing.assert_array_equal(frames[1], frames[3])


@pytest.mark.parametrize(("name", "expected_size"), [("a.mp4", (44, 28)), ("a.webp", (45, 29))])
def test_size_is_kept_or_the_message_says_why_not(tmp_path, capsys, name, expected_size):
    run_animate(tmp_path / name, "--frames", 2, "--long-side", 45)
    with av.open(tmp_path / name) if name == "a.mp4" else Image.open(tmp_path / name) as file:
        frame = next(file.decode(video=0)) if name == "a.mp4" else file
        assert (frame.width, frame.height) == expected_size
    assert ("H.264 needs even sides" in capsys.readouterr().out) == (name == "a.mp4")


def test_video_is_not_shrunk_to_the_limit_of_a_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(geometry, "MAX_BATCH_BYTES", 1000)
    run_animate(tmp_path / "a.webp", "--frames", 3, "--megapixels", 0)
    assert Image.open(tmp_path / "a.webp").size == Image.open(SLIDER_DIRECTORY / "frames/000.png").size


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_memory_does_not_grow_with_the_length(tmp_path, name):
    """tracemalloc sees NumPy's allocations, which back every composed frame."""
    slider = load_slider(SLIDER_DIRECTORY)
    frame_bytes = slider.path.canvas.source.samples.nbytes
    save_animation(slider, tmp_path / name, [1, 0.5])  # fills the caches
    tracemalloc.start()
    sizes = []
    save_animation(
        slider,
        tmp_path / name,
        [1, 0.5] * 20,
        progress_callback=lambda *_: sizes.append(tracemalloc.get_traced_memory()[0]),
    )
    tracemalloc.stop()
    assert sizes[-1] - sizes[4] < 10 * frame_bytes


def test_exact_ping_pong_renders_each_value_once(editor, velocity_slider, tmp_path):
    with record_passes(editor) as passes:
        expected = animate(velocity_slider, [0.37, 0.85])
        pass_count = len(passes)
        save_animation(velocity_slider, tmp_path / "frames", [0.85, 0.37, 0.85])
    assert len(passes) == 2 * pass_count
    actual = torch.stack([read_photo(path) for path in sorted((tmp_path / "frames").iterdir())])
    torch.testing.assert_close(actual, expected[[1, 0, 1]], atol=1 / 255, rtol=0)


def test_video_as_photo_is_named_as_unsupported(tmp_path):
    write_video(tmp_path / "a.mp4", FRAMES)
    arguments = ["render", tmp_path / "a.mp4", "Add fog", "--out", tmp_path / "out"]
    assert "is a video, which is not supported" in run_failing_command("unislider_core", *arguments)
