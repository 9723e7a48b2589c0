"""The nodes in a real ComfyUI beside stock graphs, on a small and a large photo. Both use the same model files."""

import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks import inputs
from benchmarks.inputs import FRAME_COUNT, INSTRUCTION
from benchmarks.models import BenchmarkModel
from benchmarks.timing import Comparison, Operation, Timer, format_time_shares
from tests.support.comfy_server import Graph, start_comfyui

type Link = list[Any]
type GraphBuilder = Callable[["_BenchmarkGraph"], object]

TRANSFORMER_FILES = {"bf16": "klein.safetensors", "fp8": "flux-2-klein-4b-fp8.safetensors"}
SEEDS = count(1)  # a new one for each queue, or ComfyUI would answer from its cache


def run_benchmark(model: BenchmarkModel, timer: Timer) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        base_directory = Path(name)
        (base_directory / "models").symlink_to(model.comfyui_models_directory.absolute())
        stopwatch_pack = Path(__file__).with_name("stopwatch_nodes")
        with start_comfyui(
            base_directory, "--cache-classic", extra_packs=[stopwatch_pack], use_gpu=not model.is_miniature
        ) as server:
            photo_paths = inputs.write_photos(base_directory / "input", model.working_size, model.photo_contrast)
            files = {"fp32": TRANSFORMER_FILES["bf16"]} if model.is_miniature else TRANSFORMER_FILES
            for precision, transformer_file in files.items():
                for label, photo_path in photo_paths.items():
                    workload = _Workload(server, partial(_BenchmarkGraph, model, transformer_file, photo_path))
                    yield from workload.compare(f"{model.name}, the nodes in {precision} {label}:", timer)
        seconds = re.findall(r"([\d.]+) seconds.*Uni\.Slider", (base_directory / "log.txt").read_text())[0]
        yield f"ComfyUI's log gives the pack {seconds} s of its start-up."


class _BenchmarkGraph(Graph):
    """The loaders and the photo, with methods that add the stock nodes or the pack's."""

    def __init__(self, model: BenchmarkModel, transformer_file: str, photo_path: Path) -> None:
        super().__init__()
        self.model = model
        self.photo_path = photo_path
        self.components = self.add_klein_loaders(transformer_file, full_size=not model.is_miniature)
        self.image = self.add("LoadImage", image=photo_path.name)
        self.add("PreviewAny", source=self.add("GetImageSize", image=self.image))  # a graph needs an output node
        # As single files, the miniature is an unknown model, whose defaults are Klein's.
        self.settings = {"distance": "dinov2+cielab", "megapixels": model.info.megapixels} if model.is_miniature else {}

    def add_stock_sweep(self, save: bool = False) -> None:
        """The prompt and the image are encoded once. Saved images are scaled to the photo's size."""
        model, clip, vae = self.components.values()
        size = self.model.working_size
        positive = self.add_reference_conditioning(clip, vae, self._add_resize(self.image, size), INSTRUCTION)
        for _ in range(FRAME_COUNT):
            frame = self.add_reference_sampler(model, vae, positive, size, next(SEEDS))
            if save:
                frame = self._add_resize(frame, Image.open(self.photo_path).size[::-1])
                self.add("SaveImage", images=frame, filename_prefix="stock")
            else:
                self.add("PreviewImage", images=frame)

    def add_backbone(self) -> Link:
        return self.add("UniSliderBackboneFromModels", **self.components)

    def add_render_node(self, class_type: str, backbone: Link | None = None, /, **options: Any) -> Link:
        options = {"seed": next(SEEDS)} | self.settings | options
        return self.add(class_type, backbone=backbone or self.add_backbone(), **options)

    def add_slider(self, backbone: Link | None = None, **options: Any) -> Link:
        options = {"image": self.image, "instruction": INSTRUCTION, "frames": FRAME_COUNT} | options
        return self.add_render_node("UniSliderAdaptiveSlider", backbone, **options)

    def add_cached_slider(self) -> Link:
        return self.add_slider(seed=0)

    def add_adapter_slider(self, adapter: str) -> None:
        self.add_slider(self.add("UniSliderLoadAdapter", backbone=self.add_backbone(), adapter=adapter))

    def add_saved_slider(self) -> None:
        self.add("UniSliderSave", slider=self.add_slider(), folder_prefix="slider")

    def add_animation(self) -> None:
        options = {"frames": inputs.ANIMATION_FRAME_COUNT, "easing": "ease in and out", "ping_pong": False}
        options["megapixels"] = self.model.info.megapixels
        self.add("PreviewImage", images=self.add("UniSliderAnimate", slider=self.add_cached_slider(), **options))

    def add_pick(self) -> None:
        self.add("UniSliderPick", slider=self.add_cached_slider(), value=0.65)

    def add_edit(self) -> None:
        frame = self.add_render_node("UniSliderEdit", images=self.image, instruction=INSTRUCTION, amount=0.6)
        self.add("SaveImage", images=frame, filename_prefix="edit")

    def add_directory_edit(self) -> None:
        options = {"instruction": INSTRUCTION, "value": 0.6, "folder_prefix": "batch", "format": "png"}
        self.add_render_node("UniSliderEditDirectory", directory=self.photo_path.stem, **options)

    def _add_resize(self, image: Link, size: tuple[int, int]) -> Link:
        options = {"height": size[0], "width": size[1], "upscale_method": "bicubic", "crop": "disabled"}
        return self.add("ImageScale", image=image, **options)


