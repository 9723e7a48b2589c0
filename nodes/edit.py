"""The Edit node: a batch of photos at one value."""

import logging
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..unislider_core.errors import NoChangeError, UniSliderError
from ..unislider_core.pipeline.editor import Editor
from ..unislider_core.pipeline.single_edit import DEFAULT_RENDER_BUDGET, edit
from . import conversions, inputs
from .progress import make_progress_callback

logger = logging.getLogger(__name__)


class Edit(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="UniSliderEdit",
            display_name="UniSlider Edit",
            category=inputs.CATEGORY,
            description="Edits each photo to the same value, so that all of them look equally edited.",
            is_input_list=True,
            inputs=[
                inputs.make_backbone_input(),
                io.Image.Input("images", tooltip="A photo, a batch, or a list of photos of different sizes."),
                inputs.make_instruction_input(),
                inputs.make_value_input("amount", default=0.6),
                inputs.make_seed_input(),
                inputs.make_mask_input(),
                inputs.make_references_input(),
                io.Combo.Input(
                    "amount_is",
                    options=["value", "strength"],
                    optional=True,
                    advanced=True,
                    tooltip=f"A value is solved for each photo in at most {DEFAULT_RENDER_BUDGET} renders. "
                    "A raw strength takes one.",
                ),
                *map(inputs.make_setting_input, (*inputs.RENDER_SETTING_NAMES, "spacing", "auto_mask")),
            ],
            outputs=[io.Image.Output("images", is_output_list=True)],
        )

    @classmethod
    def execute(cls, **input_lists: list[Any]) -> io.NodeOutput:
        """Take whole lists, so that a failed photo of a list does not discard the others, and has its own number."""
        list_length = max(map(len, input_lists.values())) if input_lists["images"] else 0
        report = _BatchReport()
        batches = []
        for index in range(list_length):
            # As ComfyUI does for other nodes, a shorter list repeats its last element.
            arguments = {name: values[min(index, len(values) - 1)] for name, values in input_lists.items()}
            batches.append(conversions.stack_image_batch(_edit_batch(report, **arguments), len(arguments["images"])))
        if report.first_error is not None and report.failure_count == report.image_count:
            raise report.first_error
        return io.NodeOutput(batches, ui={"text": list(dict.fromkeys([*report.failure_notes, *report.notes]))})


@dataclass
class _BatchReport:
    """The outcome of the photos that one execution of the node has processed so far."""

    image_count: int = 0
    failure_notes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    first_error: Exception | None = None  # `NoChangeError` never fails the node, so it is not stored

    @property
    def failure_count(self) -> int:
        return len(self.failure_notes)

    def record_failure(self, error: Exception) -> None:
        """Record that the latest photo raised `error`."""
        is_expected = isinstance(error, UniSliderError)
        cause = str(error) if is_expected else f"{type(error).__name__}: {error}"
        note = f"Photo {self.image_count} is unchanged. {cause}"
        logger.warning(note, exc_info=None if is_expected else error)
        self.failure_notes.append(note)
        if self.first_error is None and not isinstance(error, NoChangeError):
            traceback.clear_frames(error.__traceback__)  # their local variables hold the photo's GPU tensors
            self.first_error = error


def _edit_batch(
    report: _BatchReport,
    backbone: Editor,
    images: Tensor,
    instruction: str,
    amount: float,
    mask: Tensor | None = None,
    references: Tensor | None = None,
    amount_is: str = "value",
    **options: Any,
) -> Iterator[Tensor]:
    """Yield each of `images` edited, or unchanged if its edit fails. The other parameters are the node's inputs."""
    editor = backbone
    reference_images = conversions.split_image_batch(references)
    settings = inputs.parse_settings(options)
    is_raw = amount_is == "strength"
    callback = make_progress_callback(len(images) * (1 if is_raw else settings.budget or DEFAULT_RENDER_BUDGET))
    for image, image_mask in zip(images, conversions.split_mask_batch(mask, len(images)), strict=True):
        report.image_count += 1
        source_image = conversions.get_single_image(image[None])
        try:
            result = edit(
                editor,
                source_image,
                instruction,
                amount,
                settings,
                raw=is_raw,
                mask=image_mask,
                references=reference_images,
                callback=callback,
            )
            output_image = result.picture()
        except Exception as error:  # Cancel raises a BaseException, which still stops the node
            report.record_failure(error)
            yield source_image
        else:
            report.notes.extend(result.notes)
            yield output_image
