"""The options for writing a result. Each field defines a flag, a node input and their help."""

from dataclasses import dataclass

from .fields import make_field, validate_fields


@dataclass(frozen=True)
class DeliverySettings:
    """The size, compression and colour space of a written image. Each field's `help` metadata describes it.

    Raises:
        UniSliderError: A field has an invalid type or value.
    """

    long_side: int | None = make_field(
        None, "Scale a larger result down so that its longer side has this many pixels. Default: full size.", 1, 100_000
    )
    quality: int | None = make_field(
        None, "Quality of a JPEG or WebP result. Default: 95 for JPEG, and lossless for WebP.", 1, 100
    )
    srgb: bool = make_field(False, "Convert the result to sRGB and embed that profile, in place of the source's.")

    def __post_init__(self) -> None:
        validate_fields(self)

    def get_output_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width at which an image of `height` and `width` is written."""
        scale = min(1, self.long_side / max(height, width)) if self.long_side else 1
        return max(1, round(scale * height)), max(1, round(scale * width))
