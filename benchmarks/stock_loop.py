"""The baseline of the API and the commands: a plain diffusers loop. It imports nothing of the product."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av
import diffusers
import torch
import transformers
import tyro
from PIL import Image


def load_pipeline(model_directory: Path, dtype: torch.dtype) -> Any:
    diffusers.logging.disable_progress_bar()
    transformers.logging.disable_progress_bar()
    pipeline = diffusers.Flux2KleinPipeline.from_pretrained(model_directory, dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def render_images(
    pipeline: Any, image: Image.Image, instruction: str, working_size: tuple[int, int], image_count: int
) -> Iterable[Image.Image]:
    """Yield edits of `image`, rendered at `working_size` (height, width)."""
    small_image = image.resize(working_size[::-1])
    for _ in range(image_count):
        yield pipeline(small_image, instruction, num_inference_steps=4, guidance_scale=1).images[0]


def save_images(images: Iterable[Image.Image], size: tuple[int, int], directory: Path) -> None:
    """Save `images` as PNG files of `size` (width, height), at Pillow's fastest level."""
    for index, image in enumerate(images):
        image.resize(size).save(directory / f"{index}.png", compress_level=1)


def save_video(images: Iterable[Image.Image], path: Path) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 24, {"crf": "17"})
        for image in images:
            if not stream.codec_context.is_open:
                stream.codec_context.width, stream.codec_context.height = (side - side % 2 for side in image.size)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def main(
    model_directory: Path,
    dtype: str,
    photo: Path,
    instruction: str,
    working_size: tuple[int, int],
    image_count: int,
    out: Path,
) -> None:
    """Edit `photo` `image_count` times. `out` is a directory for PNG files, or an MP4 file."""
    image = Image.open(photo)
    pipeline = load_pipeline(model_directory, getattr(torch, dtype.removeprefix("torch.")))
    images = render_images(pipeline, image, instruction, working_size, image_count)
    if out.suffix == ".mp4":
        save_video(images, out)
    else:
        out.mkdir()
        save_images(images, image.size, out)


if __name__ == "__main__":
    tyro.cli(main)
