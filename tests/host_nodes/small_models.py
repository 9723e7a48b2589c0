"""Small models in ComfyUI's own classes."""

import functools
from pathlib import Path

import comfy.ldm.flux.model
import comfy.model_patcher
import comfy.sd
import comfy.supported_models
import comfy.supported_models_base
import comfy.text_encoders.flux
import comfy.text_encoders.llama
import comfy.text_encoders.qwen_image
import comfy.text_encoders.qwen_vl
import comfy.utils
import folder_paths
import torch
import torch.nn.functional as F

from .registry import TESTS_DIRECTORY, import_support_module, register_node

VISION_TRANSFORMER_CLASS = comfy.text_encoders.qwen_vl.Qwen2VLVisionTransformer
SMALL_VISION_CONFIG = {"hidden_size": 80, "intermediate_size": 32, "num_heads": 1, "num_layers": 1}


def enable_short_prompts():
    """Subsample the miniature's text tokens in diffusers' transformer and in ComfyUI's, as the test process does."""
    short_prompts = import_support_module("short_prompts")
    short_prompts.enable_short_prompts()
    forward = comfy.ldm.flux.model.Flux.forward_orig

    def forward_subsampled(self, img, img_ids, txt, txt_ids, *args, **kwargs):
        if txt.shape[-1] == short_prompts.MINIATURE_JOINT_ATTENTION_DIM:
            txt, txt_ids, kwargs["attn_mask"] = short_prompts.subsample_text_tokens(txt, txt_ids, img.shape[1])
        return forward(self, img, img_ids, txt, txt_ids, *args, **kwargs)

    comfy.ldm.flux.model.Flux.forward_orig = forward_subsampled


@register_node("CLIP", clip_name="STRING")
@functools.cache  # its tokenizer takes a second to load
def SmallCLIP(clip_name):
    """CLIPLoader accepts only the real hidden size."""
    weights = comfy.utils.load_torch_file(folder_paths.get_full_path("text_encoders", clip_name))
    hidden_size = weights["model.embed_tokens.weight"].shape[1]
    comfy.text_encoders.llama.Qwen3_4BConfig.head_dim = 16
    config = {"hidden_size": hidden_size, "intermediate_size": hidden_size, "num_hidden_layers": 28}
    options = {"qwen3_4b_model_config": config | {"num_attention_heads": 1, "num_key_value_heads": 1}}
    flux = comfy.text_encoders.flux
    target = comfy.supported_models_base.ClipTarget(flux.KleinTokenizer, flux.klein_te())
    return (comfy.sd.CLIP(target, state_dict=[weights], model_options=options),)


class MiniatureVAE:
    """ComfyUI's VAE class does not support the miniature's channel counts. Tests of equality use VAELoader."""

    latent_channels = 128

    def __init__(self, directory):
        from diffusers import AutoencoderKLFlux2

        self.vae = AutoencoderKLFlux2.from_pretrained(directory).float()
        self.mean = self.vae.bn.running_mean[:, None, None]
        self.std = (self.vae.bn.running_var[:, None, None] + 1e-4).sqrt()

    def encode(self, pixels):
        latent = self.vae.encode(2 * pixels.movedim(-1, 1) - 1).latent_dist.mode()
        return (F.pixel_unshuffle(latent, 2) - self.mean) / self.std

    def decode(self, latent):
        pixels = self.vae.decode(F.pixel_shuffle(latent.cpu() * self.std + self.mean, 2)).sample
        return (pixels * 0.5 + 0.5).clamp(0, 1).movedim(1, -1)


@register_node("VAE")
def SmallVAE():
    return (MiniatureVAE(TESTS_DIRECTORY.parent / "unislider_core/miniature/model/vae"),)


@register_node("VAE")
def Flux1VAE():
    from diffusers import AutoencoderKL

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    vae = AutoencoderKL(block_out_channels=[128, 256, 512, 512], layers_per_block=2, latent_channels=16, **blocks)
    return (comfy.sd.VAE(vae.state_dict()),)


@register_node("MODEL", "CLIP", "VAE")
def SmallQwen():
    from comfy.ldm.wan.vae import WanVAE

    def randomize_weights(module):
        for name, weight in module.named_parameters():
            if weight.ndim > 1:
                weight.data.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.data.fill_("bias" not in name)
        return module

    torch.manual_seed(0)
    shapes = {"image_model": "qwen_image", "num_layers": 2, "num_attention_heads": 1, "joint_attention_dim": 128}
    config = comfy.supported_models.QwenImage(shapes)
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({})
    randomize_weights(model.diffusion_model)
    vision = comfy.text_encoders.qwen_vl
    qwen = comfy.text_encoders.qwen_image
    vision.Qwen2VLVisionTransformer = lambda **options: VISION_TRANSFORMER_CLASS(**options | SMALL_VISION_CONFIG)
    text_config = {"hidden_size": 128, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    options = {"qwen25_7b_model_config": text_config | {"num_key_value_heads": 1}}
    clip = comfy.sd.CLIP(
        comfy.supported_models_base.ClipTarget(qwen.QwenImageTokenizer, qwen.te()), model_options=options
    )
    randomize_weights(clip.cond_stage_model)
    vae = randomize_weights(WanVAE(dim=8, z_dim=16, temperal_downsample=[False, True, True]))
    cpu = torch.device("cpu")
    return comfy.model_patcher.ModelPatcher(model, cpu, cpu), clip, comfy.sd.VAE(vae.state_dict())


@register_node("MODEL", model="MODEL", name="STRING")
def RenamedModel(model, name):
    """Make `model` look as if a stock loader had read it from the file `name`."""
    model = model.clone()
    model.cached_patcher_init = (comfy.sd.load_diffusion_model, (name, {}))
    return (model,)


@register_node()
def InstallNarrowDreamSim():
    """Write random weights for narrow ViTs to the models directory, and make the package construct such ViTs."""
    random_dreamsim = import_support_module("random_dreamsim")
    random_dreamsim.patch_narrow_vits().start()
    random_dreamsim.write_dreamsim(Path(folder_paths.models_dir) / "dreamsim")
    return {}
