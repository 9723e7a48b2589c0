"""The Edit node: a batch of photos at one value."""

import logging
import traceback
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import comfy.model_management
from comfy_api.latest import io
from comfy_execution.utils import get_executing_context
from torch import Tensor

from ..unislider_core.config.fields import check_value
from ..unislider_core.errors import UniSliderError
from ..unislider_core.pipeline.editor import Editor
from ..unislider_core.pipeline.identity import compute_tensor_digest
from ..unislider_core.pipeline.morph_edit import MorphEdit
from ..unislider_core.pipeline.request import EditRequest
from ..unislider_core.pipeline.single_edit import DEFAULT_RENDER_BUDGET, edit, pick_morph_edit
from . import conversions, inputs
from .progress import make_progress_callback

logger = logging.getLogger(__name__)

type MorphEdits = dict[object, MorphEdit]  # by all of a photo's inputs but the value

# Each node's latest execution only, so that memory stays flat: about 6 MB a photo.
_MORPH_EDITS_BY_NODE_ID: dict[str | None, MorphEdits] = {}


class Edit(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.make_schema(
            node_id="UniSliderEdit",
            display_name="UniSlider Edit",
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
                inputs.make_option_input(
                    "amount_is",
                    ["value", "strength"],
                    f"A value takes 1 render a photo on the morph axis, else up to {DEFAULT_RENDER_BUDGET}. "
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
        node_id = context.node_id if (context := get_executing_context()) else None
        execution = _Execution(_MORPH_EDITS_BY_NODE_ID.get(node_id, {}))
        batches = []
        for index in range(list_length):
            # As ComfyUI does for other nodes, a shorter list repeats its last element.
            arguments = {name: values[min(index, len(values) - 1)] for name, values in input_lists.items()}
            batch = conversions.stack_image_batch(execution.edit_batch(**arguments), len(arguments["images"]))
            if len(batch):
                batches.append(batch)
        _MORPH_EDITS_BY_NODE_ID[node_id] = execution.morph_edits
        if execution.first_error and not batches:
            raise execution.first_error
        execution.first_error = None  # its traceback is a reference cycle that holds the model
        return io.NodeOutput(batches, ui={"text": list(dict.fromkeys([*execution.failures, *execution.warnings]))})


@dataclass
class _Execution:
    """The outcome of the photos that one execution of the node has processed so far."""

    previous_morph_edits: MorphEdits
    morph_edits: MorphEdits = field(default_factory=dict)
    image_count: int = 0
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    first_error: Exception | None = None

    def edit_batch(
        self,
        backbone: Editor,
        images: Tensor,
        instruction: str,
        amount: float,
        mask: Tensor | None = None,
        references: Tensor | None = None,
        amount_is: str = "value",
        **options: Any,
    ) -> Iterator[Tensor]:
        """Yield each of `images` edited, and leave out those that fail. The parameters are the node's inputs."""
        editor = backbone
        reference_images = conversions.split_image_batch(references)
        settings = inputs.parse_settings(options)
        is_raw = amount_is == "strength"
        render_count = 1 if is_raw or editor.axis.is_morph else settings.budget or DEFAULT_RENDER_BUDGET
        callback = make_progress_callback(len(images) * render_count)

        def edit_image(image: Tensor, image_mask: Tensor | None) -> Tensor:
            key = None
            if editor.axis.is_morph and not is_raw:
                tensors = [image, *reference_images, *([] if image_mask is None else [image_mask])]
                shapes = tuple(tensor.shape for tensor in tensors)
                digest = compute_tensor_digest(tensor.movedim(0, -1) for tensor in tensors)  # as it is in memory
                key = (weakref.ref(editor), instruction, settings, shapes, digest)
            if morph_edit := self.previous_morph_edits.get(key):
                comfy.model_management.throw_exception_if_processing_interrupted()
                check_value(amount, "amount")
                request = EditRequest.create(editor, image, instruction, settings, image_mask, ())
                result = pick_morph_edit(morph_edit, request, amount)
            else:
                result = edit(
                    editor,
                    image,
                    instruction,
                    amount,
                    settings,
                    raw=is_raw,
                    mask=image_mask,
                    references=reference_images,
                    callback=callback,
                )
            if result.morph_edit:
                self.morph_edits[key] = result.morph_edit
            self.warnings.extend(result.notes)
            return result.picture()

        for image, image_mask in zip(images, conversions.split_mask_batch(mask, len(images)), strict=True):
            self.image_count += 1
            try:
                yield edit_image(conversions.get_single_image(image[None]), image_mask)
            except Exception as error:  # Cancel raises a BaseException, which still stops the node
                self._record_failure(error)

    def _record_failure(self, error: Exception) -> None:
        is_expected = isinstance(error, UniSliderError)
        cause = str(error) if is_expected else f"{type(error).__name__}: {error}"
        self.failures.append(f"Photo {self.image_count} is left out. {cause}")
        logger.warning(self.failures[-1], exc_info=None if is_expected else error)
        if self.first_error is None:
            traceback.clear_frames(error.__traceback__)  # their local variables hold the photo's GPU tensors
            self.first_error = error
