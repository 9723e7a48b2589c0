"""The Klein backbone against `Flux2KleinPipeline`, and its loaders against the real checkpoints' key tables."""

import logging
import shutil
import sys

import pytest
import torch
from diffusers import AutoencoderKLFlux2
from safetensors.torch import load_file, save_file
from transformers import Qwen3Config, Qwen3Model

from scripts.install_comfyui import COMFYUI_DIRECTORY
from tests.support.references import (
    KLEIN_DATA_DIRECTORY,
    build_meta_transformer,
    load_reference_pipeline,
    make_meta_weights,
    read_key_table,
    render_raw_frame,
    render_reference_frame,
    resize_image,
)
from tests.support.small_models import MINIATURE_MODEL_DIRECTORY, convert_to_single_file_keys
from unislider_core import ModelSettings, UniSliderError, load_editor
from unislider_core.backbones.klein import ops as klein_ops
from unislider_core.backbones.klein import single_file
from unislider_core.model_manager import ModelManager


@pytest.fixture(scope="module")
def pipeline():
    return load_reference_pipeline()


@pytest.fixture(scope="module")
def qwen_tokenizer():
    return single_file.load_tokenizer(None, COMFYUI_DIRECTORY / "models")


def get_shapes(state_dict):
    return {key: value.shape for key, value in state_dict.items()}


def select_keys(config, *keys):
    return {key: config[key] for key in keys}


@pytest.mark.parametrize("axis", ["adapter", "velocity"])
@pytest.mark.parametrize("reference_count", [0, 2])
def test_strength_1_matches_the_reference_pipeline(editor, pipeline, source_image, axis, reference_count):
    image = resize_image(source_image, 96, 144)
    references = [resize_image(source_image.flip(1), 96, 144), resize_image(source_image, 144, 96)][:reference_count]
    actual = render_raw_frame(editor.with_axis(axis), image, "Add fog", 1.0, references, seed=7)
    assert (actual - render_reference_frame(pipeline, [image, *references], "Add fog", seed=7)).abs().max() < 1e-5


def test_paper_schedule_matches_the_reference_pipeline(editor, pipeline, source_image):
    image = resize_image(source_image, 96, 144)
    expected = render_reference_frame(pipeline, [image], "Add fog", sigmas=torch.linspace(1, 1 / 28, 4).tolist())
    assert (render_raw_frame(editor, image, "Add fog", 1.0, schedule="paper") - expected).abs().max() < 1e-5


def test_real_single_file_builds_the_real_transformer():
    actual = single_file.build_transformer(make_meta_weights("transformer_4b_single_file"))
    expected = build_meta_transformer("4b")
    keys = ("rope_theta", "eps", "mlp_ratio", "patch_size")
    assert get_shapes(actual.state_dict()) == get_shapes(expected.state_dict())
    assert select_keys(actual.config, *keys) == select_keys(expected.config, *keys)


def test_small_single_files_have_the_real_keys():
    actual = convert_to_single_file_keys(build_meta_transformer("4b").state_dict())
    assert actual.keys() == make_meta_weights("transformer_4b_single_file").keys()


def test_real_fp8_file_has_only_known_quantization_keys():
    keys = (row["key"] for row in read_key_table("transformer_4b_fp8"))
    weight_keys = {key for key in keys if not key.endswith(single_file.QUANTIZATION_KEY_SUFFIXES)}
    assert weight_keys == make_meta_weights("transformer_4b_single_file").keys()


@pytest.mark.parametrize("layout", ["vae_bfl", "vae_diffusers"])
def test_real_vae_file_builds_the_real_vae(layout):
    actual = single_file.build_vae(make_meta_weights(layout))
    expected_config = AutoencoderKLFlux2.load_config(KLEIN_DATA_DIRECTORY / "4b/vae")
    keys = ("batch_norm_eps", "norm_num_groups", "act_fn")
    assert get_shapes(actual.state_dict()) == get_shapes(make_meta_weights("vae_diffusers"))
    assert select_keys(actual.config, *keys) == select_keys(expected_config, *keys)


@pytest.mark.parametrize("layout", ["vae_bfl", "vae_diffusers"])
def test_small_decoder_vae_is_built_from_its_shapes(layout):
    channels = {128: 96, 256: 192, 512: 384}
    state_dict = make_meta_weights(layout)
    for key in [key for key in state_dict if key.startswith("decoder.")]:
        state_dict[key] = torch.empty([channels.get(size, size) for size in state_dict[key].shape], device="meta")
    with torch.device("meta"):
        expected = AutoencoderKLFlux2(decoder_block_out_channels=(96, 192, 384, 384))
    assert get_shapes(single_file.build_vae(state_dict).state_dict()) == get_shapes(expected.state_dict())


