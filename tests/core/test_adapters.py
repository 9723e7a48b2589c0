"""Adapter files, key mapping and hooks."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from tests.support.references import (
    build_meta_transformer,
    load_reference_pipeline,
    make_meta_weights,
    read_key_table,
    render_raw_frame,
    render_reference_frame,
    resize_image,
)
from tests.support.small_models import convert_to_single_file_keys
from unislider_core import UniSliderError, read_adapter
from unislider_core.adapters.adapter import Adapter, AdapterMetadata, LoraWeights
from unislider_core.adapters.hooks import LoraHooks
from unislider_core.adapters.key_mapping import fuse_lora, get_diffusers_layer_names, split_fused_lora
from unislider_core.config.model_registry import MODELS

MINIATURE_ADAPTER_PATH = MODELS["miniature"].adapter
# The layer name, with {} for q, k or v where they are separate, and the suffixes of the down and up matrices.
KEY_LAYOUTS = {
    "peft": ("base_model.model.transformer_blocks.0.attn.to_{}", "lora_A.default.weight", "lora_B.default.weight"),
    "diffusers": ("transformer.transformer_blocks.0.attn.to_{}", "lora_A.weight", "lora_B.weight"),
    "compiled blocks": ("transformer.transformer_blocks.0._orig_mod.attn.to_{}", "lora_A.weight", "lora_B.weight"),
    "single file": ("diffusion_model.double_blocks.0.img_attn.qkv", "lora_A.weight", "lora_B.weight"),
    "kohya": ("lora_unet_double_blocks_0_img_attn_qkv", "lora_down.weight", "lora_up.weight"),
}
# Whether the trainer uses single-file layer names, its key format, and its names for the two matrices.
TRAINER_KEY_FORMATS = {
    "ai-toolkit": (True, "diffusion_model.{name}.lora_{matrix}.weight", "AB"),
    "musubi-tuner, kohya": (True, "lora_unet_{flat_name}.lora_{matrix}.weight", ("down", "up")),
    "peft on the original modules": (True, "base_model.model.{name}.lora_{matrix}.weight", "AB"),
    "OneTrainer": (False, "transformer.{name}.lora_{matrix}.weight", ("down", "up")),
    "OneTrainer, flat names": (False, "lora_transformer_{flat_name}.lora_{matrix}.weight", ("down", "up")),
    "SimpleTuner, diffusers": (False, "transformer.{name}.lora_{matrix}.weight", "AB"),
    "SimpleTuner, older diffusers": (False, "transformer.{name}.lora.{matrix}.weight", ("down", "up")),
    "DiffSynth": (False, "{name}.lora_{matrix}.default.weight", "AB"),
    "compiled model": (False, "transformer._orig_mod.{name}.lora_{matrix}.weight", "AB"),
    "compiled model, flat names": (True, "lora_unet__orig_mod_{flat_name}.lora_{matrix}.weight", ("down", "up")),
    "no weight suffix": (True, "diffusion_model.{name}.lora_{matrix}", "AB"),
}


def flatten_key(key):
    return key.removesuffix(".weight").replace(".", "_")


def test_hooks_match_peft_at_scale_1_minus_strength(editor, source_image):
    pipeline = load_reference_pipeline()
    pipeline.load_lora_weights(MINIATURE_ADAPTER_PATH)
    loaded_tensor_count = sum("lora_" in name for name, _ in pipeline.transformer.named_parameters())
    image = resize_image(source_image, 96, 144)
    expected = render_reference_frame(pipeline, [image], "Make it night", attention_kwargs={"scale": 0.7})
    assert loaded_tensor_count == len(load_file(MINIATURE_ADAPTER_PATH))
    assert (render_raw_frame(editor, image, "Make it night", 0.3) - expected).abs().max() < 1e-4
    assert (render_raw_frame(editor, image, "Make it night", 1.0) - expected).abs().max() > 0.05


def test_fuse_lora_fills_the_rows_of_the_real_single_file():
    for row in read_key_table("lora_4b"):
        fused_name = flatten_key(row["single_file_key"])
        layers = {flatten_key(row["module"]): LoraWeights(torch.ones(1, 4), torch.ones(3072, 1))}
        fused = fuse_lora(fused_name, layers, 4, 3072 * len(get_diffusers_layer_names(fused_name)))
        nonzero_rows = (fused.up @ fused.down)[:, 0].nonzero().flatten().tolist()
        assert nonzero_rows == list(range(int(row["row_start"]), int(row["row_end"])))


def test_key_mapping_covers_every_linear_layer():
    weights = {key: value for key, value in build_meta_transformer("9b").state_dict().items() if value.ndim == 2}
    single_file_names = map(flatten_key, convert_to_single_file_keys(weights))
    actual = [name for single_file_name in single_file_names for name in get_diffusers_layer_names(single_file_name)]
    assert sorted(actual) == sorted(map(flatten_key, weights))


@given(
    st.sampled_from(["double_blocks_#_txt_attn_qkv", "double_blocks_#_img_mlp_2", "final_layer_adaLN_modulation_1"]),
    st.integers(0, 30),
)
def test_fuse_lora_inverts_split_fused_lora(pattern, block_index):
    name = pattern.replace("#", str(block_index))
    weights = LoraWeights(torch.randn(2, 5), torch.randn(12, 2))
    fused = fuse_lora(name, split_fused_lora(name, weights), 5, 12)
    assert torch.allclose(fused.up @ fused.down, weights.up @ weights.down, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", KEY_LAYOUTS)
def test_every_key_layout_gives_the_same_weight_delta(tmp_path, layout, dtype):
    down = torch.randint(-4, 5, (4, 8)).to(dtype)
    up = torch.randint(-4, 5, (24, 4)).to(dtype)
    layer_format, down_suffix, up_suffix = KEY_LAYOUTS[layout]
    tensors = {}
    header = None
    for projection, rows in zip("qkv", up.chunk(3), strict=True):
        tensors[f"{layer_format.format(projection)}.{down_suffix}"] = down.clone()
        tensors[f"{layer_format.format(projection)}.{up_suffix}"] = (rows if "{}" in layer_format else up).clone()
    if layout == "peft":
        (tmp_path / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 2}))
    elif layout in ("diffusers", "compiled blocks"):
        header = {"lora_adapter_metadata": json.dumps({"transformer.r": 4, "transformer.lora_alpha": 2})}
    else:
        tensors[f"{layer_format}.alpha"] = torch.tensor(2.0)
    save_file(tensors, tmp_path / "adapter_model.safetensors", header)
    layers = read_adapter(tmp_path / "adapter_model.safetensors").layers
    projections = [layers[f"transformer_blocks_0_attn_to_{projection}"] for projection in "qkv"]
    assert torch.equal(torch.cat([weights.up @ weights.down for weights in projections]), up.float() @ down.float() / 2)


@pytest.mark.parametrize(
    ("name", "features", "base_model"),
    [
        ("transformer_blocks_1_attn_to_q", 4096, "klein-9b"),
        ("single_transformer_blocks_0_attn_to_qkv_mlp_proj", 4096, "klein-9b"),
        ("single_transformer_blocks_0_proj_mlp", 3072, "FLUX.1"),
        ("down_blocks_1_attentions_0_proj_in", 640, "Stable Diffusion"),
        ("nothing", 8, "another model"),
    ],
)
def test_partly_matching_lora_is_rejected_with_its_base_model(name, features, base_model):
    layers = {
        name: LoraWeights(torch.zeros(2, features), torch.zeros(features, 2)),
        "transformer_blocks_0_attn_to_k": LoraWeights(torch.zeros(2, 3072), torch.zeros(3072, 2)),
    }
    with pytest.raises(UniSliderError, match=f"x is for {base_model}, and the model is klein-4b"):
        LoraHooks(Adapter("x", layers, AdapterMetadata()), build_meta_transformer("4b"), MODELS["klein-4b"])


@pytest.mark.parametrize(
    ("extra_tensors", "header", "message"),
    [
        ({"a.other": torch.ones(1)}, None, "not a plain LoRA"),
        ({"a.lokr_w1": torch.ones(1)}, None, "a LoKr, which is not supported.*Load LoRA.*UniSlider Morph"),
        ({"a.dora_scale": torch.ones(1)}, None, "a DoRA, which is not supported.*Load LoRA.*UniSlider Morph"),
        ({"a.norm.diff": torch.ones(1)}, None, "ComfyUI's trainer.*Load LoRA.*UniSlider Morph"),
        ({"b.lora_A.weight": torch.ones(2, 2)}, None, r"b has lora_A shape \[2, 2\] and lora_B shape None"),
        ({"a.alpha": torch.tensor(torch.nan)}, None, "NaN"),
        ({}, {"unislider": '{"format_version": 99}'}, "update UniSlider"),
        ({}, {"unislider": '{"megapixels": "big"}'}, "Invalid metadata.*megapixels"),
    ],
)
def test_read_adapter_rejects_invalid_file(tmp_path, extra_tensors, header, message):
    tensors = {"a.lora_A.weight": torch.ones(2, 2), "a.lora_B.weight": torch.ones(2, 2)}
    save_file(tensors | extra_tensors, tmp_path / "a.safetensors", header)
    with pytest.raises(UniSliderError, match=message):
        read_adapter(tmp_path / "a.safetensors")


@pytest.mark.parametrize("trainer", TRAINER_KEY_FORMATS)
def test_lora_on_every_linear_layer_of_klein_4b_is_accepted(tmp_path, trainer):
    has_single_file_names, key_format, matrix_names = TRAINER_KEY_FORMATS[trainer]
    weights = make_meta_weights("transformer_4b_single_file" if has_single_file_names else "transformer_4b_diffusers")
    tensors = {}
    for key, weight in weights.items():
        if weight.ndim == 2:
            names = {"name": key.removesuffix(".weight"), "flat_name": flatten_key(key)}
            tensors[key_format.format(matrix=matrix_names[0], **names)] = torch.ones(1, weight.shape[1]).bfloat16()
            tensors[key_format.format(matrix=matrix_names[1], **names)] = torch.ones(weight.shape[0], 1).bfloat16()
    save_file(tensors, tmp_path / "style.safetensors")
    adapter = read_adapter(tmp_path / "style.safetensors")
    transformer = build_meta_transformer("4b")
    LoraHooks(adapter, transformer, MODELS["klein-4b"])
    assert len(adapter.layers) == sum(isinstance(module, torch.nn.Linear) for module in transformer.modules())


def test_lora_with_text_encoder_layers_is_rejected():
    weights = LoraWeights(torch.zeros(2, 3072), torch.zeros(3072, 2))
    layers = dict.fromkeys(["transformer_blocks_0_attn_to_q", "lora_te_layers_0_mlp_up_proj"], weights)
    with pytest.raises(UniSliderError, match=r"changes lora_te_layers_0.*Load LoRA.*UniSlider Morph"):
        LoraHooks(Adapter("x", layers, AdapterMetadata()), build_meta_transformer("4b"), MODELS["klein-4b"])


def test_read_adapter_rejects_pickle(tmp_path):
    torch.save({"a": torch.ones(1)}, tmp_path / "a.pt")
    with pytest.raises(UniSliderError, match="safetensors"):
        read_adapter(tmp_path / "a.pt")


@pytest.fixture
def two_layer_hooks():
    layers = {name: LoraWeights(torch.ones(1, 2), torch.ones(2, 1)) for name in "01"}
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    return model, LoraHooks(Adapter("x", layers, AdapterMetadata()), model, MODELS["klein-4b"])


@pytest.mark.parametrize("called_layer_count", [0, 1])
def test_apply_raises_when_a_hook_is_not_called(two_layer_hooks, called_layer_count):
    model, hooks = two_layer_hooks
    message = f"bypassed {2 - called_layer_count} of the adapter's 2 layers"
    with pytest.raises(UniSliderError, match=message), hooks.apply(model, 0.5):
        model[:called_layer_count](torch.ones(1, 2))


def test_apply_restores_the_layers_after_an_error(two_layer_hooks):
    model, hooks = two_layer_hooks
    expected_output = model(torch.ones(1, 2))
    expected_attributes = set(vars(model[0]))
    with pytest.raises(KeyboardInterrupt), hooks.apply(model, 0.5):
        raise KeyboardInterrupt
    assert torch.equal(model(torch.ones(1, 2)), expected_output)
    assert set(vars(model[0])) == expected_attributes
