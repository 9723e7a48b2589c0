"""Warping of whole images and of strips."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from unislider_core.images.geometry import Box
from unislider_core.images.warping import make_grid, warp_image, warp_strip

CPU = torch.device("cpu")


@pytest.mark.parametrize("shift", [(0.5, 0.5), (-2.5, 3), (4, -1)])
def test_shift_by_half_pixels_equals_bicubic_sampling(shift):
    image = torch.rand(1, 3, 20, 30)
    offset = torch.tensor([shift[0] / 15, shift[1] / 10]).view(1, 2, 1, 1)
    grid = (make_grid((20, 30), CPU) + offset).movedim(1, -1)
    expected = F.grid_sample(image, grid, "bicubic", "reflection", align_corners=False)
    torch.testing.assert_close(warp_image(image, offset), expected, atol=1e-4, rtol=0)


@given(st.floats(-30, 30), st.floats(-30, 30), st.integers(0, 35))
def test_strip_equals_that_part_of_the_whole_image(shift_x, shift_y, top):
    samples = torch.randint(256, (3, 40, 1200), dtype=torch.uint8)
    strip = Box(top, 10, top + 5, 1200)
    pixel_offset = torch.tensor([shift_x, shift_y])[:, None, None]
    expected = warp_image(samples[None] / 255, (pixel_offset / torch.tensor([600, 20])[:, None, None])[None])[0]
    actual = warp_strip(samples, strip, pixel_offset.expand(-1, *strip.size), CPU)
    torch.testing.assert_close(actual, strip.crop(expected), atol=0.06, rtol=0)