@pytest.mark.parametrize("size", ["4b", "9b"])
def test_real_text_encoder_config_is_inferred_from_shapes(size):
    expected = Qwen3Config.from_pretrained(KLEIN_DATA_DIRECTORY / size / "text_encoder")
    with torch.device("meta"):
        state_dict = {f"model.{key}": value for key, value in Qwen3Model(expected).state_dict().items()}
    actual = single_file.build_text_encoder(state_dict).config
    keys = ("num_attention_heads", "num_key_value_heads", "head_dim", "rope_parameters", "rms_norm_eps", "hidden_act")
    assert select_keys(actual.to_dict(), *keys) == select_keys(expected.to_dict(), *keys)


@pytest.mark.parametrize("prompt", ["Make it {{ 夜 }} {0}", " two\nlines "])
def test_prompt_format_matches_the_real_chat_template(qwen_tokenizer, prompt):
    expected = qwen_tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}],
        chat_template=(KLEIN_DATA_DIRECTORY / "4b/tokenizer/chat_template.jinja").read_text(),
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
    )
    assert klein_ops.PROMPT_FORMAT.format(prompt) == expected


def test_comfyui_tokenizer_has_the_special_tokens_of_qwen3(qwen_tokenizer):
    assert qwen_tokenizer.pad_token_id == 151643
    assert qwen_tokenizer.encode("<think>") == [151667]


def load_single_file_editor(base_directory, name):
    settings = ModelSettings(str(base_directory / "models/diffusion_models" / name), "fp32")
    return load_editor(settings, model_manager=ModelManager("cpu", COMFYUI_DIRECTORY / "models"))


def test_scaled_fp8_file_approximates_the_fp32_file(comfyui_base_directory, source_image):
    image = resize_image(source_image, 64, 64)
    expected, actual = (
        render_raw_frame(load_single_file_editor(comfyui_base_directory, name), image, "Add fog", 1.0)
        for name in ("klein.safetensors", "flux-2-klein-4b-fp8.safetensors")
    )
    assert 0 < (actual - expected).abs().mean() < 0.1 * expected.std()


def test_selected_component_files_are_logged(comfyui_base_directory, caplog):
    with caplog.at_level(logging.INFO, "unislider_core"):
        load_single_file_editor(comfyui_base_directory, "klein.safetensors")
    assert "qwen_3_4b.safetensors and the VAE" in caplog.text


def test_fp8_precision_approximates_fp32(editor, cpu_model_manager, source_image):
    image = resize_image(source_image, 96, 144)
    fp8_editor = load_editor(ModelSettings("miniature", "fp8"), model_manager=cpu_model_manager)
    difference = render_raw_frame(fp8_editor, image, "Add fog", 0.5) - render_raw_frame(editor, image, "Add fog", 0.5)
    assert 0 < difference.abs().mean() < 0.03


@pytest.mark.parametrize("component", ["transformer", "text_encoder", "vae"])
@pytest.mark.parametrize("is_truncated", [False, True])
def test_missing_or_truncated_weights_are_reported(tmp_path, component, is_truncated):
    directory = shutil.copytree(MINIATURE_MODEL_DIRECTORY, tmp_path / "model")
    path = next((directory / component).glob("*.safetensors"))
    if is_truncated:
        path.write_bytes(path.read_bytes()[:1000])
    else:
        path.unlink()
    with pytest.raises(UniSliderError, match="Cannot read the weights"):
        load_editor(str(directory))


def test_fingerprint_depends_on_the_weights_but_not_their_location(editor, tmp_path):
    directory = shutil.copytree(MINIATURE_MODEL_DIRECTORY, tmp_path / "model")
    moved_fingerprint = load_editor(str(directory)).backbone.info.fingerprint
    path = directory / "vae/diffusion_pytorch_model.safetensors"
    save_file({key: 2 * value for key, value in load_file(path).items()}, path)
    assert moved_fingerprint == editor.backbone.info.fingerprint
    assert load_editor(str(directory)).backbone.info.fingerprint != moved_fingerprint


def test_failed_diffusers_import_reports_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers.pipelines.flux2.pipeline_flux2_klein", None)
    with pytest.raises(UniSliderError, match=r'Cannot import diffusers.*pip install "diffusers>=.*"transformers=='):
        load_editor("miniature")
