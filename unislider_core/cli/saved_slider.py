"""`unislider pick` and `unislider animate`, which take frames from a saved slider."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from ..config.choices import EasingName
from ..config.fields import check_value, make_field, validate_value
from ..config.limits import MAX_ANIMATION_FRAMES, MAX_PIXELS
from ..config.model_registry import MODELS, get_model_info
from ..config.settings import ModelSettings
from ..errors import UniSliderError
from ..images.formats import check_format_fits, check_video_options, get_image_format
from ..storage.files import check_file_exists, check_file_is_new

if TYPE_CHECKING:
    from ..pipeline.slider import Slider


@dataclass(frozen=True)
class _OptionalModelSettings(ModelSettings):
    model: str | None = make_field(None, "The model that the slider was made with, for exact frames.")  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class _SavedSliderCommand:
    slider_directory: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="SLIDER_DIRECTORY")]
    """A directory that `unislider render`, `unislider morph` or the Save node wrote."""
    model: _OptionalModelSettings
    """The model that the slider was made with."""
    adapter: Path | None = None
    """The adapter or LoRA that the slider was made with."""
    distance: str | None = None
    """Permits the slider's recorded distance, if it is your own class or not the model's default."""
    exact: bool = True
    """With --model or --adapter, the model renders the frames between stops. Otherwise they are morphs."""

    def _check_paths(self, output_path: Path) -> None:
        check_file_exists(self.slider_directory, "Slider directory")
        if self.adapter:
            check_file_exists(self.adapter, "--adapter")
        check_file_is_new(output_path)

    def _load_slider(self, values: list[float]) -> "Slider":
        """Load the model only if one of `values` needs it. A wrong one may take a long download, so check first."""
        from ..export.slider_record import read_slider_record
        from ..export.stored_slider import load_slider
        from ..pipeline.editor import load_editor

        record = read_slider_record(self.slider_directory)
        stop_values = {stop.value for stop in record.stops}
        is_requested = self.exact and (self.model.model or self.adapter)
        if not (is_requested and record.has_exact_frames and any(0 < value < 1 for value in {*values} - stop_values)):
            return load_slider(self.slider_directory)
        identity = record.identity
        model = ModelSettings(**asdict(replace(self.model, model=self.model.model or ModelSettings.model)))
        if (model_name := get_model_info(model.model).name) in MODELS and model_name != identity.model:
            raise UniSliderError(f"The slider was made with model {identity.model}, got {model_name}: pass that model.")
        editor = load_editor(model, self.adapter, identity.axis, lora_scale=identity.lora_scale or 1)
        return load_slider(self.slider_directory, editor, distance=self.distance)


@dataclass(frozen=True, kw_only=True)
class PickCommand(_SavedSliderCommand):
    """Save one full-size frame of a saved slider. It needs no model."""

    value: float
    """0 is the photo, 1 the full edit, and -0.5 to 1.5 goes past them."""
    out: Path
    """A new file that ends in .png, .tif, .jpg or .webp."""

    def run(self) -> None:
        self._check_paths(self.out)
        image_format = get_image_format(self.out)
        check_value(self.value, "--value")
        from ..images.encoding import write_image
        from ..pipeline.single_edit import pick
        from .progress import show_render_progress

        slider = self._load_slider([self.value])
        check_format_fits(image_format, *slider.request.canvas.size)
        with show_render_progress() as callback:
            result = pick(slider, self.value, exact=slider.editor is not None, callback=callback)
        write_image(self.out, result.image())
        print(*result.notes, f"Saved {self.out.absolute()}", sep="\n")


@dataclass(frozen=True, kw_only=True)
class AnimateCommand(_SavedSliderCommand):
    """Render a video of a saved slider, from the photo to the full edit."""

    out: Path
    """A new file that ends in .mp4, .gif or .webp."""
    frames: int = 48
    """The number of frames from the photo to the edit."""
    easing: EasingName = "ease in and out"
    """How the value changes over time."""
    ping_pong: bool = False
    """Return to the photo, for a loop. It takes no more renders."""
    fps: float = 24
    """Frames per second."""
    megapixels: float = 1
    """The largest size of a frame. 0 is the photo's size."""

    def run(self) -> None:
        self._check_paths(self.out)
        check_video_options(self.out, self.fps)
        validate_value("--frames", self.frames, int, 2, MAX_ANIMATION_FRAMES)
        validate_value("--megapixels", self.megapixels, float, 0, MAX_PIXELS // 10**6)
        from ..export.video import write_video
        from ..pipeline.animation import eased, render_video_frames
        from .progress import show_render_progress

        values = eased(self.frames, self.easing)
        slider = self._load_slider(values)
        with show_render_progress(self.frames) as callback:
            frames = render_video_frames(slider, values, self.ping_pong, self.megapixels, callback)
        write_video(self.out, frames, self.fps)
        print(*slider.notes, f"Saved {len(frames)} frames in {self.out.absolute()}", sep="\n")
