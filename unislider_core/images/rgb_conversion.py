"""Converting a decoded image to RGB samples, and finding the ICC profile that describes them."""

import numpy as np

from ..errors import UniSliderError
from . import icc
from .libvips import VipsImage, get_field
from .metadata import Chunks

# By the code points of ITU-T H.273 (CICP). Other codes, such as unspecified or BT.709, are read as sRGB's.
CHROMATICITIES_BY_PRIMARIES = {
    5: (0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),  # BT.601, 625 lines
    6: (0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),  # BT.601, 525 lines
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # DCI-P3
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}
GAMMAS_BY_TRANSFER = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
ADOBE_RGB_GAMMA = 563 / 256
ADOBE_RGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
RESAVE_REMEDY = "Export it as an SDR TIFF or PNG with 8 or 16 bits."


def convert_to_rgb(image: VipsImage, alpha_index: int | None) -> tuple[VipsImage, bytes | None]:
    """Return `image` as RGB or RGBA, and the embedded profile if it still applies.

    `alpha_index` counts from the first band after the colours. If it is None, no such band is alpha.
    """
    profile = get_field(image, "icc-profile-data")
    if image.interpretation in ("lab", "labs", "labq"):
        image = image.colourspace("srgb" if image.interpretation == "labq" else "rgb16")
        profile = None
    is_cmyk = image.interpretation == "cmyk"
    is_grey = image.bands < 3 or image.interpretation in ("b-w", "grey16")
    colour_count = 4 if is_cmyk else 1 if is_grey else 3
    if profile and icc.get_colour_space_signature(profile) != {4: "CMYK", 1: "GRAY", 3: "RGB"}[colour_count]:
        profile = None

    colours = image.extract_band(0, n=colour_count)
    bit_depth = 8 if image.format == "uchar" else 16
    if profile and (is_cmyk or (image.format != "float" and icc.is_input_only(profile))):
        colours = colours.icc_transform("srgb", embedded=True, intent="perceptual", depth=bit_depth)
        profile = None
    elif is_cmyk:
        reflectance = colours.invert()  # with no profile, browsers multiply the inks
        colours = (reflectance[:3] * reflectance[3] / (2**bit_depth - 1)).rint().cast(image.format)
    elif is_grey:
        colours = colours.bandjoin([colours, colours])
    if alpha_index is not None and colour_count + alpha_index < image.bands:
        colours = colours.bandjoin(image[colour_count + alpha_index])
    return colours, profile


def check_standard_range(cicp: tuple[int, ...] | None, name: str) -> None:
    """Raise `UniSliderError` if `cicp` (primaries, transfer, ...) is HDR. Read as SDR, it would look grey."""
    if cicp and (transfer := HDR_TRANSFERS.get(cicp[1])):
        raise UniSliderError(f"{name} is an HDR image ({transfer}), which is not supported. {RESAVE_REMEDY}")


def get_rgb_profile(image: VipsImage, profile: bytes | None, chunks: Chunks) -> bytes | None:
    """Return the RGB profile that the first of these describes: CICP, `profile`, EXIF, and PNG's gAMA and cHRM."""
    if cicp := chunks.get("cicp"):
        gamma = GAMMAS_BY_TRANSFER.get(cicp[1])
        chromaticities = CHROMATICITIES_BY_PRIMARIES.get(cicp[0])
        is_srgb = not gamma and not chromaticities
        return None if is_srgb else icc.make_rgb_profile(gamma, chromaticities or icc.SRGB_CHROMATICITIES)
    if profile:
        return icc.convert_grey_profile(profile) if icc.get_colour_space_signature(profile) == "GRAY" else profile
    if (get_field(image, "exif-ifd4-InteroperabilityIndex") or "").startswith("R03"):  # a camera set to Adobe RGB
        return icc.make_rgb_profile(ADOBE_RGB_GAMMA, ADOBE_RGB_CHROMATICITIES)
    encoding_gamma = chunks.get("gamma")
    if "srgb" in chunks or not isinstance(encoding_gamma, float) or not 0.1 <= encoding_gamma <= 10:
        return None
    chromaticities = chunks.get("chromaticity", ())
    if len(chromaticities) != 8 or not all(chromaticities[1::2]):
        chromaticities = icc.SRGB_CHROMATICITIES
    if np.allclose([encoding_gamma, *chromaticities], [1 / 2.2, *icc.SRGB_CHROMATICITIES], atol=0.005):
        return None  # by convention, gamma 2.2 alone means sRGB
    return icc.make_rgb_profile(1 / encoding_gamma, chromaticities)
