"""`unislider render`: its arguments, and the checks that need no torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from ..config.choices import AxisName
from ..config.model_registry import get_model_info
from ..config.settings import ModelSettings, Settings
from ..errors import UniSliderError
from ..export.batch_paths import check_is_not_saved_slider
from ..images.formats import IMAGE_SUFFIXES, ImageFormat, get_image_format
from ..storage.files import check_file_exists, check_file_is_new


@dataclass(frozen=True)
class RenderCommand:
    """Make a slider from a photo, or edit one photo or a directory of photos to one value.

    Attributes:
        photo: An image file. With --value, also a directory of images.
        instruction: What to change, such as "Make it night". Leave out how much.
        out: A new or empty directory, or that of an interrupted --value run, which then resumes. With --value and
            one photo, also an image file such as pick.jpg.
        model: The editing model.
        settings: How frames are rendered and spaced.
        value: Instead of a slider, save one image for each photo, at this point between 0 (the photo) and 1 (the
            full edit).
        format: The format of the saved images; png by default. png and tiff keep 16 bits, and only jpeg is lossy.
        mask: An image that is white where the edit goes, or a directory with one such image named after each photo.
        references: Further images that the instruction refers to.
        adapter: A LoRA file: a UniSlider adapter, or with --axis lora any LoRA for the model.
        axis: How the edit is weakened. morph: one edit, morphed with the photo. adapter: by a UniSlider adapter.
            velocity: the model repairs a blend. lora: by the scale of the LoRA that makes the edit. auto: adapter if
            there is one, else morph. The others are baselines for evaluation.
        lora_scale: With --axis lora, the LoRA's scale at value 1. It may be negative.
        compile: Compile the transformer. It needs Triton, and pays off on long runs.
    """

    photo: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="PHOTO")]
    instruction: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="INSTRUCTION")]
    out: Path
    model: ModelSettings
    settings: Settings
    value: float | None = None
    format: ImageFormat | None = None
    mask: Path | None = None
    references: tuple[Path, ...] = ()
    adapter: Path | None = None
    axis: AxisName = "auto"
    lora_scale: float = 1.0
    compile: bool = False

    @property
    def writes_single_file(self) -> bool:
        return self.out.suffix.lower() in IMAGE_SUFFIXES and not self.out.is_dir()

    def get_inputs(self) -> dict[str, Any]:
        paths = {"photo": self.photo, "mask": self.mask, "references": self.references, "adapter": self.adapter}
        return paths | asdict(self.model)

    def run(self) -> None:
        _check_arguments(self)
        from .render_jobs import run_render_job

        run_render_job(self)


def _check_arguments(arguments: RenderCommand) -> None:
    check_file_exists(arguments.photo, "Photo")
    check_is_not_saved_slider(arguments.photo)
    for flag, path in [
        ("--mask", arguments.mask),
        ("--adapter", arguments.adapter),
        ("--text-encoder", arguments.model.text_encoder),
        ("--vae", arguments.model.vae),
        ("--lightning", arguments.model.lightning),
        *(("--references", path) for path in arguments.references),
    ]:
        if path:
            check_file_exists(path, flag)
    if arguments.axis != "lora":
        get_model_info(arguments.model.model).normalize_instruction(arguments.instruction)
    if arguments.value is None and arguments.photo.is_dir():
        raise UniSliderError(f"{arguments.photo} is a directory: pass one photo, or --value to edit all of them.")
    if arguments.writes_single_file:
        if arguments.value is None or arguments.photo.is_dir():
            raise UniSliderError(f"--out {arguments.out} names one image: pass one photo and --value, or a directory.")
        if arguments.format not in (None, get_image_format(arguments.out)):
            raise UniSliderError(f"--format {arguments.format} does not match the suffix of --out {arguments.out}.")
        check_file_is_new(arguments.out)
