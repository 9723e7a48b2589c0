"""`make rehearse` on a GPU: the nodes in a real ComfyUI, on Klein 4B's shapes with random weights."""

import re
import shutil
from collections import Counter
from contextlib import contextmanager

import pytest
import torch

from benchmarks.models import prepare_full_size_model
from tests.support.comfy_server import Graph, start_comfyui
from tests.support.full_size import DESKTOP_GIBIBYTES, PHOTO_CONTRAST
from tests.support.graphs import INSTRUCTION, add_comfy_backbone, add_raw_edit, add_slider
from tests.support.references import resize_image

pytestmark = [pytest.mark.rehearsal, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
BF16_FILE = "klein.safetensors"
FP8_FILE = "flux-2-klein-4b-fp8.safetensors"
SIZE = (832, 1248)


@pytest.fixture(scope="module")
def base_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comfyui")
    prepare_full_size_model(directory / "models")
    yield directory
    shutil.rmtree(directory / "models")


@pytest.fixture(scope="module")
def image(source_image):
    return resize_image(0.5 + PHOTO_CONTRAST * (source_image - 0.5), *SIZE)


@contextmanager
def limit_free_gpu_memory(gibibytes):
    """Allocate the rest of the GPU's memory, so that another process finds only `gibibytes` free."""
    torch.cuda.empty_cache()
    surplus_bytes = torch.cuda.mem_get_info()[0] - int(gibibytes * 2**30)
    if surplus_bytes < 0:
        pytest.skip(f"needs {gibibytes} GiB of free GPU memory")
    allocation = torch.empty(surplus_bytes, dtype=torch.uint8, device="cuda")
    try:
        yield
    finally:
        del allocation
        torch.cuda.empty_cache()


def test_strength_1_matches_the_stock_graph(base_directory, image):
    with start_comfyui(base_directory, use_gpu=True) as server:
        for transformer_file in (BF16_FILE, FP8_FILE):
            graph = Graph()
            components = graph.add_klein_loaders(transformer_file, full_size=True)
            image_link = server.add_image_input(graph, image)
            stock_edit, other_seed_edit, full_edit = server.compute_tensors(
                graph,
                *(
                    graph.add_reference_edit(*components.values(), image_link, INSTRUCTION, SIZE, seed)
                    for seed in (0, 1)
                ),
                add_raw_edit(graph, add_comfy_backbone(graph, components, None), image_link, image, 1),
            )
            error, seed_difference = ((edit - stock_edit).abs().mean() for edit in (full_edit, other_seed_edit))
            print(f"{transformer_file}: mean error {error:.4f}, and {seed_difference:.4f} for another seed")
            assert error < 0.1 * seed_difference


@pytest.mark.parametrize(("transformer_file", "gpu_gibibytes"), [(BF16_FILE, 12), (FP8_FILE, 8)])
def test_slider_loads_each_model_once_on_a_small_gpu(base_directory, image, transformer_file, gpu_gibibytes):
    with (
        limit_free_gpu_memory(gpu_gibibytes - DESKTOP_GIBIBYTES),
        start_comfyui(base_directory, use_gpu=True) as server,
    ):
        log = (base_directory / "log.txt").read_text()
        for adapter in (None, "shared-0.safetensors"):
            graph = Graph()
            backbone = add_comfy_backbone(graph, graph.add_klein_loaders(transformer_file, full_size=True), adapter)
            image_link = server.add_image_input(graph, image)
            slider = add_slider(graph, backbone, image_link, frames=11, megapixels=1, distance="auto")
            stops = server.run(graph)[slider[0]]["unislider"][0]["stops"]
            log_offset = len(log)
            log = (base_directory / "log.txt").read_text()
            load_counts = Counter(re.findall(r"Requested to load (\w+)", log[log_offset:]))
            print(f"{transformer_file} on {gpu_gibibytes} GiB: adapter {adapter}, {dict(load_counts)}")
            assert len(stops) == 11
            assert "Ran out of memory" not in log
            assert max(load_counts.values(), default=0) <= 1
    assert "Requested to load Flux2" in log
