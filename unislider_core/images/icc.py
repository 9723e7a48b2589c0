"""ICC profiles of RGB images: conversion to and from sRGB, and RGB equivalents of grey and PNG colour spaces."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from PIL import ImageCms
from torch import Tensor

from .libvips import array_to_vips, import_pyvips, vips_to_array, with_blobs
from .source_image import ColourTransform, float_to_samples, samples_to_float

HEADER_SIZE = 128
MAX_LEVEL = 65535
COLORANT_TAGS = (b"rXYZ", b"gXYZ", b"bXYZ")
CURVE_TAGS = (b"rTRC", b"gTRC", b"bTRC")
D50_WHITE = np.array([0.9642, 1.0, 0.8249])
BRADFORD_MATRIX = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # x and y of white, red, green and blue

type Tags = dict[bytes, bytes]


@dataclass(frozen=True, eq=False)
class MatrixTransform:
    """Evaluates a matrix/TRC profile directly. At 16 bits LittleCMS interpolates it, tens of 255 levels off."""

    to_xyz: np.ndarray  # [3, 3]
    decoding_table: Tensor  # [3, 65536]: encoded level to linear light
    encoding_table: Tensor  # [3, 65536]: square root of linear light, which keeps shadows precise, to encoded value

    def get_matrix_to(self, target: "MatrixTransform") -> Tensor:
        matrix = np.linalg.solve(target.to_xyz, self.to_xyz)
        return torch.from_numpy(matrix / matrix.sum(1, keepdims=True)).float()  # rows sum to 1: grey stays grey

    def convert(self, colours: Tensor, target: "MatrixTransform") -> Tensor:
        linear = _apply_table(self.decoding_table, colours.reshape(3, -1))
        linear = (self.get_matrix_to(target) @ linear).clamp_min_(0)
        return _apply_table(target.encoding_table, linear.sqrt_()).view(colours.shape)

    def to_srgb(self, colours: Tensor) -> Tensor:
        return self.convert(colours, _get_srgb_transform())

    def from_srgb(self, colours: Tensor) -> Tensor:
        return _get_srgb_transform().convert(colours, self)


@dataclass(frozen=True, eq=False)
class LookupTransform:
    """Evaluates a profile that holds lookup tables, such as a scanner's or a printer's, with LittleCMS."""

    profile: bytes

    def to_srgb(self, colours: Tensor) -> Tensor:
        return _convert_with_lcms(colours, self.profile, get_srgb_profile())

    def from_srgb(self, colours: Tensor) -> Tensor:
        return _convert_with_lcms(colours, get_srgb_profile(), self.profile)


def get_colour_space_signature(profile: bytes) -> str:
    """Return the space that `profile` describes, such as "RGB", "GRAY" or "CMYK"."""
    return profile[16:20].decode("latin-1").strip()


def get_cicp(profile: bytes | None) -> tuple[int, ...]:
    """Return the H.273 code points in `profile`, or () if it has none. An HDR profile declares its curve there."""
    codes = _parse_tags(profile or b"").get(b"cicp", b"")[8:12]
    return tuple(codes) if len(codes) == 4 else ()


def is_input_only(profile: bytes) -> bool:
    """Return whether `profile` only has tables from its own space, as a scanner's does. No edit converts back to it."""
    return _parse_tags(profile).keys() & {b"A2B0", b"B2A0", b"rXYZ", b"kTRC"} == {b"A2B0"}


@lru_cache(maxsize=8)
def make_colour_transform(profile: bytes) -> ColourTransform | None:
    """Return the transform of the RGB `profile`, or None if it is equivalent to sRGB.

    Raises:
        ValueError: `profile` is invalid, or cannot be evaluated in both directions.
    """
    try:
        tags = _parse_tags(profile)
        if not tags.keys() >= {*COLORANT_TAGS, *CURVE_TAGS}:
            lookup = LookupTransform(profile)
            lookup.from_srgb(lookup.to_srgb(torch.zeros(3, 1, 1)))
            return lookup
        transform = _parse_matrix_transform(tags)
    except (struct.error, IndexError, import_pyvips().Error) as error:
        raise ValueError(f"Invalid ICC profile: {error}") from error
    has_srgb_primaries = torch.allclose(_get_srgb_transform().get_matrix_to(transform), torch.eye(3), atol=2e-3)
    has_srgb_curves = torch.allclose(transform.encoding_table, _get_srgb_transform().encoding_table, atol=1 / 255)
    return None if has_srgb_primaries and has_srgb_curves else transform


def convert_grey_profile(profile: bytes) -> bytes:
    """Return an RGB profile in which equal channels look as they do in the grey `profile`.

    Raises:
        ValueError: `profile` is invalid or has no tone curve.
    """
    try:
        curve = _parse_tags(profile)[b"kTRC"]
        if profile[20:24] == b"Lab ":  # with this connection space, the curve gives L* / 100 instead of luminance
            lightness = 100 * _evaluate_curve(curve, np.linspace(0, 1, 1024))
            luminance = np.where(lightness > 8, ((lightness + 16) / 116) ** 3, lightness / 903.3)
            points = (MAX_LEVEL * luminance).round().astype(">u2")
            curve = struct.pack(">4s4xI", b"curv", len(points)) + points.tobytes()
    except (struct.error, LookupError) as error:
        raise ValueError(f"Invalid grey ICC profile: {error}") from error
    return _make_profile("RGB with a grey profile's curve", curve, SRGB_CHROMATICITIES)


