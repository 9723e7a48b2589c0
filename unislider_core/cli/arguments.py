"""The arguments that several subcommands share."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..config.delivery import DeliverySettings
from ..config.fields import make_field
from ..config.settings import ModelSettings
from ..errors import UniSliderError
from ..images.formats import IMAGE_SUFFIXES, ImageFormat, check_format_fits, get_image_format
from ..storage.files import check_file_is_new


@dataclass(frozen=True)
class OptionalModelSettings(ModelSettings):
    model: str | None = make_field(None, ModelSettings.__dataclass_fields__["model"].metadata["help"])  # type: ignore[assignment]

    def resolve(self, default_model: str = ModelSettings.model) -> ModelSettings:
        return ModelSettings(**asdict(replace(self, model=self.model or default_model)))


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

    def check_output(self, image_format: ImageFormat | None, is_single_file: bool) -> None:
        if is_single_file:
            check_file_is_new(self.out)
            if image_format not in (None, get_image_format(self.out)):
                raise UniSliderError(f"--format {image_format} does not match the suffix of --out {self.out}.")
            image_format = get_image_format(self.out)
        check_format_fits(image_format or "png", 1, 1, self.delivery)
