"""Models, variants and component files, identified by their headers, configs and names."""

import json
import shutil

import pytest

from tests.support.references import KLEIN_DATA_DIRECTORY
from tests.support.sparse_files import (
    make_qwen3_shapes,
    make_transformer_shapes,
    read_real_shapes,
    write_klein_files,
    write_sparse_file,
)
from unislider_core import ModelSettings, UniSliderError
from unislider_core.backbones import identification
from unislider_core.backbones.identification import resolve_model_info
from unislider_core.backbones.klein.headers import find_component_files
from unislider_core.config import model_variants

# The names are those of ComfyUI's templates. The distinguishing keys are those of its own detection.
OTHER_TEXT_ENCODERS = {
    "qwen3vl_4b_bf16": make_qwen3_shapes() | {"model.visual.deepstack_merger_list.0.norm.weight": [8]},
    "qwen3.5_4b_bf16": make_qwen3_shapes(vocab_size=248_320, prefix="model.language_model."),
    "qwen_4b_ace15": make_qwen3_shapes(vocab_size=217_204),
    "gemma_3_4b_it": make_qwen3_shapes(vocab_size=262_208) | {"model.layers.0.post_feedforward_layernorm.weight": [8]},
    "qwen_3_8b_fp8mixed": make_qwen3_shapes(hidden_size=4096),
    "clip_l": {"text_model.encoder.layers.0.mlp.fc1.weight": [8, 8]},
}
FLUX1_VAE = {"encoder.conv_in.weight": [128, 3, 3, 3], "decoder.conv_in.weight": [512, 16, 3, 3]}


def find_file_names(transformer_path, models_directory, **settings):
    return [path.name for path in find_component_files(transformer_path, ModelSettings(**settings), models_directory)]


@pytest.mark.parametrize(
    ("encoder_name", "vae_name"),
    [("qwen_3_4b.safetensors", "flux2-vae.safetensors"), ("z/renamed.safetensors", "z/renamed.safetensors")],
)
def test_components_are_selected_by_header(tmp_path, encoder_name, vae_name):
    path = write_sparse_file(tmp_path / "diffusion_models/flux/klein.safetensors", make_transformer_shapes())
    for name, shapes in OTHER_TEXT_ENCODERS.items():
        write_sparse_file(tmp_path / f"text_encoders/{name}.safetensors", shapes)
    write_sparse_file(tmp_path / "text_encoders/qwen_3_4b_int8.safetensors", make_qwen3_shapes(), "I8")
    (tmp_path / "text_encoders/incomplete.safetensors").write_bytes(b"\0" * 100)
    write_sparse_file(tmp_path / "vae/flux1-2-ae.safetensors", FLUX1_VAE)
    expected = (
        write_sparse_file(tmp_path / "text_encoders" / encoder_name, make_qwen3_shapes()),
        write_sparse_file(tmp_path / "vae" / vae_name, read_real_shapes("vae_diffusers")),
    )
    assert find_component_files(path, ModelSettings(), tmp_path / "elsewhere") == expected


def test_stock_files_are_preferred_to_others_with_the_same_header(tmp_path):
    path = write_klein_files(tmp_path)
    write_sparse_file(tmp_path / "text_encoders/a_finetune.safetensors", make_qwen3_shapes())
    for name in ("a_finetune", "flux2-vae-small", "full_encoder_small_decoder"):
        write_sparse_file(tmp_path / f"vae/{name}.safetensors", read_real_shapes("vae_bfl"))
    assert find_file_names(path, tmp_path) == ["qwen_3_4b.safetensors", "flux2-vae.safetensors"]


def test_9b_template_files_are_found(tmp_path):
    path = write_sparse_file(tmp_path / "diffusion_models/9b.safetensors", make_transformer_shapes(4096, 12288))
    write_sparse_file(tmp_path / "text_encoders/qwen_3_4b.safetensors", make_qwen3_shapes())
    write_sparse_file(tmp_path / "text_encoders/qwen_3_8b_fp8mixed.safetensors", make_qwen3_shapes(4096), "F8_E4M3")
    write_sparse_file(tmp_path / "vae/full_encoder_small_decoder.safetensors", read_real_shapes("vae_bfl"))
    expected = ["qwen_3_8b_fp8mixed.safetensors", "full_encoder_small_decoder.safetensors"]
    assert find_file_names(path, tmp_path) == expected


def test_missing_text_encoder_names_the_flag(tmp_path):
    path = write_klein_files(tmp_path)
    write_sparse_file(tmp_path / "text_encoders/qwen_3_4b.safetensors", OTHER_TEXT_ENCODERS["qwen3vl_4b_bf16"])
    with pytest.raises(UniSliderError, match=r"qwen_3_4b\.safetensors.*--text-encoder"):
        find_file_names(path, tmp_path)


