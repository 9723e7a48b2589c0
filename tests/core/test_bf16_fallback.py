"""A GPU without bf16 kernels, simulated on each device."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.devices import DEVICES
from tests.support.references import render_raw_frame, resize_image
from tests.support.small_models import MINIATURE_MODEL_DIRECTORY
from tests.support.trainers import TINY_CONFIG, make_trainer
from training.lora import run as training_run
from unislider_core import ModelSettings, load_editor, to_image
from unislider_core.backbones import fp8, loading
from unislider_core.backbones.bf16_fallback import enable_bf16_fallback, lacks_bf16_kernels
from unislider_core.backbones.klein import ops as klein_ops
from unislider_core.model_manager import ModelManager


class KernelRecorder(TorchDispatchMode):
    """Records the dtypes in which matrix products, convolutions and attention run."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.__name__.startswith(("mm.", "addmm.", "bmm.", "convolution", "_scaled_dot_product")):
            self.dtypes.add(args[0].dtype)
        return function(*args, **kwargs or {})


@pytest.fixture
def without_bf16_kernels(monkeypatch):
    for module in (loading, fp8, klein_ops, training_run):
        monkeypatch.setattr(module, "lacks_bf16_kernels", lambda _: True)


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), True), ((8, 6), False), ((12, 0), False)])
def test_turing_lacks_bf16_kernels(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert lacks_bf16_kernels(torch.device("cuda")) == expected


@pytest.mark.parametrize("device", DEVICES)
def test_frame_uses_no_bf16_kernel_and_approximates_bf16(request, source_image, device):
    image = resize_image(source_image, 32, 48)
    load = partial(load_editor, ModelSettings("miniature", "bf16"), axis="velocity", model_manager=ModelManager(device))
    expected = render_raw_frame(load(), image, "Add fog", 1.0)
    request.getfixturevalue("without_bf16_kernels")
    bf16_editor = load()
    with KernelRecorder() as recorder:
        actual = render_raw_frame(bf16_editor, image, "Add fog", 1.0)
    assert torch.float16 in recorder.dtypes
    assert torch.bfloat16 not in recorder.dtypes
    assert (actual - expected).abs().mean() < 0.01


@pytest.mark.parametrize(("input_value", "weight_value"), [(2.0**20, 1.0), (2.0**10, 2.0**10)])
def test_value_past_the_range_of_fp16_is_exact(input_value, weight_value):
    layer = torch.nn.Linear(4, 1, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    layer.weight.fill_(weight_value)
    enable_bf16_fallback(layer)
    assert layer(torch.full((1, 4), input_value, dtype=torch.bfloat16)).item() == 2**22


def test_gradient_below_the_range_of_fp16_is_exact():
    layer = torch.nn.Linear(1, 1, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    layer.weight.fill_(1)
    enable_bf16_fallback(layer)
    input = torch.ones(1, 1, dtype=torch.bfloat16, requires_grad=True)
    (2**-40 * layer(input)).backward()
    assert input.grad.item() == 2**-40


@pytest.mark.parametrize("precision", ["auto", "fp8"])
def test_train_step_uses_no_bf16_kernel(without_bf16_kernels, source_image, tmp_path, precision):
    """From a directory, the miniature is an unknown model, whose `auto` is bf16."""
    to_image(source_image).save(tmp_path / "cat.png")
    (tmp_path / "cat.txt").write_text("Add fog")
    config = replace(TINY_CONFIG, model=str(MINIATURE_MODEL_DIRECTORY), precision=precision, mixed_precision=True)
    trainer = make_trainer(config, tmp_path, tmp_path / "run")
    with KernelRecorder() as recorder:
        loss = trainer.train_step()
    assert loss > 0
    assert torch.bfloat16 not in recorder.dtypes
    assert all(layer.up.any() for layer in trainer.lora_model.get_lora_weights().values())
