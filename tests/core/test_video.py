"""Videos have the frames, colours and timing that were asked for, as other decoders read them."""

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from unislider_core import UniSliderError, write_video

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
        assert stream.pix_fmt == "yuv420p"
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
