"""The Python API beside a plain diffusers loop and Pillow, on a small and a large photo."""

import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image

import unislider_core as unislider
from benchmarks import inputs, stock_loop
from benchmarks.inputs import FRAME_COUNT, INSTRUCTION, SECOND_INSTRUCTION
from benchmarks.local_edit import LocalEditAxis
from benchmarks.models import BenchmarkModel, free_memory
from benchmarks.timing import HAS_CUDA, Comparison, Operation, Timer, format_time_shares, time_networks
from unislider_core import Editor, ModelSettings, Settings, Slider
from unislider_core.backbones.klein.decoder import ChannelsLastDecoder
from unislider_core.distances.registry import load_distance
from unislider_core.images.geometry import Size, get_image_size


def run_benchmark(model: BenchmarkModel, timer: Timer) -> Iterator[str]:
    pipeline = stock_loop.load_pipeline(model.directory, model.dtype)
    editor = unislider.load_editor(model.config.model, axis="velocity")
    with tempfile.TemporaryDirectory() as name:
        for label, photo_path in inputs.write_photos(Path(name), model.working_size, model.photo_contrast).items():
            title = f"{model.name}, the API {label}:"
            workload = _Workload(model, pipeline, editor, photo_path)
            yield from timer.compare(title, workload.get_render_comparisons() | workload.get_file_comparisons())
            if timer.is_selected(f"{title} shares"):
                with time_networks() as seconds_by_role:
                    seconds = Operation(workload.render_frames, seconds_by_role.clear).measure_seconds()
                yield format_time_shares(seconds, seconds_by_role)

    def load_editor() -> None:
        backbone: Any = unislider.load_editor(model.config.model).backbone
        for component in (backbone.pipeline.text_encoder, backbone.transformer, backbone.vae):
            backbone.model_manager.load_to_device(component)

    loading = Comparison(
        Operation(load_editor, free_memory),
        Operation(partial(stock_loop.load_pipeline, model.directory, model.dtype), free_memory),
    )
    decoding = _make_decoder_comparison(pipeline.vae, model.working_size)
    yield from timer.compare(f"{model.name}, the API:", {"load_editor": loading, "channels-last decoder": decoding})


