import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from scripts.install_browser import find_system_chromium
from scripts.install_comfyui import COMFYUI_DIRECTORY
from tests.support import forks
from tests.support.comfy_server import start_comfyui
from tests.support.paths import REPOSITORY_ROOT
from tests.support.short_prompts import enable_short_prompts
from unislider_core import Settings, load_editor, make_slider, read_photo
from unislider_core.model_manager import ModelManager

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
enable_short_prompts()


@pytest.hookimpl(tryfirst=True)  # older versions of xdist read the marks in this hook
def pytest_collection_modifyitems(items):
    """Give each file to one xdist worker. Files that need the same server share a worker, so that it starts once."""
    groups = {"server": "comfyui", "start_fork": "forks"}  # by fixture
    group_by_path = {item.path: groups[name] for item in items for name in groups if name in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_by_path.get(item.path, item.path.stem)))


def pytest_collection_finish():
    gc.freeze()  # otherwise each full collection traverses every object of torch, diffusers and transformers


def pytest_sessionfinish():
    gc.unfreeze()  # nanobind reports frozen objects as leaks at exit


@pytest.fixture(scope="session")
def cpu_model_manager():
    return ModelManager("cpu")


@pytest.fixture(scope="session")
def editor(cpu_model_manager):
    return load_editor("miniature", model_manager=cpu_model_manager)


@pytest.fixture(scope="session")
def source_image():
    return read_photo(REPOSITORY_ROOT / "photos/cat.jpg")


@pytest.fixture(scope="session")
def velocity_slider(editor, source_image):
    """A small slider with no adapter, and otherwise the default settings."""
    settings = Settings(megapixels=0.012, distance="cielab")
    return make_slider(editor.with_axis("velocity"), source_image, "Make it night", settings)


@pytest.fixture
def fast_settings():
    return Settings(frames=3, megapixels=0.012, distance="rmse")


@pytest.fixture(scope="session")
def comfyui_base_directory(tmp_path_factory):
    import shutil

    from tests.support.small_models import write_single_files

    base_directory = tmp_path_factory.mktemp("comfyui")
    write_single_files(base_directory / "models")
    for adapter in (REPOSITORY_ROOT / "unislider_core/miniature").glob("*.safetensors"):
        shutil.copy(adapter, base_directory / "models/loras")
    return base_directory


@pytest.fixture(scope="session")
def server(comfyui_base_directory):
    extra_packs = [Path(directory)] if (directory := os.environ.get("COMFYUI_GGUF_DIR")) else []
    flags = ["--cache-lru", "100", "--preview-method", "auto"]  # tests share their loaders' outputs
    with start_comfyui(comfyui_base_directory, *flags, extra_packs=extra_packs) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def start_fork():
    return forks.start_fork


@pytest.fixture(scope="module")
def dreamsim_models_directory(tmp_path_factory):
    """A models directory with DreamSim's files: random weights for narrow ViTs, which the package now constructs."""
    from tests.support.random_dreamsim import patch_narrow_vits, write_dreamsim

    models_directory = tmp_path_factory.mktemp("models")
    with patch_narrow_vits():
        write_dreamsim(models_directory / "dreamsim")
        yield models_directory


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    # The browser can reach only the loopback address. Playwright's `route` would add a round trip to every request.
    flags = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_system_chromium(), args=flags)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def small_clip(tmp_path_factory):
    """The real classes, with small random weights."""
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    from unislider_core.distances.clip import ClipDistance

    directory = tmp_path_factory.mktemp("clip")
    layers = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    CLIPModel(CLIPConfig(text_config=layers | {"eos_token_id": 2}, vision_config=layers)).save_pretrained(directory)
    CLIPTokenizer.from_pretrained(COMFYUI_DIRECTORY / "comfy/sd1_tokenizer").save_pretrained(directory)
    return ClipDistance(directory)
