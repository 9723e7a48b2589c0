import shutil
from dataclasses import replace

import pytest

from tests.support.small_models import MINIATURE_MODEL_DIRECTORY
from tests.support.trainers import TINY_CONFIG, make_trainer

CONFIG = replace(TINY_CONFIG, checkpointing=False, shared_steps=3)


@pytest.fixture(scope="module")
def cached_directory(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cached")
    (directory / "data").mkdir()
    shutil.copy(dataset_directory / "coffee.png", directory / "data/a.png")
    (directory / "data/a.txt").write_text("Add fog")
    trainer = make_trainer(CONFIG, directory / "data", directory)
    trainer.dataset[trainer.sampler.train_pairs[0]]
    return directory


@pytest.fixture
def load_example(cached_directory, tmp_path):
    """A function that loads the pair in `tmp_path / "data"`, cached already, and returns the kinds of new entries."""
    shutil.copytree(cached_directory, tmp_path, dirs_exist_ok=True)

    def load(**overrides):
        previous_paths = set(tmp_path.glob("cache/*"))
        trainer = make_trainer(replace(CONFIG, **overrides), tmp_path / "data", tmp_path)
        trainer.dataset[trainer.sampler.train_pairs[0]]
        return {path.name.partition("-")[0] for path in set(tmp_path.glob("cache/*")) - previous_paths}

    return load


def test_unchanged_pair_is_not_encoded_again(load_example):
    assert load_example() == set()


def test_changed_size_invalidates_cache(load_example):
    assert load_example(megapixels=0.006) == {"photo", "edit"}


def test_changed_image_invalidates_cache(load_example, dataset_directory, tmp_path):
    shutil.copy(dataset_directory / "astronaut.png", tmp_path / "data/a.png")
    assert load_example() == {"photo", "edit"}


def test_changed_instruction_invalidates_cache(load_example, tmp_path):
    (tmp_path / "data/a.txt").write_text("Make it night")
    assert load_example() == {"text", "edit"}


def test_changed_model_invalidates_cache(load_example, tmp_path):
    model_directory = shutil.copytree(MINIATURE_MODEL_DIRECTORY, tmp_path / "model")
    load_example(model=str(model_directory), precision="fp32")
    weights_path = next(model_directory.glob("transformer/*.safetensors"))
    weights_path.write_bytes(weights_path.read_bytes()[:-1_000_000] + bytes(1_000_000))
    assert load_example(model=str(model_directory), precision="fp32") == {"photo", "text", "edit"}


def test_damaged_entries_are_rebuilt(load_example, tmp_path):
    expected = {path: path.read_bytes() for path in tmp_path.glob("cache/*")}
    for path, content in expected.items():
        path.write_bytes(content[:-10])
    make_trainer(CONFIG, tmp_path / "data", tmp_path).prepare()
    assert {path: path.read_bytes() for path in tmp_path.glob("cache/*")} == expected
