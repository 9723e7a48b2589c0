"""What the tests compare with: the stock pipeline, and tables of the real checkpoints."""

import csv
import json
from pathlib import Path

import torch
from diffusers import Flux2KleinPipeline, Flux2Transformer2DModel
from torchvision.transforms.functional import to_tensor

from unislider_core import Settings, to_image
from unislider_core.axes.base import denoise_shared_steps
from unislider_core.config.model_registry import MODELS
from unislider_core.pipeline.request import EditRequest
from unislider_core.sampling.euler import generate_noise

KLEIN_DATA_DIRECTORY = Path(__file__).parents[1] / "data/klein"


def read_key_table(name):
    with (KLEIN_DATA_DIRECTORY / "keys" / f"{name}.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def make_meta_weights(name):
    return {row["key"]: torch.empty(json.loads(row["shape"]), device="meta") for row in read_key_table(name)}


def build_meta_transformer(size):
    with torch.device("meta"):
        return Flux2Transformer2DModel.from_config(
            Flux2Transformer2DModel.load_config(KLEIN_DATA_DIRECTORY / size / "transformer")
        )


def load_reference_pipeline(source=MODELS["miniature"].name_or_path, dtype=torch.float32):
    pipeline = Flux2KleinPipeline.from_pretrained(source, dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def resize_image(image, height, width):
    """Return an 8-bit image that needs no resampling at `get_megapixels(image)`."""
    return to_tensor(to_image(image).resize((width, height)))


def get_megapixels(image):
    return image.shape[1] * image.shape[2] / 2**20


@torch.no_grad()
def render_raw_frame(editor, image, instruction, strength, references=(), mask=None, **options):
    settings = Settings(megapixels=get_megapixels(image), crop_to_mask=False, **options)
    context = EditRequest.create(editor, image, instruction, settings, mask, references).prepare_sampling_context(
        editor.backbone
    )
    return editor.axis.prepare_renderer(context, denoise_shared_steps(editor.axis, context))(strength).clamp(0, 1).cpu()


def render_reference_frame(pipeline, source_images, instruction, seed=0, **options):
    height, width = source_images[0].shape[1:]
    noise = generate_noise(torch.empty(1, 128, height // 16, width // 16), seed)
    images = [to_image(image) for image in source_images]
    return (
        pipeline(
            images, instruction, num_inference_steps=4, guidance_scale=1, latents=noise, output_type="pt", **options
        )
        .images.float()
        .cpu()
    )
