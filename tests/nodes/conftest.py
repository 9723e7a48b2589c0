import pytest

from tests.support.graphs import IMAGE_SIZE
from tests.support.references import resize_image


@pytest.fixture(scope="module")
def small_image(source_image):
    return resize_image(source_image, *IMAGE_SIZE) * 0.999  # not 8-bit, so that frames are not quantised
