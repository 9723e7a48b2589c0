"""`unislider render`: its arguments, and the checks that need no torch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from ..config.choices import AxisName
from ..config.fields import check_value
from ..config.model_registry import get_model_info
from ..config.settings import Settings
from ..errors import UniSliderError
from ..images.formats import IMAGE_SUFFIXES, ImageFormat
from ..storage.files import check_file_exists
from .arguments import OptionalModelSettings, OutputArguments

SHORT_HELP = """\
usage: unislider render PHOTO "INSTRUCTION" --out PATH [options]

  unislider render cat.jpg "Make it night" --out night            a slider
  unislider render shoot "Make it night" --value 0.6 --out night  a whole shoot
  unislider render shoot --settings-from night --value 0.45 --out softer

--out PATH               A new directory. With --value and one photo, or a file.
--value 0.6              One image for each photo: 0 is the photo, 1 the edit.
--settings-from PATH     The instruction and settings of a slider or a batch.
--mask PATH              White where the edit goes, or a directory of masks.
--references FILE ...    More images that the instruction refers to.
--seed 1                 Another variation of the edit.
--frames 11              The number of stops of a slider.
--model NAME             klein-4b (default), a Klein file, or miniature to try.
--adapter FILE           An adapter that you trained.
--format jpeg            png (default), jpeg, tiff or webp.
--long-side 2048         Scale the results down to this many pixels.
--quality 90             The quality of a JPEG or WebP.
--srgb                   Convert the results to sRGB.
--keep-private-metadata  Also copy the location and the serial numbers.
--review-page            Also write a page with each result beside its photo.
--help-all               All options, with the paper's methods and its rivals."""


@dataclass(frozen=True, kw_only=True)
class RenderCommand(OutputArguments):
    """Make a slider from a photo, or edit one photo or a directory of photos to one value.

    Attributes:
        photo: An image file. With --value, also a directory of images.
        texts: What to change, such as "Make it night". Leave out how much.
        out: A new or empty directory, or that of an interrupted --value run, which then resumes. With --value and
            one photo, also an image file such as pick.jpg.
        model: The editing model; klein-4b by default.
        settings: How frames are rendered and spaced.
        value: Instead of a slider, save one image for each photo: 0 is the photo, 1 the full edit, and -0.5 to 1.5
            goes past them.
        settings_from: A saved slider or batch, whose instruction, axis and settings become the defaults. On the
            morph axis, a photo that the batch edited needs no model.
        review_page: For a batch, also write review.html, which shows each result beside its original.
        format: The format of the saved images: by default png, or tiff for a floating-point file. Both keep 16 bits.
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
    texts: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="INSTRUCTION")] = ()
    model: OptionalModelSettings
    settings: Settings
    value: float | None = None
    settings_from: Path | None = None
    review_page: bool = False
    format: ImageFormat | None = None
    mask: Path | None = None
    references: tuple[Path, ...] = ()
    adapter: Path | None = None
    axis: AxisName = "auto"
    lora_scale: float = 1.0
    compile: bool = False

    @property
    def instruction(self) -> str:
        return self.texts[0]

    def check(self) -> None:
        for flag, path in [
            ("Photo", self.photo),
            ("--settings-from", self.settings_from),
            ("--mask", self.mask),
            ("--adapter", self.adapter),
            ("--text-encoder", self.model.text_encoder),
            ("--vae", self.model.vae),
            ("--lightning", self.model.lightning),
            *(("--references", path) for path in self.references),
        ]:
            if path:
                check_file_exists(path, flag)
        self._check_texts()
        if self.value is not None:
            check_value(self.value, "--value")
        elif self.photo.is_dir():
            raise UniSliderError(f"{self.photo} is a directory: pass one photo, or --value to edit all of them.")
        if self.writes_single_file and (self.value is None or self.photo.is_dir()):
            raise UniSliderError(f"--out {self.out} names one image: pass one photo and --value, or a directory.")
        if self.review_page and (self.value is None or self.writes_single_file):
            raise UniSliderError("--review-page is for a batch: pass --value, and a directory as --out.")
        self.check_output(self.format, self.writes_single_file)

    def _check_texts(self) -> None:
        for text in self.texts:
            is_path = " " not in text or os.path.isfile(text)  # noqa: PTH113 - Path.is_file raises on a long name
            if is_path and Path(text).suffix.lower() in IMAGE_SUFFIXES:
                raise UniSliderError(
                    f"Expected one photo and an instruction, got a second photo, {text}. For a slider from a photo to "
                    "its edit, run `unislider morph SOURCE EDITED`. For several photos, pass their directory."
                )
        if len(self.texts) > 1:
            raise UniSliderError(f'Expected one instruction, got {len(self.texts)}: quote "{" ".join(self.texts)}".')
        if not self.texts and not self.settings_from:
            raise UniSliderError('Pass an instruction, such as "Make it night", or --settings-from.')
        if self.texts and self.axis != "lora" and not self.settings_from:
            get_model_info(self.model.resolve().model).normalize_instruction(self.instruction)
