"""Running the checked commands. Each reads its inputs and locks its output before a model loads."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor
from tqdm import tqdm

from ..batch.paths import MaskLookup, check_is_not_saved_slider
from ..batch.photo_editor import PhotoFile, resolve_auto
from ..batch.record import BatchOutput
from ..batch.run import open_batch
from ..canvas.validation import prepare_mask
from ..config.limits import MAX_PIXELS
from ..config.model_registry import MODELS, get_model_info
from ..config.settings import Settings
from ..errors import UniSliderError
from ..export.edit_record import EditRecord
from ..export.slider_directory import open_staging_directory, write_slider
from ..export.slider_figures import PAGE_FILE_NAME
from ..export.slider_record import read_slider_record
from ..export.stored_slider import load_slider
from ..export.video import save_animation
from ..images.decoding import read_image
from ..images.encoding import write_image
from ..images.formats import check_format_fits, get_image_format
from ..images.geometry import MEGAPIXEL, get_image_size, limit_size_to_area
from ..images.io import read_photo
from ..images.source_image import SourceImage
from ..pipeline.animation import eased
from ..pipeline.editor import load_editor
from ..pipeline.model_slider import make_slider
from ..pipeline.morph_slider import make_morph_slider
from ..pipeline.progress import ProgressCallback
from ..pipeline.single_edit import EditResult, pick
from ..pipeline.slider import Slider
from .commands import AnimateCommand, MorphCommand, OutputArguments, PickCommand, RenderCommand, SavedSliderArguments
from .settings_from import apply_stored_settings, create_photo_editor, load_command_editor


def run_job(command: OutputArguments, arguments: list[str]) -> None:
    """Run `command`, which was parsed from `arguments`."""
    match command:
        case RenderCommand():
            _run_render(*apply_stored_settings(command, arguments))
        case MorphCommand(value=None):
            inputs = {"photo": command.source, "edited": command.edited, "mask": command.mask}
            _save_slider(command, partial(_make_morph_slider, command), inputs)
        case MorphCommand(value=float(value)):
            slider = _make_morph_slider(command)
            _save_image(command, replace(pick(slider, value), notes=slider.notes))
        case PickCommand():
            slider = _load_slider(command, [command.value])
            check_format_fits(get_image_format(command.out), command.delivery, slider.path.canvas.size)
            _save_image(command, pick(slider, command.value, exact=slider.editor is not None))
        case AnimateCommand():
            _run_animate(command)


def _run_render(command: RenderCommand, record: EditRecord | None) -> None:
    """`record` is that of `--settings-from`."""
    check_is_not_saved_slider(command.photo)
    inputs = {name: getattr(command, name) for name in ("photo", "mask", "references", "adapter")}
    inputs |= asdict(command.model.resolve())
    if record and not command.model.model:
        inputs["model"] = record.inputs.get("model", record.identity.model)
    if command.value is None:
        _save_slider(command, partial(_render_slider, command, record), inputs)
    elif command.writes_single_file:
        _save_image(command, _edit_photo(command, record, command.value))
    else:
        output = BatchOutput(command.value, command.format, command.delivery, command.keep_private_metadata)
        with open_batch(command.photo, command.out, command.mask, output) as batch:
            photo_editor = create_photo_editor(command, record, batch.log.record)
            with _show_progress("image") as callback:
                result = batch.run(photo_editor, command.review_page, inputs, image_callback=callback)
        print(*result.notes, result.summarize(str(command.out.absolute())), sep="\n")
        if result.failures:
            raise UniSliderError(*(f"{name}: {cause}" for name, cause in result.failures.items()))


def _render_slider(command: RenderCommand, record: EditRecord | None) -> Slider:
    _, source, mask = _read_photo(command, command.photo)
    references = [read_photo(path) for path in command.references]
    editor, settings = resolve_auto(load_command_editor(command, record), command.settings, record)
    with _show_progress("render") as callback:
        return make_slider(
            editor, source, command.instruction, settings, mask=mask, references=references, progress_callback=callback
        )


def _edit_photo(command: RenderCommand, record: EditRecord | None, value: float) -> EditResult:
    photo, source, mask = _read_photo(command, command.photo)
    photo_editor = create_photo_editor(command, record)
    with _show_progress("render") as callback:
        return photo_editor.edit(photo, source, mask, value, progress_callback=callback)


def _make_morph_slider(command: MorphCommand) -> Slider:
    settings = Settings(frames=command.frames, auto_mask=command.auto_mask)
    _, source, mask = _read_photo(command, command.source)
    return make_morph_slider(source, [read_image(path) for path in command.edited], settings, mask=mask)


def _run_animate(command: AnimateCommand) -> None:
    frame_count = command.frame_count
    values = eased(frame_count // 2 + 1 if command.ping_pong else frame_count, command.easing)
    values += values[frame_count - len(values) : 0 : -1]  # the return. With an odd count, the edit shows twice.
    slider = _load_slider(command, values)
    source_size = slider.path.canvas.size
    is_default_size = command.megapixels is None and not command.delivery.long_side
    max_pixels = MEGAPIXEL * (1 if is_default_size else command.megapixels or math.inf)
    long_side = min(max(limit_size_to_area(source_size, max_pixels)), command.delivery.long_side or MAX_PIXELS)
    delivery = replace(command.delivery, long_side=long_side)
    with _show_progress("frame") as callback:
        height, width = save_animation(
            slider, command.out, values, command.fps, delivery=delivery, progress_callback=callback
        )
    warnings = list(slider.notes)
    if (height, width) != (size := delivery.get_output_size(*source_size)):
        warnings.append(f"H.264 needs even sides, so {size[1]} x {size[0]} lost an edge pixel. Other formats keep it.")
    if is_default_size and size != source_size:
        warnings.append(f"Pass --megapixels 0 for the photo's size, {source_size[1]} x {source_size[0]}.")
    elif (command.delivery.long_side or 0) > max(source_size):
        warnings.append(f"The photo is {source_size[1]} x {source_size[0]}, and is never enlarged.")
    print(*warnings, f"Saved {len(values)} frames of {width} x {height} in {command.out.absolute()}", sep="\n")


def _read_photo(command: RenderCommand | MorphCommand, path: Path) -> tuple[PhotoFile, SourceImage, Tensor | None]:
    photo = PhotoFile.create(path, MaskLookup(command.mask).find_mask(path))
    source, mask = photo.read(command.keep_private_metadata)
    size = get_image_size(source.samples)
    image_format = command.format if command.value is None else get_image_format(command.out)
    check_format_fits(image_format, command.delivery, size)
    return photo, source, None if mask is None else prepare_mask(mask, size)


def _load_slider(command: SavedSliderArguments, values: list[float]) -> Slider:
    """Load the model only if one of `values` needs it. A wrong one may take a long download, so check first."""
    record = read_slider_record(command.slider_directory)
    identity = record.identity
    new_values = {*values} - {stop.value for stop in record.stops}
    is_requested = command.exact and (command.model.model or command.adapter)
    editor = None
    if is_requested and record.has_exact_frames and any(0 < value < 1 for value in new_values):
        model = command.model.resolve()
        if (model_name := get_model_info(model.model).name) in MODELS and model_name != identity.model:
            raise UniSliderError(f"The slider was made with model {identity.model}, got {model_name}: pass that model.")
        editor = load_editor(model, command.adapter, identity.axis, lora_scale=identity.lora_scale or 1)
    return load_slider(
        command.slider_directory, editor, distance=command.distance, keep_private_metadata=command.keep_private_metadata
    )


def _save_slider(
    command: RenderCommand | MorphCommand, create_slider: Callable[[], Slider], inputs: Mapping[str, Any]
) -> None:
    with open_staging_directory(command.out) as staging_directory:
        slider = create_slider()
        write_slider(slider, staging_directory, inputs, command.format, command.delivery)
    print(*slider.notes, f"Open {command.out.absolute() / PAGE_FILE_NAME}", sep="\n")


def _save_image(command: OutputArguments, result: EditResult) -> None:
    image = result.image()
    warnings = result.notes
    del result  # frees the source, before the encoder takes memory
    write_image(command.out, image, command.delivery)
    print(*warnings, f"Saved {command.out.absolute()}", sep="\n")


@contextmanager
def _show_progress(unit: str) -> Iterator[ProgressCallback]:
    """The bar is hidden unless stderr is a terminal."""
    with tqdm(unit=unit, disable=None) as bar:

        def update_bar(count: int, total: int) -> None:
            bar.total = total
            bar.update(count - bar.n)

        yield update_bar
        bar.total = bar.n