def _make_decoder_comparison(vae: Any, size: Size) -> Comparison:
    latents = torch.randn(1, 32, size[0] // 8, size[1] // 8).to(vae.device, vae.dtype)
    decode = torch.no_grad()(lambda: ChannelsLastDecoder()(vae, latents))
    decode_stock = torch.no_grad()(lambda: vae.decode(latents))
    return Comparison(Operation(decode, setup=decode), Operation(decode_stock, setup=decode_stock))  # with a warm-up


class _Workload:
    """The operations on one photo. Both sides return or save images of the photo's size, except in an animation."""

    def __init__(self, model: BenchmarkModel, pipeline: Any, editor: Editor, photo_path: Path) -> None:
        self.model = model
        self.editor = editor
        self.photo_path = photo_path
        self.image = Image.open(photo_path).convert("RGB")
        self.source = unislider.read_photo(photo_path)
        self.render_stock_images = partial(
            stock_loop.render_images, pipeline, self.image, INSTRUCTION, model.working_size
        )
        list(self.render_stock_images(1))  # warm-up, as is the next line
        self.slider = self.make_slider()

    def make_slider(self, editor: Editor | None = None, instruction: str = INSTRUCTION, **options: Any) -> Slider:
        return unislider.make_slider(editor or self.editor, self.source, instruction, **options)

    def render_frames(self, *args: Any, **options: Any) -> None:
        list(self.make_slider(*args, **options).compose_frames())

    def get_render_comparisons(self) -> dict[str, Comparison]:
        editor = self.editor
        sweep = Operation(lambda: [image.resize(self.image.size) for image in self.render_stock_images(FRAME_COUNT)])
        unscaled_sweep = Operation(lambda: list(self.render_stock_images(FRAME_COUNT)))

        def compare(
            run: Callable[[], object], image_count: int = FRAME_COUNT, baseline: Operation = sweep
        ) -> Comparison:
            return Comparison(Operation(run, self._clear_prompt_cache), baseline, image_count / FRAME_COUNT)

        comparisons = {"slider": compare(self.render_frames)}
        for shared_steps, path in self.model.adapters.items():
            adapter_editor = editor.with_axis("adapter", unislider.read_adapter(path))
            comparisons[f"adapter, {shared_steps} shared steps"] = compare(partial(self.render_frames, adapter_editor))
        if HAS_CUDA:
            for precision, compile in (("bf16", True), ("fp8", False)):
                name = f"slider in {precision}{', compiled' if compile else ''}"
                comparisons[name] = Comparison(self._make_precision_operation(precision, compile), sweep)
        lora_editor = editor.with_axis("lora", unislider.read_adapter(self.model.lora))
        values = unislider.eased(inputs.ANIMATION_FRAME_COUNT)
        grid_arguments = (editor, self.source, (INSTRUCTION, SECOND_INSTRUCTION), Settings(inputs.GRID_SIDE))
        mask = inputs.make_tenth_mask(get_image_size(self.source))
        return comparisons | {
            "LoRA axis": compare(partial(self.render_frames, lora_editor, "")),
            "local edit": compare(partial(self.render_frames, Editor(editor.backbone, LocalEditAxis()))),
            "a tenth masked": compare(partial(self.render_frames, mask=mask)),
            "animation": compare(
                lambda: unislider.animate(self.slider, values, self.model.working_size), len(values), unscaled_sweep
            ),
            "exact pick": Comparison(
                Operation(lambda: unislider.pick(self.slider, 0.65, exact=True).picture()), sweep, 1 / FRAME_COUNT
            ),
            "one value": compare(lambda: unislider.edit(editor, self.source, INSTRUCTION, 0.6).picture(), 1),
            "grid": compare(partial(unislider.render_grid, *grid_arguments), inputs.GRID_IMAGE_COUNT),
        }

    def get_file_comparisons(self) -> dict[str, Comparison]:
        """Those that read or write files, and the calls that render nothing."""
        make_directory = partial(tempfile.mkdtemp, dir=self.photo_path.parent)
        saved_sweep = Operation(
            lambda: stock_loop.save_images(
                self.render_stock_images(FRAME_COUNT), self.image.size, Path(make_directory())
            )
        )
        get_saved_directory = cache(lambda: unislider.save_slider(self.slider, make_directory()).parent)
        frames = torch.stack(list(self.slider.compose_frames(self.model.working_size)))
        source_image = unislider.read_image(self.photo_path)
        output_path = self.photo_path.with_name("output.png")
        manager = self.editor.backbone.model_manager
        distance = load_distance(self.slider.request.settings.distance, manager)

        def compare(run: Callable[[], object], run_baseline: Callable[[], object]) -> Comparison:
            return Comparison(Operation(run), Operation(run_baseline))

        def edit_directory() -> None:
            unislider.edit_directory(self.editor, self.photo_path.with_suffix(""), make_directory(), INSTRUCTION, 0.6)

        return {
            "slider, saved": Comparison(
                Operation(
                    lambda: unislider.save_slider(self.make_slider(), make_directory()), self._clear_prompt_cache
                ),
                saved_sweep,
            ),
            "directory": Comparison(
                Operation(edit_directory, self._clear_prompt_cache), saved_sweep, inputs.BATCH_SIZE / FRAME_COUNT
            ),
            "load_slider, beside Pillow opening its frames": Comparison(
                Operation(lambda: unislider.load_slider(get_saved_directory()), get_saved_directory),
                Operation(
                    lambda: [Image.open(path).load() for path in get_saved_directory().glob("frames/*")],
                    get_saved_directory,
                ),
            ),
            "select_uniform_frames, beside embedding the batch": compare(
                lambda: unislider.select_uniform_frames(frames, 5, "auto", distance, manager.device),
                lambda: distance.embed(frames.to(manager.device)),
            ),
            "detect_edit_region, beside one stock edit": compare(
                lambda: unislider.detect_edit_region(frames[0], frames[-1]), lambda: list(self.render_stock_images(1))
            ),
            "read_image, beside Pillow": compare(
                lambda: unislider.read_image(self.photo_path), lambda: Image.open(self.photo_path).load()
            ),
            "write_image, beside Pillow": compare(
                lambda: unislider.write_image(output_path, source_image),
                lambda: self.image.save(output_path, compress_level=1),
            ),
            "write_video, beside PyAV": compare(
                lambda: unislider.write_video(output_path.with_suffix(".mp4"), frames),
                lambda: stock_loop.save_video(map(unislider.to_image, frames), output_path.with_suffix(".mp4")),
            ),
        }

    def _make_precision_operation(self, precision: Any, compile: bool) -> Operation:
        """A slider on another transformer. Loading and compiling it are not timed."""
        base_backbone: Any = self.editor.backbone

        @cache
        def load_editor() -> Editor:
            settings = ModelSettings(self.model.config.model, precision)
            editor: Any = unislider.load_editor(settings, axis="velocity", compile=compile)
            editor.backbone.pipeline.text_encoder = base_backbone.pipeline.text_encoder  # 6 GB less for each precision
            self.make_slider(editor, settings=Settings(frames=2))
            return editor

        return Operation(lambda: self.render_frames(load_editor()), lambda: self._clear_prompt_cache(load_editor()))

    def _clear_prompt_cache(self, editor: Editor | None = None) -> None:
        (editor or self.editor).backbone.encode_prompt([], SECOND_INSTRUCTION)
