"""The arguments of each subcommand, and the checks that need no torch. `jobs` runs them."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from ..config.choices import AxisName, EasingName
from ..config.delivery import DeliverySettings
from ..config.fields import check_value, make_field, validate_value
from ..config.limits import MAX_ANIMATION_FRAMES, MAX_PIXELS
from ..config.model_registry import get_model_info
from ..config.settings import ModelSettings, Settings
from ..errors import UniSliderError
from ..images.formats import (
    IMAGE_SUFFIXES,
    ImageFormat,
    check_format_fits,
    check_video_options,
    get_image_format,
    is_frame_directory,
)
from ..storage.files import check_directory_is_empty, check_file_exists, check_file_is_new

DEFAULT_FRAME_COUNT = 48


@dataclass(frozen=True)
class OptionalModelSettings(ModelSettings):
    model: str | None = make_field(None, ModelSettings.__dataclass_fields__["model"].metadata["help"])  # type: ignore[assignment]

    def resolve(self) -> ModelSettings:
        return ModelSettings(**asdict(replace(self, model=self.model or ModelSettings.model)))


@dataclass(frozen=True, kw_only=True)
class OutputArguments:
    out: Path
    delivery: DeliverySettings
    """How the results are written."""
    keep_private_metadata: bool = False
    """Also copy the location and the serial numbers. A saved slider has them only if it was made with this flag."""

    @property
    def writes_single_file(self) -> bool:
        return self.out.suffix.lower() in IMAGE_SUFFIXES and not self.out.is_dir()

    def _check_output(self, value: float | None, image_format: ImageFormat | None, is_single_file: bool) -> None:
        if value is not None:
            check_value(value, "--value")
        if is_single_file:
            check_file_is_new(self.out)
            if image_format not in (None, get_image_format(self.out)):
                raise UniSliderError(f"--format {image_format} does not match the suffix of --out {self.out}.")
            image_format = get_image_format(self.out)
        check_format_fits(image_format, self.delivery)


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

    photo: Annotated[Positional[Path], arg(metavar="PHOTO")]
    texts: Annotated[Positional[tuple[str, ...]], arg(metavar="INSTRUCTION")] = ()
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
        self._check_texts()
        if self.value is None and self.photo.is_dir():
            raise UniSliderError(f"{self.photo} is a directory: pass one photo, or --value to edit all of them.")
        if self.writes_single_file and (self.value is None or self.photo.is_dir()):
            raise UniSliderError(f"--out {self.out} names one image: pass one photo and --value, or a directory.")
        if self.review_page and (self.value is None or self.writes_single_file):
            raise UniSliderError("--review-page is for a batch: pass --value, and a directory as --out.")
        self._check_output(self.value, self.format, self.writes_single_file)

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


@dataclass(frozen=True, kw_only=True)
class MorphCommand(OutputArguments):
    """Make a slider from a photo and its edit by any editor, in which things move. No editing model is loaded.

    Attributes:
        source: The photo. The frames have its size.
        edited: Its edit, or several edits from the weakest to the strongest.
        out: A new or empty directory. With --value, an image file such as pick.jpg.
        value: Instead of a slider, save one image: 0 is the photo, 1 the edit, and -0.5 to 1.5 goes past them.
        frames: The number of stops, including the photo and the edit.
        mask: An image that is white where the edit goes.
        format: The format of the saved frames: by default png, or tiff for a floating-point file.
        auto_mask: Without a mask, confine a local edit to the region that it changes.
    """

    source: Annotated[Positional[Path], arg(metavar="SOURCE")]
    edited: Annotated[Positional[tuple[Path, ...]], arg(metavar="EDITED [EDITED ...]")]
    value: float | None = None
    frames: int = Settings.frames
    mask: Path | None = None
    format: ImageFormat | None = None
    auto_mask: bool = Settings.auto_mask

    def check(self) -> None:
        if not self.edited:
            raise UniSliderError("Pass the photo and its edit: unislider morph SOURCE EDITED --out DIRECTORY.")
        if directory := next(filter(Path.is_dir, (self.source, *self.edited)), None):
            raise UniSliderError(f"{directory} is a directory: pass one photo, and each edit as a file.")
        if self.value is None and self.writes_single_file:
            raise UniSliderError(f"--out {self.out} names one image: pass --value, or a directory.")
        self._check_output(self.value, self.format, self.value is not None)


@dataclass(frozen=True, kw_only=True)
class SavedSliderArguments(OutputArguments):
    slider_directory: Annotated[Positional[Path], arg(metavar="SLIDER_DIRECTORY")]
    """A directory that `unislider render`, `unislider morph` or the Save node wrote."""
    model: OptionalModelSettings
    """The model that the slider was made with, for exact frames."""
    adapter: Path | None = None
    """The adapter or LoRA that the slider was made with."""
    distance: str | None = None
    """Permits the slider's recorded distance, if it is your own class or not the model's default."""
    exact: bool = True
    """With --model or --adapter, the model renders the frames between stops. Otherwise they are morphs."""


@dataclass(frozen=True, kw_only=True)
class PickCommand(SavedSliderArguments):
    """Save one full-size frame of a saved slider. It needs no model."""

    value: float
    """0 is the photo, 1 the full edit, and -0.5 to 1.5 goes past them."""
    out: Path
    """A new file that ends in .png, .tif, .jpg or .webp."""

    def check(self) -> None:
        self._check_output(self.value, None, is_single_file=True)


@dataclass(frozen=True, kw_only=True)
class AnimateCommand(SavedSliderArguments):
    """Render a video of a saved slider, from the photo to the full edit."""

    out: Path
    """A new file that ends in .mp4, .gif or .webp, or a new directory for a PNG sequence."""
    seconds: float | None = None
    """The length of the video, with the return of a ping-pong."""
    frames: int | None = None
    """Instead of --seconds, the number of frames from the photo to the edit; 48 by default."""
    easing: EasingName = "ease in and out"
    """How the value changes over time."""
    ping_pong: bool = False
    """Return to the photo, for a loop. It takes no more renders."""
    fps: float = 24
    """Frames per second."""
    megapixels: float | None = None
    """The largest size of a frame. 0 is the photo's size. By default 1, unless --long-side is given."""

    @property
    def frame_count(self) -> int:
        """The video's number of frames, with the return of a ping-pong."""
        if self.seconds is not None:
            return round(self.seconds * self.fps)
        one_way_count = self.frames or DEFAULT_FRAME_COUNT
        return 2 * (one_way_count - 1) if self.ping_pong else one_way_count

    def check(self) -> None:
        is_sequence = is_frame_directory(self.out)
        (check_directory_is_empty if is_sequence else check_file_is_new)(self.out)
        check_video_options(self.out, self.fps, self.delivery.quality, is_sequence)
        validate_value("--frames", self.frames, int | None, 2, MAX_ANIMATION_FRAMES)
        validate_value("--megapixels", self.megapixels, float | None, 0, MAX_PIXELS // 10**6)
        if self.seconds is not None:
            if self.frames:
                raise UniSliderError("Pass --seconds or --frames, not both.")
            max_count = 2 * (MAX_ANIMATION_FRAMES - 1) if self.ping_pong else MAX_ANIMATION_FRAMES
            if not 2 <= self.seconds * self.fps <= max_count:
                raise UniSliderError(
                    f"--seconds times --fps must be 2 to {max_count}, got {self.seconds * self.fps:g}."
                )


def check_inputs_exist(arguments: object) -> None:
    """Raise `UniSliderError` if a path in the dataclass `arguments`, other than `out`, does not exist."""
    for name, value in vars(arguments).items():
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, ModelSettings):
                check_inputs_exist(item)
            elif isinstance(item, Path) and name != "out":
                check_file_exists(item, f"The {name.replace('_', '-')} argument")
