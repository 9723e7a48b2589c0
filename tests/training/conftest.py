import pytest
from PIL import Image

from tests.support.paths import REPOSITORY_ROOT


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    for name in ("coffee", "astronaut"):
        Image.open(REPOSITORY_ROOT / f"photos/{name}.jpg").resize((64, 64)).save(directory / f"{name}.png")
        (directory / f"{name}.txt").write_text("Make it night\nAdd fog")
    return directory
