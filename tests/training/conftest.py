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


@pytest.fixture
def short_prompts(monkeypatch):
    """Pad prompts to 32 tokens. At the tests' image size, the usual 512 are over 90% of the transformer's work."""
    monkeypatch.setattr("unislider_core.backbones.klein.ops.MAX_SEQUENCE_LENGTH", 32)
