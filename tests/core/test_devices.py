"""The backbone on each available device."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.devices import DEVICES
from tests.support.references import load_reference_pipeline, render_raw_frame, render_reference_frame, resize_image
from unislider_core import ModelSettings, Settings, load_editor, make_slider
from unislider_core.backbones import fp8
from unislider_core.backbones.klein.decoder import ChannelsLastDecoder
from unislider_core.model_manager import ModelManager


@pytest.fixture(scope="module", params=DEVICES)
def bf16_editor(request):
    return load_editor(ModelSettings("miniature", "bf16"), model_manager=ModelManager(request.param))


def test_bf16_frame_equals_the_reference_pipeline(bf16_editor, source_image, monkeypatch):
    """Both sides use diffusers' decoder here. test_decoder.py bounds the rounding of ours."""
    monkeypatch.setattr(ChannelsLastDecoder, "forward", lambda _, vae, latents: vae.decode(latents).sample)
    image = resize_image(source_image, 64, 96)
    pipeline = load_reference_pipeline(dtype=torch.bfloat16).to(bf16_editor.backbone.model_manager.device)
    pipeline.vae.encoder.register_forward_pre_hook(lambda _, args: args[0].contiguous())  # strides select the kernel
    expected = render_reference_frame(pipeline, [image], "Add fog")
    assert torch.equal(render_raw_frame(bf16_editor, image, "Add fog", 1.0), expected)


def test_bf16_slider_places_its_middle_stop(bf16_editor, source_image):
    settings = Settings(frames=3, spacing="progress", megapixels=0.012, distance="rmse", align=True, match_colour=True)
    slider = make_slider(bf16_editor, source_image, "Make it night", settings, mask=source_image[0].round())
    assert slider.stops[1].progress == pytest.approx(0.5, abs=0.05)
    assert {stop.frame.device.type for stop in slider.stops} == {"cpu"}


class DtypeRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()
        self.is_recording = True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if self.is_recording:
            self.dtypes.add(getattr(result, "dtype", None))
        return result


def test_slider_creates_no_float64_tensor(editor, source_image):
    """MPS has no float64. diffusers selects the dtype of the position embedding by device, so that is excluded."""
    position_embedding = editor.backbone.transformer.pos_embed
    with (
        DtypeRecorder() as recorder,
        position_embedding.register_forward_pre_hook(lambda *_: setattr(recorder, "is_recording", False)),
        position_embedding.register_forward_hook(lambda *_: setattr(recorder, "is_recording", True)),
    ):
        make_slider(
            editor, source_image, "Add fog", Settings(frames=3, megapixels=0.006, align=True, match_colour=True)
        )
    assert torch.float32 in recorder.dtypes
    assert torch.float64 not in recorder.dtypes


def test_fp8_frame_is_identical_on_a_device_without_fp8(cpu_model_manager, source_image, monkeypatch):
    """MPS can neither store nor convert fp8 tensors before torch 2.15."""
    image = resize_image(source_image, 32, 48)
    fp8_editor = load_editor(ModelSettings("miniature", "fp8"), model_manager=cpu_model_manager)
    expected = render_raw_frame(fp8_editor, image, "Add fog", 0.5)
    monkeypatch.setattr(fp8, "DEVICE_TYPES_WITHOUT_FP8", ("cpu",))
    with DtypeRecorder() as recorder:
        actual = render_raw_frame(fp8_editor, image, "Add fog", 0.5)
    stored_dtypes = {tensor.dtype for tensor in fp8_editor.backbone.transformer.state_dict().values()}
    assert torch.equal(actual, expected)
    assert torch.float8_e4m3fn not in recorder.dtypes | stored_dtypes
