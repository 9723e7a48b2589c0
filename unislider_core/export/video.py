"""Writing an animation as MP4, GIF or WebP."""

import io
from fractions import Fraction
from pathlib import Path

import torch
from torch import Tensor

from ..errors import UniSliderError
from ..images.formats import check_video_options
from ..images.libvips import array_to_vips, import_pyvips
from ..images.source_image import float_to_samples
from ..storage.files import write_bytes_atomic

H264_CRF = 17
WEBP_QUALITY = 90
H273_BT709 = 1  # the code of BT.709's primaries and matrix
H273_SRGB_TRANSFER = 13


def write_video(path: Path | str, frames: Tensor, fps: float = 24) -> None:
    """Write an animation atomically, replacing any file at `path`.

    Args:
        path: The output file, ending in .mp4, .gif or .webp. MP4 is H.264: it is composited over white, and an odd
            height or width loses its last row or column. GIF and WebP loop.
        frames: sRGB frames [N, 3 or 4, H, W] in 0..1, as `animate` returns them.
        fps: Frames per second. GIF rounds a frame's duration to 10 ms.

    Raises:
        UniSliderError: The suffix, `fps` or the shape of `frames` is invalid.
        OSError: The file cannot be written.
    """
    path = Path(path)
    check_video_options(path, fps)
    if frames.ndim != 4 or frames.shape[1] not in (3, 4) or not len(frames) or min(frames.shape[2:]) < 2:
        raise UniSliderError(f"frames must have shape [N, 3 or 4, H, W], got {list(frames.shape)}.")
    suffix = path.suffix.lower()
    write_bytes_atomic(path, _encode_mp4(frames, fps) if suffix == ".mp4" else _encode_loop(frames, fps, suffix))


def _encode_mp4(frames: Tensor, fps: float) -> bytes:
    import av

    height, width = (side - side % 2 for side in frames.shape[2:])  # 4:2:0, which every player decodes
    data = io.BytesIO()
    with av.open(data, "w", format="mp4") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), {"crf": str(H264_CRF)})
        codec_context = stream.codec_context
        codec_context.height = height
        codec_context.width = width
        codec_context.pix_fmt = "yuv420p"
        # Players guess the matrix of an untagged stream from its size, which shifts the colours.
        codec_context.colorspace = H273_BT709
        codec_context.color_primaries = H273_BT709
        codec_context.color_trc = H273_SRGB_TRANSFER
        for frame in frames[..., :height, :width].cpu():
            colours = frame if len(frame) == 3 else torch.ones(()).lerp(frame[:3], frame[3])
            pixels = float_to_samples(colours, torch.uint8).permute(1, 2, 0).contiguous().numpy()
            video_frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(stream.encode(video_frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        container.mux(stream.encode())
    return data.getvalue()


def _encode_loop(frames: Tensor, fps: float, suffix: str) -> bytes:
    frame_count, channel_count, height, width = frames.shape
    pages = torch.empty(frame_count, height, width, channel_count, dtype=torch.uint8)
    for page, frame in zip(pages, frames, strict=True):
        page.copy_(float_to_samples(frame, torch.uint8).permute(1, 2, 0))
    image = array_to_vips(pages.flatten(0, 1).numpy())
    image.set_type(import_pyvips().GValue.array_int_type, "delay", [round(1000 / fps)] * frame_count)
    image.set_type(import_pyvips().GValue.gint_type, "loop", 0)
    if suffix == ".gif":
        return image.gifsave_buffer(page_height=height, keep_duplicate_frames=True)
    return image.webpsave_buffer(page_height=height, Q=WEBP_QUALITY, keep="none")
