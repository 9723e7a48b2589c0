"""Validation and normalisation of the images and masks that callers pass to the API."""

import math
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..errors import UniSliderError
from ..images.decoding import check_image_size, read_image
from ..images.geometry import Size, get_image_size, resize
from ..images.mask_files import read_mask
from ..images.source_image import SourceImage

type MaskInput = Tensor | np.ndarray | Image.Image
type ImageInput = MaskInput | SourceImage  # a tensor is [C, H, W], and an array [H, W] or [H, W, C]

MAX_OVERSHOOT = 0.5  # bicubic and Lanczos resampling leave values outside 0..1; a range of -1..1 is past this
MASK_NOISE_FLOOR = 8 / 255  # mask values up to this are not visible, and count as 0
MAX_ASPECT_ERROR = 0.01  # of the longer side: the sides of a resized mask were rounded


def prepare_image(image: ImageInput, name: str) -> Tensor:
    """Convert `image` to float32 sRGB [3 or 4, H, W] on the CPU, without a copy if it already is.

    Raises:
        UniSliderError: If the type, shape, size or range is invalid. The message calls the image `name`.
    """
    if isinstance(image, SourceImage | Image.Image):
        return prepare_source_image(image, name).to_srgb()
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or np.atleast_3d(image).shape[2] > 4:
            raise UniSliderError(f"{name} is an array of shape {list(image.shape)}: expected [H, W] or [H, W, C].")
        image = np.atleast_3d(image).transpose(2, 0, 1)
    image = _convert_to_tensor(image, name)
    if image.ndim != 3 or not 1 <= len(image) <= 4 or not image.numel():
        raise UniSliderError(
            f"{name} must have shape [C, H, W] with 1 to 4 channels, got {list(image.shape)}. "
            "Pass one image, with its channels first."
        )
    check_image_size(*get_image_size(image), name)
    image = _convert_to_unit_range(image, name)
    if len(image) >= 3:
        return image
    return torch.cat([image[:1].expand(3, -1, -1), image[1:]])  # grey, with or without alpha


def prepare_source_image(image: ImageInput, name: str) -> SourceImage:
    if isinstance(image, Image.Image):
        return _read_as_file(image, read_image, name)
    return image if isinstance(image, SourceImage) else SourceImage.from_srgb(prepare_image(image, name))


def prepare_mask(mask: MaskInput, size: Size) -> Tensor:
    """Convert `mask` [H, W] or [1, H, W] to float32 of `size` on the CPU, without a copy if it already is.

    Raises:
        UniSliderError: If the mask is empty, or its type, shape, aspect ratio or range is invalid.
    """
    mask = _read_as_file(mask, read_mask, "mask") if isinstance(mask, Image.Image) else _convert_to_tensor(mask, "mask")
    if mask.ndim < 2 or math.prod(mask.shape[:-2]) != 1 or not mask.numel():
        raise UniSliderError(f"mask must have shape [H, W] or [1, H, W], got {list(mask.shape)}.")
    height, width = get_image_size(mask)
    is_binary = mask.dtype == torch.uint8 and mask.amax() == 1
    mask = _convert_to_unit_range((mask.bool() if is_binary else mask).reshape(height, width), "mask")
    _check_mask_is_painted(mask)
    aspect_error = min(abs(height - width * size[0] / size[1]), abs(width - height * size[1] / size[0]))
    if aspect_error > max(1, MAX_ASPECT_ERROR * max(height, width)):
        raise UniSliderError(
            f"The mask is {width} x {height} and the image is {size[1]} x {size[0]}: expected the same aspect ratio."
        )
    if (height, width) != size:
        mask = resize(mask[None, None], size, "bilinear")[0, 0]
        _check_mask_is_painted(mask)
    return mask


def _read_as_file[T](image: Image.Image, read_file: Callable[[Path], T], name: str) -> T:
    """Decode `image` as a file, so that its mode, profile and orientation mean what they mean in one."""
    image = ImageOps.exif_transpose(image.convert("RGBA") if image.has_transparency_data else image)
    with TemporaryDirectory() as directory:
        path = Path(directory, "image.tif")
        image.save(path, compression="raw")
        try:
            return read_file(path)
        except UniSliderError as error:
            raise UniSliderError(str(error).replace(str(path), name)) from error


def _convert_to_tensor(value: object, name: str) -> Tensor:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())  # torch accepts neither negative strides nor read-only memory
    if not isinstance(value, Tensor):
        raise UniSliderError(
            f"{name} must be a torch.Tensor, a NumPy array or a PIL image, got {type(value).__name__}. "
            "Load files with read_image or read_mask."
        )
    return value


def _check_mask_is_painted(mask: Tensor) -> None:
    if (maximum := mask.amax()) <= MASK_NOISE_FLOOR:
        raise UniSliderError(
            f"The mask is empty: nothing is painted (its maximum is {maximum:.2g}, expected more than "
            f"{MASK_NOISE_FLOOR:.2g}). Paint the region to edit, or pass no mask."
        )


def _convert_to_unit_range(tensor: Tensor, name: str) -> Tensor:
    """Return float32 on the CPU. uint8 and uint16 are scaled by their maximum; other types must be in 0..1."""
    result = tensor.detach().to("cpu", torch.float32)
    if tensor.dtype in (torch.uint8, torch.uint16):
        return result.div_(torch.iinfo(tensor.dtype).max)
    minimum = float(result.amin())
    maximum = float(result.amax())
    if not math.isfinite(minimum + maximum):
        raise UniSliderError(f"{name} must have values in 0..1, got NaN or infinity.")
    if minimum < -MAX_OVERSHOOT or maximum > 1 + MAX_OVERSHOOT:
        raise UniSliderError(
            f"{name} must have values in 0..1, got {minimum:.3g}..{maximum:.3g}. Rescale it: divide 0..255 by 255."
        )
    return result
