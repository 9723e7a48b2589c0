"""File formats by name and suffix, and listing the images in a directory. Imports no imaging library."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..config.delivery import DeliverySettings
from ..config.fields import validate_value
from ..errors import UniSliderError

if TYPE_CHECKING:
    from .source_image import SourceImage

type ImageFormat = Literal["png", "jpeg", "tiff", "webp"]

SUFFIXES: dict[ImageFormat, str] = {"png": ".png", "jpeg": ".jpg", "tiff": ".tif", "webp": ".webp"}
OUTPUT_FORMATS_BY_SUFFIX = {suffix: name for name in SUFFIXES for suffix in (SUFFIXES[name], f".{name}")}
IMAGE_SUFFIXES = {*OUTPUT_FORMATS_BY_SUFFIX, ".jfif", ".jpe", ".jif", ".bmp", ".heic", ".heif", ".hif", ".avif", ".gif"}
HIDDEN_PREFIXES = (".", "__MACOSX")
MAX_FPS_BY_SUFFIX = {".mp4": 120, ".gif": 50, ".webp": 90}  # browsers play a frame of up to 10 ms for 100 ms
MAX_SIDES: dict[ImageFormat, int] = {"jpeg": 65_500, "webp": 16_383}


def get_image_format(path: Path) -> ImageFormat:
    if path.suffix.lower() not in OUTPUT_FORMATS_BY_SUFFIX:
        raise UniSliderError(f"The output file must end in one of {', '.join(OUTPUT_FORMATS_BY_SUFFIX)}, got {path}.")
    return OUTPUT_FORMATS_BY_SUFFIX[path.suffix.lower()]


def get_default_format(image: "SourceImage") -> ImageFormat:
    """Return the format that keeps the samples of `image`. Only TIFF holds a floating-point file's range."""
    return "tiff" if image.metadata.bit_depth == 32 else "png"


def check_format_fits(
    image_format: ImageFormat | None, delivery: DeliverySettings | None, size: tuple[int, int] = (1, 1)
) -> None:
    """Raise `UniSliderError` unless an image of `size` can be written as `image_format`, or else the default one."""
    image_format = validate_value("image_format", image_format or "png", ImageFormat)
    delivery = delivery or DeliverySettings()
    if delivery.quality and image_format not in ("jpeg", "webp"):
        raise UniSliderError(f"quality {delivery.quality} needs the format jpeg or webp, got {image_format}.")
    height, width = delivery.get_output_size(*size)
    if image_format in MAX_SIDES and max(height, width) > (max_side := MAX_SIDES[image_format]):
        raise UniSliderError(
            f"The image is {width} x {height}, past {image_format}'s limit of {max_side} pixels a side: use png."
        )


def is_frame_directory(path: Path) -> bool:
    """Return whether an animation at `path` is a PNG sequence."""
    return path.is_dir() or not path.suffix


def check_video_options(path: Path, fps: float, quality: int | None = None, is_sequence: bool = False) -> None:
    suffix = ".png" if is_sequence else path.suffix.lower()
    if not is_sequence and suffix not in MAX_FPS_BY_SUFFIX:
        raise UniSliderError(f"The output file must end in one of {', '.join(MAX_FPS_BY_SUFFIX)}, got {path}.")
    if not 1 <= fps <= (max_fps := MAX_FPS_BY_SUFFIX.get(suffix, MAX_FPS_BY_SUFFIX[".mp4"])):
        raise UniSliderError(f"fps must be between 1 and {max_fps} for {suffix}, got {fps:g}.")
    if quality and suffix in (".gif", ".png"):
        raise UniSliderError(f"quality {quality} needs .mp4 or .webp, got {suffix}.")


def list_image_files(directory: Path, *, recursive: bool = False) -> list[Path]:
    """Return the sorted paths in `directory` that have an image suffix, except hidden ones such as macOS's `._*`."""
    paths = directory.rglob("*") if recursive else directory.iterdir()
    return sorted(
        path
        for path in paths
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith(HIDDEN_PREFIXES) for part in path.relative_to(directory).parts)
        and not path.is_dir()
    )
