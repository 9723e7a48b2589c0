"""`unislider morph`: a slider from a photo and its edit by any editor."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from ..config.fields import check_value
from ..config.settings import Settings
from ..errors import UniSliderError
from ..images.formats import ImageFormat, check_format_fits, get_image_format
from ..storage.files import check_file_exists
from .arguments import OutputArguments

if TYPE_CHECKING:
    from ..pipeline.slider import Slider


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

    source: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="SOURCE")]
    edited: Annotated[tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="EDITED [EDITED ...]")]
    value: float | None = None
    frames: int = Settings.frames
    mask: Path | None = None
    format: ImageFormat | None = None
    auto_mask: bool = Settings.auto_mask

    def run(self) -> None:
        self._check_arguments()
        from ..export.slider_directory import open_staging_directory, write_slider
        from ..images.encoding import write_image
        from ..pipeline.single_edit import pick

        if self.value is None:
            with open_staging_directory(self.out) as staging_directory:
                slider = self._make_slider(self.format or "png")
                inputs = {"photo": self.source, "edited": self.edited, "mask": self.mask}
                page_path = write_slider(slider, staging_directory, inputs, self.format, self.delivery)
            print(*slider.notes, f"Open {page_path.absolute()}", sep="\n")
        else:
            slider = self._make_slider(get_image_format(self.out))
            write_image(self.out, pick(slider, self.value).image(), self.delivery)
            print(*slider.notes, f"Saved {self.out.absolute()}", sep="\n")

    def _check_arguments(self) -> None:
        if not self.edited:
            raise UniSliderError("Pass the photo and its edit: unislider morph SOURCE EDITED --out DIRECTORY.")
        for name, path in [("Photo", self.source), *(("Edited image", path) for path in self.edited)]:
            check_file_exists(path, name)
        if self.mask:
            check_file_exists(self.mask, "--mask")
        if self.value is not None:
            check_value(self.value, "--value")
        elif self.writes_single_file:
            raise UniSliderError(f"--out {self.out} names one image: pass --value, or a directory.")
        self.check_output(self.format, self.value is not None)

    def _make_slider(self, image_format: ImageFormat) -> "Slider":
        from ..images.decoding import read_image
        from ..images.geometry import get_image_size
        from ..images.mask_files import read_mask
        from ..pipeline.morph_slider import make_morph_slider

        settings = Settings(frames=self.frames, auto_mask=self.auto_mask)
        source = read_image(self.source, keep_private_metadata=self.keep_private_metadata)
        check_format_fits(image_format, *get_image_size(source.samples), self.delivery)
        mask = read_mask(self.mask) if self.mask else None
        return make_morph_slider(source, [read_image(path) for path in self.edited], settings, mask=mask)