@pytest.mark.parametrize(
    ("field", "shapes", "dtype", "message"),
    [
        ("text_encoder", OTHER_TEXT_ENCODERS["qwen_3_8b_fp8mixed"], "BF16", "expected Klein 4B's.*got Klein 9B's"),
        ("text_encoder", OTHER_TEXT_ENCODERS["qwen3vl_4b_bf16"], "BF16", "another model, such as Qwen3-VL"),
        ("text_encoder", make_qwen3_shapes(), "I8", "quantised as I8"),
        ("text_encoder", make_qwen3_shapes() | {"a.weight_scale": [8, 4]}, "F8_E4M3", "block-scaled fp8"),
        ("vae", FLUX1_VAE, "BF16", "16 latent channels.*FLUX.1"),
        ("vae", {"bn.running_mean": [128]}, "BF16", "not a complete VAE"),
    ],
)
def test_mismatched_component_is_rejected(tmp_path, field, shapes, dtype, message):
    component_path = write_sparse_file(tmp_path / "other.safetensors", shapes, dtype)
    with pytest.raises(UniSliderError, match=message):
        find_file_names(write_klein_files(tmp_path), tmp_path, **{field: component_path})


def test_9b_is_identified_from_a_single_file(tmp_path):
    path = write_sparse_file(tmp_path / "model.safetensors", make_transformer_shapes(4096, 12288))
    assert resolve_model_info(str(path)).name == "klein-9b"


def test_9b_is_identified_from_a_hub_id_by_its_configs_alone(tmp_path, monkeypatch):
    requested_patterns = []

    def download_configs(repository, patterns, models_directory):
        requested_patterns.extend(patterns)
        return tmp_path

    shutil.copytree(KLEIN_DATA_DIRECTORY / "9b", tmp_path, dirs_exist_ok=True)
    shutil.copy(KLEIN_DATA_DIRECTORY / "4b/model_index.json", tmp_path)
    monkeypatch.setattr(identification, "download_snapshot", download_configs)
    assert resolve_model_info("owner/finetune").name == "klein-9b"
    assert all(pattern.endswith(".json") for pattern in requested_patterns)


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("flux-2-klein-base-4b-fp8", make_transformer_shapes(), "base model"),
        ("flux-2-klein-9b-kv-fp8", make_transformer_shapes(4096, 12288), "9B-KV.*Backbone from Models"),
        ("flux3-image-klein-bf16", {"content_mode_blocks.image.0.attn_out.weight": [8, 8]}, "FLUX 3 Image Klein"),
        ("flux2_dev", make_transformer_shapes() | {"guidance_in.in_layer.weight": [8, 8]}, "FLUX.2-dev"),
        ("sdxl", {"input_blocks.0.0.weight": [8, 8]}, "not a FLUX.2-Klein transformer"),
    ],
)
def test_unsupported_single_file_is_rejected(tmp_path, name, shapes, message):
    with pytest.raises(UniSliderError, match=message):
        resolve_model_info(str(write_sparse_file(tmp_path / f"{name}.safetensors", shapes)))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"_class_name": "Flux2KleinPipeline", "is_distilled": False}, "base model"),
        ({"_class_name": "Flux2KleinKVPipeline", "is_distilled": True}, "9B-KV"),
        ({"_class_name": "Flux3ImagePipeline"}, "FLUX 3 Image Klein"),
        ({"_class_name": "FluxPipeline"}, "FluxPipeline, which is not supported"),
    ],
)
def test_unsupported_directory_is_rejected(tmp_path, index, message):
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(UniSliderError, match=message):
        resolve_model_info(str(tmp_path))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("black-forest-labs/FLUX.2-klein-base-9B", "base model"),
        ("black-forest-labs/FLUX.2-klein-9b-kv", "9B-KV"),
        ("klein-4", "one of klein-4b.*got 'klein-4'"),
        ("models/missing.safetensors", "must be a file"),
    ],
)
def test_unsupported_name_is_rejected_before_any_download(monkeypatch, model, message):
    monkeypatch.delattr(identification, "download_snapshot")
    with pytest.raises(UniSliderError, match=message):
        resolve_model_info(model)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("flux-2-klein-base-9b_int8_convrot.safetensors", True),
        ("flux2Klein_9bBase.safetensors", True),
        ("klein_base\\flux-2-klein-4b-Q8_0.gguf", False),
        ("klein-baseball-merge.safetensors", False),
    ],
)
def test_base_model_is_detected_by_file_name(name, expected):
    assert model_variants.is_klein_base(name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Qwen-Image-Edit-2511-Lightning-4steps-V1.0-bf16.safetensors", 4),
        ("FireRed-Image-Edit-1.0-Lightning-8steps-v1.0.safetensors", 8),
        ("lightning_8_Step.safetensors", 8),
        ("style_3000steps.safetensors", None),
        ("8steps/lightning.safetensors", None),
    ],
)
def test_step_count_is_parsed_from_file_name(name, expected):
    assert model_variants.parse_step_count(name) == expected