class _Workload:
    def __init__(self, server: Any, create_graph: Callable[[], _BenchmarkGraph]) -> None:
        self.server = server
        self.create_graph = create_graph

    def compare(self, title: str, timer: Timer) -> Iterator[str]:
        comparisons = self._make_comparisons()
        if not any(timer.is_selected(f"{title} {name}") for name in comparisons):
            return
        self._queue(_BenchmarkGraph.add_stock_sweep)  # warm-up, as is the next line
        self._queue(_BenchmarkGraph.add_slider)
        yield from timer.compare(title, comparisons)
        if timer.is_selected(f"{title} shares"):
            self._queue(lambda graph: graph.add("Stopwatch", start=True))
            seconds = Operation(partial(self._queue, _BenchmarkGraph.add_slider)).measure_seconds()
            outputs = self._queue(lambda graph: graph.add("Stopwatch", start=False))
            yield format_time_shares(seconds, _find_output(outputs, "seconds_by_role")["seconds_by_role"][0])

    def _make_comparisons(self) -> dict[str, Comparison]:
        nodes = _BenchmarkGraph
        sweep = self._make_operation(nodes.add_stock_sweep)
        saved_sweep = self._make_operation(partial(nodes.add_stock_sweep, save=True))

        def compare(build: GraphBuilder, image_count: int = FRAME_COUNT, baseline: Operation = sweep) -> Comparison:
            return Comparison(self._make_operation(build), baseline, image_count / FRAME_COUNT)

        def compare_from_slider(build: GraphBuilder, image_count: int) -> Comparison:
            return Comparison(self._make_operation(build, nodes.add_cached_slider), sweep, image_count / FRAME_COUNT)

        graph = self.create_graph()
        comparisons = {
            "slider": compare(nodes.add_slider),
            "slider, saved": compare(nodes.add_saved_slider, baseline=saved_sweep),
            "pick": compare_from_slider(nodes.add_pick, 1),
            "one value": compare(nodes.add_edit, 1, saved_sweep),
            "animation": compare_from_slider(nodes.add_animation, inputs.ANIMATION_FRAME_COUNT),
            "directory": compare(nodes.add_directory_edit, inputs.BATCH_SIZE, saved_sweep),
            "adapter": compare(partial(nodes.add_adapter_slider, adapter=graph.model.adapters[0].name)),
        }
        return inputs.select_comparisons(comparisons, graph.photo_path)

    def _make_operation(self, build: GraphBuilder, build_setup: GraphBuilder = lambda _: None) -> Operation:
        """ComfyUI's cache holds the last graph's results, so `build` reuses only those of `build_setup`."""
        return Operation(partial(self._queue, build), partial(self._queue, build_setup))

    def _queue(self, build: GraphBuilder) -> dict[str, Any]:
        graph = self.create_graph()
        build(graph)
        return self.server.run(graph)


def _find_output(outputs: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the UI output that has `key`."""
    return next(output for output in outputs.values() if key in output)
