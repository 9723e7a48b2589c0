"""DreamSim's download, under its real names, with random weights."""

import io
import zipfile
from unittest.mock import patch

import torch
from safetensors.torch import save, save_file

NARROW_EMBED_DIM = 48  # of 768; the depth and the head count stay real


def patch_narrow_vits():
    """Return a patch under which the dreamsim package constructs narrow ViTs."""
    from dreamsim.feature_extraction.vision_transformer import VisionTransformer

    initialize = VisionTransformer.__init__

    def initialize_narrow(vit, **options):
        initialize(vit, **options | {"embed_dim": NARROW_EMBED_DIM})

    return patch.object(VisionTransformer, "__init__", initialize_narrow)


def write_dreamsim(directory):
    """Write the real shapes, or narrow ones under `patch_narrow_vits`."""
    from dreamsim.feature_extraction.vision_transformer import vit_base
    from peft import LoraConfig

    (directory / "checkpoints").mkdir(parents=True)
    torch.manual_seed(0)
    vit = vit_base(patch_size=16)
    width = vit.embed_dim
    vit.pos_embed.data.normal_(0, 0.02)
    weights = vit.half().state_dict()
    torch.save(weights, directory / "checkpoints/dino_vitbase16_pretrain.pth")
    clip = weights | {
        "pos_drop.weight": torch.ones(width),
        "pos_drop.bias": torch.zeros(width),
        "proj": torch.randn(width, 512) / width**0.5,
    }
    for name in ("clip", "open_clip"):
        torch.save({"state_dict": clip}, directory / f"{name}_vitb16_pretrain.pth.tar")
    (directory / "dino_vitb16_pretrain.pth").touch()  # the package's own loader downloads again without it
    LoraConfig(r=16, lora_alpha=1, lora_dropout=0.3, target_modules=["qkv"]).save_pretrained(
        directory / "ensemble_lora"
    )
    layers = [
        f"base_model.model.extractor_list.{model}.model.blocks.{block}.attn.qkv"
        for model in range(3)
        for block in range(12)
    ]
    lora = {f"{layer}.lora_A.weight": torch.randn(16, width) / width**0.5 for layer in layers}
    lora |= {f"{layer}.lora_B.weight": torch.randn(3 * width, 16) for layer in layers}
    save_file(lora, directory / "ensemble_lora/adapter_model.safetensors")


def make_small_downloads():
    """Return DreamSim's two downloads by URL path, in their real formats and member names but with 1 MB tensors."""
    checkpoint = io.BytesIO()
    torch.save({"weight": torch.randn(2**18)}, checkpoint)
    archive_bytes = io.BytesIO()
    with zipfile.ZipFile(archive_bytes, "w") as archive:
        for name in ("dino_vitb16_pretrain.pth", "clip_vitb16_pretrain.pth.tar", "open_clip_vitb16_pretrain.pth.tar"):
            archive.writestr(name, checkpoint.getvalue())
        archive.writestr("ensemble_lora/adapter_config.json", '{"r": 16}')
        archive.writestr("ensemble_lora/adapter_model.safetensors", save({"weight": torch.ones(64)}))
    return {"/archive.zip": archive_bytes.getvalue(), "/dino.pth": checkpoint.getvalue()}
