import copy
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest
from PIL import Image

from tests.support.paths import REPOSITORY_ROOT
from tests.support.small_models import MINIATURE_MODEL_DIRECTORY
from tests.support.trainers import TINY_CONFIG, make_trainer
from unislider_core.backbones.klein import FAMILY

load_pipeline = FAMILY.load_pipeline


@cache
def load_miniature_once(dtype):
    return load_pipeline(MINIATURE_MODEL_DIRECTORY, None, dtype, None)


def load_or_copy_pipeline(path, settings, dtype, models_directory):
    if path != MINIATURE_MODEL_DIRECTORY:
        return load_pipeline(path, settings, dtype, models_directory)
    original = load_miniature_once(dtype)
    return copy.deepcopy(original, {id(shared): shared for shared in (original.text_encoder, original.tokenizer)})


@pytest.fixture(scope="module", autouse=True)
def copy_miniature():
    """Give each trainer its own transformer and VAE, which it changes, as copies of those that were loaded once."""
    with patch.object(FAMILY, "load_pipeline", load_or_copy_pipeline):
        yield


@pytest.fixture(scope="session")
def cache_directory(tmp_path_factory):
    """Encoded pairs, for the tests that neither inspect the cache nor replace what fills it."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def make_tiny_trainer(dataset_directory, cache_directory, tmp_path):
    """A function from changes of TINY_CONFIG to a trainer."""
    return lambda **overrides: make_trainer(
        replace(TINY_CONFIG, **overrides), dataset_directory, tmp_path, cache_directory
    )


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    for name in ("coffee", "astronaut"):
        Image.open(REPOSITORY_ROOT / f"photos/{name}.jpg").resize((64, 64)).save(directory / f"{name}.png")
        (directory / f"{name}.txt").write_text("Make it night\nAdd fog")
    return directory
