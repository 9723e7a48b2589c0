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
from benchmarks.inputs import FRAME_COUNT, INSTRUCTION
from benchmarks.models import BenchmarkModel, free_memory
from benchmarks.timing import HAS_CUDA, Comparison, Operation, Timer, format_time_shares, time_networks
from unislider_core import Editor, ModelSettings, Settings, Slider
from unislider_core.backbones.klein.decoder import ChannelsLastDecoder
from unislider_core.images.geometry import Size, get_image_size


def run_benchmark(model: BenchmarkModel, timer: Timer) -> Iterator[str]:
    pipeline = stock_loop.load_pipeline(model.directory, model.dtype)
    editor = unislider.load_editor(model.config.model, axis="morph")
    with tempfile.TemporaryDirectory() as name:
        for label, photo_path in inputs.write_photos(Path(name), model.working_size, model.photo_contrast).items():
            title = f"{model.name}, the API {label}:"
            workload = _Workload(model, pipeline, editor, photo_path)
            yield from timer.compare(title, inputs.select_comparisons(workload.get_comparisons(), photo_path))
            if timer.is_selected(f"{title} shares"):
                with time_networks() as seconds_by_role:
                    seconds = Operation(workload.make_slider, seconds_by_role.clear).measure_seconds()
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

    def get_comparisons(self) -> dict[str, Comparison]:
        editor = self.editor
        make_directory = partial(tempfile.mkdtemp, dir=self.photo_path.parent)
        sweep = Operation(lambda: [image.resize(self.image.size) for image in self.render_stock_images(FRAME_COUNT)])
        saved_sweep = Operation(
            lambda: stock_loop.save_images(
                self.render_stock_images(FRAME_COUNT), self.image.size, Path(make_directory())
            )
        )

        def compare(
            run: Callable[[], object], image_count: int = FRAME_COUNT, baseline: Operation = sweep
        ) -> Comparison:
            return Comparison(Operation(run, self._clear_prompt_cache), baseline, image_count / FRAME_COUNT)

        def edit_directory() -> None:
            unislider.edit_directory(editor, self.photo_path.with_suffix(""), make_directory(), INSTRUCTION, 0.6)

        values = unislider.eased(inputs.ANIMATION_FRAME_COUNT)
        mask = inputs.make_tenth_mask(get_image_size(self.source))
        edited = unislider.pick(self.slider, 1).stop.frame[0]
        adapter_editor = editor.with_axis("adapter", unislider.read_adapter(self.model.adapters[0]))
        comparisons = {
            "slider": compare(self.make_slider),
            "slider with its 11 frames": compare(self.render_frames),
            "slider, saved": compare(
                lambda: unislider.save_slider(self.make_slider(), make_directory()), baseline=saved_sweep
            ),
            "own edit": compare(lambda: unislider.make_morph_slider(self.source, edited)),
            "pick": Comparison(Operation(lambda: unislider.pick(self.slider, 0.65).picture()), sweep, 1 / FRAME_COUNT),
            "one value": compare(lambda: unislider.edit(editor, self.source, INSTRUCTION, 0.6).picture(), 1),
            "a tenth masked": compare(partial(self.render_frames, mask=mask)),
            "animation": compare(lambda: unislider.animate(self.slider, values, self.model.working_size), len(values)),
            "directory": compare(edit_directory, inputs.BATCH_SIZE, saved_sweep),
            "velocity": compare(partial(self.render_frames, editor.with_axis("velocity"))),
            "adapter": compare(partial(self.render_frames, adapter_editor)),
        }
        if HAS_CUDA:
            for precision, compile in (("bf16", True), ("fp8", False)):
                name = f"slider in {precision}{', compiled' if compile else ''}"
                comparisons[name] = Comparison(self._make_precision_operation(precision, compile), sweep)
        return comparisons

    def _make_precision_operation(self, precision: Any, compile: bool) -> Operation:
        """A slider on another transformer. Loading and compiling it are not timed."""
        base_backbone: Any = self.editor.backbone

        @cache
        def load_editor() -> Editor:
            settings = ModelSettings(self.model.config.model, precision)
            editor: Any = unislider.load_editor(settings, axis="morph", compile=compile)
            editor.backbone.pipeline.text_encoder = base_backbone.pipeline.text_encoder  # 6 GB less for each precision
            self.make_slider(editor, settings=Settings(frames=2))
            return editor

        return Operation(lambda: self.make_slider(load_editor()), lambda: self._clear_prompt_cache(load_editor()))

    def _clear_prompt_cache(self, editor: Editor | None = None) -> None:
        (editor or self.editor).backbone.prompt_cache.clear()
