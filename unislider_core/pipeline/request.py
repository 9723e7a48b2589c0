"""A validated edit request: the canvas, the instruction and the resolved settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..axes.context import SamplingContext
from ..backbones.base import Backbone
from ..canvas.canvas import Canvas, preprocess_image
from ..canvas.crop import Crop
from ..canvas.validation import ImageInput, MaskInput, prepare_image, prepare_mask, prepare_source_image
from ..config.limits import MAX_REFERENCES
from ..config.settings import Settings
from ..errors import UniSliderError
from ..images.geometry import get_image_size
from .editor import Editor

MAX_REFERENCE_MEGAPIXELS = 1


@dataclass(frozen=True, eq=False)
class EditRequest:
    """Plain data: it holds no model, and no tensor on the device."""

    canvas: Canvas
    instruction: str
    reference_images: tuple[Tensor, ...]  # each [1, 3, h, w]
    settings: Settings

    @classmethod
    def create(
        cls,
        editor: Editor,
        source_image: ImageInput,
        instruction: str,
        settings: Settings,
        mask: MaskInput | None,
        references: Sequence[ImageInput],
    ) -> Self:
        """Validate the arguments and prepare the model's inputs. No network runs.

        Raises:
            UniSliderError: If an argument has an invalid type, shape or range, or is past a limit.
        """
        if not isinstance(instruction, str):
            raise UniSliderError(f"instruction must be a string, got {type(instruction).__name__}.")
        check_settings(settings)
        if len(references) > MAX_REFERENCES:
            raise UniSliderError(f"references holds {len(references)} images, past the limit of {MAX_REFERENCES}.")
        backbone = editor.backbone
        instruction = editor.normalize_instruction(instruction)
        settings = editor.resolve_settings(settings)
        source_image = prepare_source_image(source_image, "The source image")
        reference_megapixels = min(MAX_REFERENCE_MEGAPIXELS, settings.megapixels)
        reference_images = tuple(
            preprocess_image(prepare_image(reference, f"references[{index}]"), reference_megapixels)
            for index, reference in enumerate(references)
        )
        mask = None if mask is None else prepare_mask(mask, get_image_size(source_image.samples))
        canvas = Canvas.create(
            source_image, mask, settings, backbone.info.min_megapixels, backbone.model_manager.device
        )
        return cls(canvas, instruction, reference_images, settings)

    def prepare_sampling_context(self, backbone: Backbone, crop: Crop | None = None) -> SamplingContext:
        """Encode the instruction and the images for `crop`, by default the canvas's first."""
        crop = crop or self.canvas.crops[0]
        conditioning = backbone.prepare_conditioning([crop.model_input, *self.reference_images], self.instruction)
        latent_mask = crop.working_mask.latent_mask if crop.working_mask else None
        return SamplingContext.create(
            backbone, crop.model_input, conditioning, self.settings.seed, self.settings.schedule, latent_mask
        )


def check_settings(settings: Settings) -> None:
    if not isinstance(settings, Settings):
        raise UniSliderError(f"settings must be a Settings object, got {type(settings).__name__}.")