def make_rgb_profile(gamma: float | None, chromaticities: Sequence[float]) -> bytes:
    """Return a profile whose curve is the power `gamma`, or sRGB's curve if `gamma` is None."""
    if gamma is None:
        return _make_profile("RGB, sRGB curve", _parse_tags(get_srgb_profile())[b"rTRC"], chromaticities)
    return _make_profile(f"RGB, gamma {gamma:.2f}", b"para" + bytes(8) + _pack_fixed_point([gamma]), chromaticities)


def _make_profile(description: str, curve: bytes, chromaticities: Sequence[float]) -> bytes:
    x, y = np.reshape(chromaticities, (4, 2)).T
    white, primaries = np.split(np.stack([x, y, 1 - x - y]) / y, [1], axis=1)
    cone_gains = (BRADFORD_MATRIX @ D50_WHITE) / (BRADFORD_MATRIX @ white[:, 0])
    adaptation = np.linalg.solve(BRADFORD_MATRIX, cone_gains[:, None] * BRADFORD_MATRIX)
    colorants = (adaptation @ (primaries * np.linalg.solve(primaries, white).T)).T

    srgb_tags = _parse_tags(get_srgb_profile())
    text = description.encode("utf-16-be")
    tags = {name: srgb_tags[name] for name in (b"cprt", b"wtpt")} | dict.fromkeys(CURVE_TAGS, curve)
    tags[b"desc"] = struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", len(text), 28) + text
    tags[b"chad"] = b"sf32" + bytes(4) + _pack_fixed_point(adaptation.ravel().tolist())
    for name, colorant in zip(COLORANT_TAGS, colorants, strict=True):
        tags[name] = b"XYZ " + bytes(4) + _pack_fixed_point(colorant)

    table = struct.pack(">I", len(tags))
    data = b""
    data_offset = HEADER_SIZE + 4 + 12 * len(tags)
    for name, tag in tags.items():
        table += struct.pack(">4sII", name, data_offset + len(data), len(tag))
        data += tag + bytes(-len(tag) % 4)
    return struct.pack(">I", data_offset + len(data)) + get_srgb_profile()[4:HEADER_SIZE] + table + data


@cache
def get_srgb_profile() -> bytes:
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    profile[24:36] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)  # a fixed creation date keeps output reproducible
    return bytes(profile)


@cache
def _get_srgb_transform() -> MatrixTransform:
    return _parse_matrix_transform(_parse_tags(get_srgb_profile()))


def _parse_tags(profile: bytes) -> Tags:
    tag_count = min(int.from_bytes(profile[HEADER_SIZE : HEADER_SIZE + 4]), (len(profile) - HEADER_SIZE - 4) // 12, 100)
    entries = struct.iter_unpack(">4sII", profile[HEADER_SIZE + 4 :][: 12 * tag_count])
    return {name: profile[offset : offset + size] for name, offset, size in entries}


def _parse_matrix_transform(tags: Tags) -> MatrixTransform:
    levels = np.linspace(0, 1, MAX_LEVEL + 1)
    decoding = np.stack([_evaluate_curve(tags[name], levels) for name in CURVE_TAGS])
    encoding = np.stack([np.interp(levels, np.sqrt(curve), levels) for curve in decoding])
    encoding[:, 0] = 0  # a curve that is flat near black has no unique inverse there
    to_xyz = np.stack([_unpack_fixed_point(tags[name][8:20]) for name in COLORANT_TAGS], axis=1)
    return MatrixTransform(to_xyz, torch.from_numpy(decoding).float(), torch.from_numpy(encoding).float())


def _evaluate_curve(tag: bytes, x: np.ndarray) -> np.ndarray:
    """Evaluate a `curv` or `para` tag (ICC.1, curveType and parametricCurveType) at `x`."""
    if tag.startswith(b"curv"):
        points = np.frombuffer(tag, ">u2", struct.unpack_from(">I", tag, 8)[0], 12)
        if len(points) > 1:
            return np.interp(x, np.linspace(0, 1, len(points)), points / MAX_LEVEL)
        return x ** (points[0] / 256 if len(points) else 1)
    (function_type,) = struct.unpack_from(">H", tag, 8)
    parameters = _unpack_fixed_point(tag[12:][: 4 * (1, 3, 4, 5, 7)[function_type]])
    g, a, b, c, d, e, f = parameters.tolist() + [1, 1, 0, 0, 0, 0, 0][len(parameters) :]
    power = (a * x + b).clip(0) ** g
    return (power + c if function_type < 3 else np.where(x >= d, power + e, c * x + f)).clip(0, 1)


def _apply_table(table: Tensor, values: Tensor) -> Tensor:
    return table.gather(1, values.clamp(0, 1).mul_(MAX_LEVEL).add_(0.5).long())


def _convert_with_lcms(colours: Tensor, source_profile: bytes, target_profile: bytes) -> Tensor:
    image = array_to_vips(float_to_samples(colours, torch.uint16).permute(1, 2, 0).numpy())
    image = with_blobs(image, {"icc-profile-data": source_profile}).icc_import(embedded=True)
    image = with_blobs(image, {"icc-profile-data": target_profile}).icc_export(depth=16)
    return samples_to_float(torch.from_numpy(vips_to_array(image)).permute(2, 0, 1))


def _pack_fixed_point(values: Sequence[float]) -> bytes:
    return np.round(np.multiply(values, 65536)).astype(">i4").tobytes()


def _unpack_fixed_point(data: bytes) -> np.ndarray:
    return np.frombuffer(data, ">i4") / 65536
