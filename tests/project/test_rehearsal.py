"""`make rehearse`: Klein 4B at full size, on random weights. On a GPU it runs at 768 x 512 and checks the memory."""

import gc
import shutil

import pytest
import torch

from tests.support.full_size import DESKTOP_GIBIBYTES, write_full_size_model
from tests.support.random_dreamsim import write_dreamsim
from tests.support.trainers import make_trainer
from training.lora.config import TrainingConfig
from unislider_core import Settings, edit, load_editor, to_image
from unislider_core.distances.registry import load_distance

pytestmark = pytest.mark.rehearsal
HAS_CUDA = torch.cuda.is_available()
MEGAPIXELS = 0.375 if HAS_CUDA else 0.004


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    yield (directory := write_full_size_model(tmp_path_factory.mktemp("klein") / "model"))
    shutil.rmtree(directory)


@pytest.fixture(autouse=True)
def free_memory():
    """It runs before each test, because pytest still holds the last one's trainer during its teardown."""
    load_distance.cache_clear()
    gc.collect()
    if HAS_CUDA:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture(params=["native", "turing"] if HAS_CUDA else ["native"])
def kernels(request, monkeypatch):
    """`turing` computes as on an RTX 20 or T4, which has no bf16 kernels."""
    if request.param == "turing":
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    return request.param


def test_full_size_model_renders_an_edit(kernels, model_directory, source_image):
    editor = load_editor(str(model_directory))
    assert editor.backbone.info.name == "klein-4b"
    assert sum(parameter.numel() for parameter in editor.backbone.transformer.parameters()) == 3_875_544_576
    image = edit(editor, source_image, "Make it night", 0.5, Settings(megapixels=MEGAPIXELS), raw=True).picture()
    assert image.shape == source_image.shape
    assert not torch.equal(image, source_image)


@pytest.fixture
def trainer(model_directory, source_image, tmp_path, monkeypatch, precision):
    write_dreamsim(tmp_path / "models/dreamsim")
    monkeypatch.setenv("UNISLIDER_MODELS", str(tmp_path / "models"))
    to_image(source_image).save(tmp_path / "cat.png")
    (tmp_path / "cat.txt").write_text("Make it night\nAdd fog")  # the second needs the text encoder again
    return make_trainer(
        TrainingConfig(str(model_directory), precision, megapixels=MEGAPIXELS), tmp_path, tmp_path / "run"
    )


@pytest.mark.parametrize(("precision", "max_gigabytes"), [("bf16", 15), ("fp8", 11)] if HAS_CUDA else [("bf16", None)])
def test_train_step_stays_within_peak_memory(trainer, precision, max_gigabytes):
    if HAS_CUDA:
        torch.cuda.reset_peak_memory_stats()
    trainer.dataset.encode_prompts(trainer.sampler.train_pairs)
    assert trainer.train_step() > 0
    assert sum(bool(layer.up.any()) for layer in trainer.lora_model.get_lora_weights().values()) == 40
    if HAS_CUDA:
        trainer.train_step()  # now with the optimiser's state
        print(f"{precision}: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB at the peak")
        assert torch.cuda.max_memory_allocated() <= max_gigabytes * 1e9


@pytest.mark.skipif(not HAS_CUDA, reason="needs CUDA")
@pytest.mark.parametrize(("precision", "gpu_gibibytes"), [("bf16", 16), ("fp8", 12)])
def test_train_step_fits_gpu_memory_limit(kernels, trainer, precision, gpu_gibibytes):
    torch.cuda.set_per_process_memory_fraction(
        (gpu_gibibytes - DESKTOP_GIBIBYTES) * 2**30 / torch.cuda.mem_get_info()[1]
    )
    torch.cuda.reset_peak_memory_stats()
    trainer.prepare()
    assert trainer.train_step() > 0
    assert trainer.train_step() > 0  # now with the optimiser's state
    print(f"{precision}, {kernels}: {torch.cuda.max_memory_reserved() / 1e9:.1f} GB at the peak, reserved")
