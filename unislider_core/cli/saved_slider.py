"""`unislider pick` and `unislider animate`, which take frames from a saved slider."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from ..config.choices import EasingName
from ..config.fields import check_value, validate_value
from ..config.limits import MAX_ANIMATION_FRAMES, MAX_PIXELS
from ..config.model_registry import MODELS, get_model_info
from ..errors import UniSliderError
from ..images.formats import check_format_fits, check_video_options, get_image_format, is_frame_directory
from ..storage.files import check_directory_is_empty, check_file_exists, check_file_is_new
from .arguments import OptionalModelSettings, OutputArguments

if TYPE_CHECKING:
    from ..pipeline.slider import Slider

DEFAULT_FRAME_COUNT = 48


@dataclass(frozen=True, kw_only=True)
class _SavedSliderCommand(OutputArguments):
    slider_directory: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="SLIDER_DIRECTORY")]
    """A directory that `unislider render`, `unislider morph` or the Save node wrote."""
    model: OptionalModelSettings
    """The model that the slider was made with, for exact frames."""
    adapter: Path | None = None
    """The adapter or LoRA that the slider was made with."""
    distance: str | None = None
    """Permits the slider's recorded distance, if it is your own class or not the model's default."""
    exact: bool = True
    """With --model or --adapter, the model renders the frames between stops. Otherwise they are morphs."""

    def _check_inputs(self) -> None:
        check_file_exists(self.slider_directory, "Slider directory")
        if self.adapter:
            check_file_exists(self.adapter, "--adapter")

    def _load_slider(self, values: list[float]) -> "Slider":
        """Load the model only if one of `values` needs it. A wrong one may take a long download, so check first."""
        from ..export.slider_record import read_slider_record
        from ..export.stored_slider import load_slider
        from ..pipeline.editor import load_editor

        record = read_slider_record(self.slider_directory)
        stop_values = {stop.value for stop in record.stops}
        is_requested = self.exact and (self.model.model or self.adapter)
        if not (is_requested and record.has_exact_frames and any(0 < value < 1 for value in {*values} - stop_values)):
            return load_slider(self.slider_directory, keep_private_metadata=self.keep_private_metadata)
        identity = record.identity
        model = self.model.resolve()
        if (model_name := get_model_info(model.model).name) in MODELS and model_name != identity.model:
            raise UniSliderError(f"The slider was made with model {identity.model}, got {model_name}: pass that model.")
        editor = load_editor(model, self.adapter, identity.axis, lora_scale=identity.lora_scale or 1)
        return load_slider(
            self.slider_directory, editor, distance=self.distance, keep_private_metadata=self.keep_private_metadata
        )


@dataclass(frozen=True, kw_only=True)
class PickCommand(_SavedSliderCommand):
    """Save one full-size frame of a saved slider. It needs no model."""

    value: float
    """0 is the photo, 1 the full edit, and -0.5 to 1.5 goes past them."""
    out: Path
    """A new file that ends in .png, .tif, .jpg or .webp."""

    def run(self) -> None:
        self._check_inputs()
        self.check_output(None, is_single_file=True)
        check_value(self.value, "--value")
        from ..images.encoding import write_image
        from ..pipeline.single_edit import pick

        slider = self._load_slider([self.value])
        check_format_fits(get_image_format(self.out), *slider.request.canvas.size, self.delivery)
        result = pick(slider, self.value, exact=slider.editor is not None)
        write_image(self.out, result.image(), self.delivery)
        print(*result.notes, f"Saved {self.out.absolute()}", sep="\n")


@dataclass(frozen=True, kw_only=True)
class AnimateCommand(_SavedSliderCommand):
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

    def run(self) -> None:
        self._check_arguments()
        from ..export.video import save_animation
        from ..images.geometry import MEGAPIXEL, limit_size_to_area
        from .progress import show_progress

        values = self._get_values()
        slider = self._load_slider(values)
        source_size = slider.path.canvas.size
        is_default_size = self.megapixels is None and not self.delivery.long_side
        max_pixels = MEGAPIXEL * (1 if is_default_size else self.megapixels or math.inf)
        long_side = min(max(limit_size_to_area(source_size, max_pixels)), self.delivery.long_side or MAX_PIXELS)
        delivery = replace(self.delivery, long_side=long_side)
        with show_progress("frame") as callback:
            height, width = save_animation(
                slider, self.out, values, self.fps, delivery=delivery, progress_callback=callback
            )
        notes = list(slider.notes)
        if (height, width) != (size := delivery.get_output_size(*source_size)):
            notes.append(f"H.264 needs even sides, so {size[1]} x {size[0]} lost an edge pixel. Other formats keep it.")
        if is_default_size and size != source_size:
            notes.append(f"Pass --megapixels 0 for the photo's size, {source_size[1]} x {source_size[0]}.")
        elif (self.delivery.long_side or 0) > max(source_size):
            notes.append(f"The photo is {source_size[1]} x {source_size[0]}, and is never enlarged.")
        print(*notes, f"Saved {len(values)} frames of {width} x {height} in {self.out.absolute()}", sep="\n")

    def _check_arguments(self) -> None:
        self._check_inputs()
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

    def _get_values(self) -> list[float]:
        from ..pipeline.animation import eased, make_ping_pong

        if self.seconds is None:
            values = eased(self.frames or DEFAULT_FRAME_COUNT, self.easing)
            return make_ping_pong(values) if self.ping_pong else values
        frame_count = round(self.seconds * self.fps)
        values = eased(frame_count // 2 + 1 if self.ping_pong else frame_count, self.easing)
        return values + values[frame_count - len(values) : 0 : -1]  # with an odd count, the edit shows twice
