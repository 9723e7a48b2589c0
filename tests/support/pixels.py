"""Sample pixels, and the 8-bit sRGB pixels that a file is read as."""

import numpy as np

from unislider_core import read_photo, to_image

COLOUR = (200, 60, 30)
PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)


def read_pixels(path):
    return np.array(to_image(read_photo(path))).astype(int)
