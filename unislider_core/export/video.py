"""Writing an animation as MP4, GIF, WebP or a PNG sequence, one frame at a time."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from ..config.delivery import DeliverySettings
from ..errors import UniSliderError
from ..images.encoding import write_image
from ..images.formats import check_video_options, is_frame_directory
from ..images.geometry import Size, get_image_size
from ..images.libvips import import_pyvips
from ..images.source_image import SourceImage, convert_samples, samples_to_float
from ..pipeline.animation import generate_images
from ..pipeline.progress import ProgressCallback
from ..pipeline.slider import Slider
from ..storage.background_writer import BackgroundWriter
from ..storage.files import replace_atomically
from .slider_directory import open_staging_directory

DEFAULT_QUALITY = 90
MAX_SIDE = 16_383  # of libwebp and libx264
H264_LOOKAHEAD = 10  # frames; x264's default of 40 holds over 1 GB more at 4K
H273_BT709 = 1  # the code of BT.709's primaries and matrix
H273_SRGB_TRANSFER = 13


def write_video(path: Path | str, frames: Tensor, fps: float = 24) -> None:
    """Write an animation atomically, replacing any file at `path`.

    Args:
        path: The output file, ending in .mp4, .gif or .webp. MP4 is H.264: it is composited over white, and an odd
            height or width loses its last row or column. GIF and WebP loop.
        frames: sRGB frames [N, 3 or 4, H, W] in 0..1, as `animate` returns them.
        fps: Frames per second: at most 120 for MP4, 90 for WebP and 50 for GIF.

    Raises:
        UniSliderError: The suffix, `fps` or the shape of `frames` is invalid.
        OSError: The file cannot be written.
    """
    path = Path(path)
    check_video_options(path, fps)
    if frames.ndim != 4 or frames.shape[1] not in (3, 4) or not len(frames):
        raise UniSliderError(f"frames must have shape [N, 3 or 4, H, W], got {list(frames.shape)}.")
    _write_video_file(path, (SourceImage(frame.detach().cpu()) for frame in frames), get_image_size(frames), fps)


def save_animation(
    slider: Slider,
    path: Path | str,
    values: Sequence[float],
    fps: float = 24,
    *,
    delivery: DeliverySettings | None = None,
    exact: bool = True,
    progress_callback: ProgressCallback | None = None,
) -> Size:
    """Write the frame at each of `values` as it is made, so that memory does not depend on their number.

    Args:
        slider: From `make_slider`, `make_morph_slider` or `load_slider`.
        path: A file as for `write_video`. Or, with no suffix, a new or empty directory for `0000.png` and so on,
            which keep the source's bit depth, profile and metadata.
        values: As for `animate`.
        fps: As for `write_video`.
        delivery: A size below the source's, the quality of an MP4 or WebP, and sRGB for a PNG sequence.
        exact: As for `animate`.
        progress_callback: Called with the number of finished frames and their total.

    Returns:
        The frames' (height, width).

    Raises:
        UniSliderError: An argument is invalid, or the directory is not empty.
        OSError: A file cannot be written.
    """
    path = Path(path)
    delivery = delivery or DeliverySettings()
    is_sequence = is_frame_directory(path)
    check_video_options(path, fps, delivery.quality, is_sequence)
    path.parent.mkdir(parents=True, exist_ok=True)
    size = delivery.get_output_size(*slider.path.canvas.size)
    images = generate_images(slider, values, size, exact, path.parent, progress_callback)
    if not is_sequence:
        return _write_video_file(path, images, size, fps, delivery.quality)
    with open_staging_directory(path) as staging_directory, BackgroundWriter() as writer:
        for index, image in enumerate(images):
            task = partial(write_image, staging_directory / f"{index:04}.png", image, delivery)
            writer.submit(task, image.samples.nbytes)
    return size


def _write_video_file(
    path: Path, images: Iterable[SourceImage], size: Size, fps: float, quality: int | None = None
) -> Size:
    suffix = path.suffix.lower()
    height, width = (side - side % 2 for side in size) if suffix == ".mp4" else size  # 4:2:0, which all players decode
    if not height * width or max(size) > MAX_SIDE:
        raise UniSliderError(f"A video's sides must be between 2 and {MAX_SIDE}, got {size[1]} x {size[0]}.")
    frames = (_convert_to_pixels(image, keeps_alpha=suffix != ".mp4")[:height, :width] for image in images)
    with replace_atomically(path) as partial_path:
        if suffix == ".mp4":
            _encode_mp4(partial_path, frames, (height, width), fps, quality or DEFAULT_QUALITY)
        else:  # libvips reads all frames from one image, which it maps from a file piece by piece
            with TemporaryDirectory(".partial", ".unislider-", path.parent, ignore_cleanup_errors=True) as directory:
                _encode_loop(partial_path, frames, fps, quality or DEFAULT_QUALITY, suffix, Path(directory, "frames"))
    return height, width


def _convert_to_pixels(image: SourceImage, keeps_alpha: bool) -> np.ndarray:
    """Return 8-bit sRGB [H, W, 3 or 4]."""
    samples = image.to_srgb() if image.colour_transform else image.samples
    if len(samples) == 4 and not keeps_alpha:
        samples = samples_to_float(samples)
        samples = torch.ones(()).lerp(samples[:3], samples[3])
    return convert_samples(samples, torch.uint8).permute(1, 2, 0).contiguous().numpy()


def _encode_mp4(path: Path, frames: Iterable[np.ndarray], size: Size, fps: float, quality: int) -> None:
    import av

    options = {"crf": str(min(51, 12 + (100 - quality) / 2)), "rc-lookahead": str(H264_LOOKAHEAD)}
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        codec_context = stream.codec_context
        codec_context.height, codec_context.width = size
        codec_context.pix_fmt = "yuv420p"
        codec_context.thread_type = "FRAME"  # it encodes while the next frame is composed
        # Players guess the matrix of an untagged stream from its size, which shifts the colours.
        codec_context.colorspace = H273_BT709
        codec_context.color_primaries = H273_BT709
        codec_context.color_trc = H273_SRGB_TRANSFER
        for pixels in frames:
            video_frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(stream.encode(video_frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        container.mux(stream.encode())


def _encode_loop(
    path: Path, frames: Iterable[np.ndarray], fps: float, quality: int, suffix: str, raw_path: Path
) -> None:
    with raw_path.open("wb") as file:
        for pixels in frames:
            file.write(pixels.data)
    height, width, channel_count = pixels.shape
    frame_count = raw_path.stat().st_size // pixels.size
    tick_ms = 10 if suffix == ".gif" else 1
    ticks = np.rint(np.arange(frame_count + 1) * 1000 / fps / tick_ms).astype(int)  # rounding errors do not add up
    pyvips = import_pyvips()
    image = pyvips.Image.rawload(str(raw_path), width, height * frame_count, channel_count).copy(interpretation="srgb")
    image.set_type(pyvips.GValue.array_int_type, "delay", (tick_ms * np.diff(ticks)).tolist())
    image.set_type(pyvips.GValue.gint_type, "loop", 0)
    try:
        if suffix == ".gif":
            image.gifsave(str(path), page_height=height, keep_duplicate_frames=True)
        else:
            image.webpsave(str(path), page_height=height, Q=quality, keep="none")
    except pyvips.Error as error:
        raise UniSliderError(f"Cannot write the animation as {suffix}: {error.detail.strip()}") from error
