import pytest

from tests.support.frontend import open_frontend
from tests.support.graphs import IMAGE_SIZE
from tests.support.references import resize_image


@pytest.fixture(scope="session")
def frontend(browser, server):
    """One page for all tests, because loading it takes longer than most of them."""
    with open_frontend(browser, server) as opened_frontend:
        yield opened_frontend


@pytest.fixture(scope="module")
def small_image(source_image):
    return resize_image(source_image, *IMAGE_SIZE) * 0.999  # not 8-bit, so that frames are not quantised
