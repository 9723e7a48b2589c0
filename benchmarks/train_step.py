"""A step of Eq. 4 in our trainer, beside a plain loop on diffusers and peft."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch
from diffusers import Flux2KleinPipeline
from peft import LoraConfig

from benchmarks.inputs import INSTRUCTION, SMALL_PHOTO_PATH
from benchmarks.models import BenchmarkModel, free_memory
from benchmarks.timing import Comparison, Operation, Timer
from tests.support.trainers import make_trainer
from training.lora.losses import compute_uniformity_loss
from unislider_core import read_photo, to_image
from unislider_core.canvas.canvas import preprocess_image
from unislider_core.distances.registry import load_distance
from unislider_core.model_manager import get_default_model_manager


def run_benchmark(benchmark_model: BenchmarkModel, timer: Timer) -> Iterator[str]:
    baseline = Operation(_prepare_baseline_step(benchmark_model))
    for shared_steps in (0, 3):
        free_memory()
        with tempfile.TemporaryDirectory() as name:
            operation = Operation(_prepare_trainer_step(benchmark_model, shared_steps, Path(name)))
            title = f"{benchmark_model.name}, a training step beside a plain diffusers and peft loop:"
            yield from timer.compare(title, {f"{shared_steps} shared steps": Comparison(operation, baseline)})


def _read_source(benchmark_model: BenchmarkModel) -> torch.Tensor:
    return preprocess_image(read_photo(SMALL_PHOTO_PATH), benchmark_model.config.megapixels)[0]


def _prepare_trainer_step(benchmark_model: BenchmarkModel, shared_steps: int, directory: Path) -> Callable[[], object]:
    to_image(_read_source(benchmark_model)).save(directory / "photo.png")
    (directory / "photo.txt").write_text(INSTRUCTION)
    config = replace(benchmark_model.config, shared_steps=shared_steps, warm_steps=0, pull=0)
    trainer = make_trainer(config, directory, directory / "run")
    trainer.prepare()
    return trainer.train_step


def _prepare_baseline_step(benchmark_model: BenchmarkModel) -> Callable[[], None]:
    """As the paper describes it: the pipeline with gradients on, and only the default edit cached."""
    config = benchmark_model.config
    device = get_default_model_manager().device
    image = to_image(_read_source(benchmark_model))
    pipeline = Flux2KleinPipeline.from_pretrained(benchmark_model.directory, dtype=benchmark_model.dtype).to(device)
    pipeline.set_progress_bar_config(disable=True)
    transformer = pipeline.transformer
    distance = load_distance(config.distance, get_default_model_manager()).to(device)
    for component in (transformer, pipeline.vae, pipeline.text_encoder):
        component.requires_grad_(False)
    names = [name for name, layer in transformer.named_modules() if isinstance(layer, torch.nn.Linear)]
    targets = [name for name in names if name.endswith(config.targets)]
    transformer.add_adapter(LoraConfig(r=config.rank, lora_alpha=config.rank, target_modules=targets))
    if config.checkpointing:
        transformer.enable_gradient_checkpointing()
        pipeline.vae.enable_gradient_checkpointing()
    optimizer = torch.optim.AdamW([weight for weight in transformer.parameters() if weight.requires_grad])

    def render(strength: float) -> torch.Tensor:
        transformer.set_adapters("default", 1 - strength)
        options = {"num_inference_steps": 4, "guidance_scale": 1, "generator": torch.manual_seed(0)}
        with torch.autocast(device.type, torch.bfloat16, benchmark_model.dtype != torch.float32, cache_enabled=False):
            output = Flux2KleinPipeline.__call__.__wrapped__(pipeline, image, INSTRUCTION, output_type="pt", **options)
        return output.images.float()

    source = _read_source(benchmark_model)[None].to(device)
    with torch.no_grad():
        edit = render(1)

    def run_step() -> None:
        endpoints = distance.embed(torch.cat([source, edit]))
        frame = distance.embed(render(0.5))
        to_source, to_edit = distance.between(endpoints, frame)
        compute_uniformity_loss(to_source, to_edit, distance.between(*endpoints), 0.5).backward()
        optimizer.step()
        optimizer.zero_grad()

    run_step()  # warm-up
    return run_step
