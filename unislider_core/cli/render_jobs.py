"""The three kinds of output of `unislider render`. Each reads its inputs and locks its output before a model loads."""

from torch import Tensor
from tqdm import tqdm

from ..canvas.validation import prepare_mask
from ..config.fields import check_value
from ..errors import UniSliderError
from ..export.batch import open_batch
from ..export.batch_paths import MaskLookup
from ..export.slider_directory import open_staging_directory, write_slider
from ..images.decoding import read_image
from ..images.encoding import write_image
from ..images.formats import ImageFormat, check_format_fits, get_image_format
from ..images.geometry import get_image_size
from ..images.io import read_photo
from ..images.mask_files import read_mask
from ..images.source_image import SourceImage
from ..pipeline.editor import Editor, load_editor
from ..pipeline.model_slider import count_slider_renders, make_slider
from ..pipeline.single_edit import edit
from .progress import show_render_progress
from .render import RenderCommand


def run_render_job(arguments: RenderCommand) -> None:
    if arguments.value is None:
        _render_slider(arguments)
        return
    check_value(arguments.value)
    render = _render_single_file if arguments.writes_single_file else _render_batch
    render(arguments, arguments.value)


def _render_slider(arguments: RenderCommand) -> None:
    image_format = arguments.format or "png"
    with open_staging_directory(arguments.out) as staging_directory:
        source, mask = _read_source(arguments, image_format)
        references = _read_references(arguments)
        editor = _load_editor(arguments)
        with show_render_progress(count_slider_renders(editor, arguments.settings)) as callback:
            slider = make_slider(
                editor,
                source,
                arguments.instruction,
                arguments.settings,
                mask=mask,
                references=references,
                callback=callback,
            )
        page_path = write_slider(slider, staging_directory, arguments.get_inputs(), arguments.format)
    print(*slider.notes, f"Open {page_path.absolute()}", sep="\n")


def _render_single_file(arguments: RenderCommand, value: float) -> None:
    image, notes = _edit_photo(arguments, value)  # frees the source and the mask, before the encoder takes memory
    write_image(arguments.out, image)
    print(*notes, f"Saved {arguments.out.absolute()}", sep="\n")


def _edit_photo(arguments: RenderCommand, value: float) -> tuple[SourceImage, tuple[str, ...]]:
    source, mask = _read_source(arguments, get_image_format(arguments.out))
    references = _read_references(arguments)
    editor = _load_editor(arguments)
    with show_render_progress() as callback:
        result = edit(
            editor,
            source,
            arguments.instruction,
            value,
            arguments.settings,
            mask=mask,
            references=references,
            callback=callback,
        )
    return result.image(), result.notes


def _render_batch(arguments: RenderCommand, value: float) -> None:
    references = _read_references(arguments)
    with open_batch(arguments.photo, arguments.out, arguments.mask) as batch:
        editor = _load_editor(arguments)
        with tqdm(total=len(batch.image_paths), unit="image", disable=None) as bar:
            result = batch.run(
                editor,
                arguments.instruction,
                value,
                arguments.settings,
                references,
                arguments.format or "png",
                arguments.get_inputs(),
                image_callback=lambda processed_count, _: bar.update(processed_count - bar.n),
            )
    print(*result.notes, result.summarize(str(arguments.out.absolute())), sep="\n")
    if result.failures:
        raise UniSliderError(*(f"{name}: {cause}" for name, cause in result.failures.items()))


def _read_source(arguments: RenderCommand, image_format: ImageFormat) -> tuple[SourceImage, Tensor | None]:
    source = read_image(arguments.photo)
    size = get_image_size(source.samples)
    check_format_fits(image_format, *size)
    mask_path = MaskLookup(arguments.mask).find_mask(arguments.photo)
    return source, prepare_mask(read_mask(mask_path), size) if mask_path else None


def _read_references(arguments: RenderCommand) -> list[Tensor]:
    return [read_photo(path) for path in arguments.references]


def _load_editor(arguments: RenderCommand) -> Editor:
    return load_editor(
        arguments.model, arguments.adapter, arguments.axis, lora_scale=arguments.lora_scale, compile=arguments.compile
    )
