"""Detail restoration at full size, on photos 3.5 times the working size and edits computed by code."""

from functools import cache, partial

import pytest
import torch
import torchvision.transforms.v2.functional as TF
from PIL import ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from tests.support.devices import DEVICES
from tests.support.paths import REPOSITORY_ROOT
from tests.support.references import resize_image
from tests.support.synthetic_edits import add_vignette, draw_wires, make_scripted_editor, paint_patch, pixelate
from unislider_core import Settings, edit, read_photo
from unislider_core.canvas.canvas import Canvas
from unislider_core.canvas.composition import Tile, compose_tiles
from unislider_core.canvas.detail import DetailRestorer
from unislider_core.canvas.drift import warp_affine
from unislider_core.images.geometry import MEGAPIXEL, Box, resize
from unislider_core.images.source_image import SourceImage

SIZE = (448, 672)
WORKING_SIZE = (128, 192)
MEGAPIXELS = 128 * 192 / MEGAPIXEL
TEXT_BOX = Box(112, 140, 336, 532)
WORD_BOX = Box(182, 196, 217, 336)
FACE_BOX = Box(140, 336, 350, 560)
WORKING_PATCH = Box(45, 70, 80, 120)


def blur(image, sigma):
    return torch.from_numpy(gaussian_filter(image.numpy(), sigma, mode="mirror", radius=3 * sigma, axes=(-2, -1)))


def scale_channels(image, *gains):
    return (image * torch.tensor(gains)[:, None, None]).clamp(0, 1)


REDACTIONS = {
    **{f"pixelate {side}": partial(pixelate, block_side=side) for side in (6, 8, 12, 32)},
    **{f"blur {sigma}": partial(blur, sigma=sigma) for sigma in (4, 7, 14)},
    "fill": lambda image: torch.full_like(image, 0.9),
    "black bar": torch.zeros_like,
}
TONE_CHANGES = {  # each with the largest error, relative to that without detail
    "night": (lambda image: scale_channels(image**2.2, 0.25, 0.3, 0.5), 0.35),
    "sepia": (lambda image: scale_channels(TF.rgb_to_grayscale(image, 3), 1.15, 0.95, 0.7), 0.1),
    "black and white": (lambda image: TF.rgb_to_grayscale(image, 3), 0.1),
    "fog": (lambda image: 0.3 * image + 0.6, 0.1),
    "contrast": (lambda image: TF.adjust_contrast(image, 1.4), 0.15),
}


@cache
def read_texture(name="life"):
    return read_photo(REPOSITORY_ROOT / f"photos/{name}.jpg")[:, 400:848, 200:872].contiguous()


@cache
def draw_card(font_size=22, text_level=30, card_level=235):
    image = TF.to_pil_image(read_texture())
    draw = ImageDraw.Draw(image)
    draw.rectangle((90, 70, 580, 380), fill=(card_level,) * 3)
    for top in range(90, 350, 33):
        text = "4929 1857 3306 7741 08/29 CVV 513 0462 9918 2750 6634"[top % 7 :][: 800 // font_size]
        draw.text((110, top), text, fill=(text_level,) * 3, font=ImageFont.load_default(font_size))
    return TF.pil_to_tensor(image) / 255


@cache
def read_face():
    return resize_image(read_photo(REPOSITORY_ROOT / "photos/astronaut.jpg"), 1024, 1024)[:, :448, :672].contiguous()


REDACTED_SUBJECTS = {
    "text": (draw_card, TEXT_BOX),
    "small text": (partial(draw_card, font_size=13), TEXT_BOX),
    "faint text": (partial(draw_card, text_level=220), TEXT_BOX),
    "one word on white": (partial(draw_card, card_level=255), WORD_BOX),
    "face": (read_face, FACE_BOX),
}


def downscale(image):
    return resize(image[None], WORKING_SIZE).clamp(0, 1)


def quantize(image):
    return (255 * image.clamp(0, 1)).round() / 255


@cache
def prepare_source(source):
    canvas = Canvas.create(SourceImage(source), None, Settings(megapixels=MEGAPIXELS), MEGAPIXELS)
    return canvas, DetailRestorer.create(canvas.model_input)


def compose(source, frame, detail=True):
    canvas, restorer = prepare_source(source)
    frame = quantize(frame)
    transfer = restorer.estimate_transfer(frame) if detail else None
    return quantize(compose_tiles(canvas, [Tile(frame, detail_transfer=transfer)]).to_srgb())


def render_edit(editor, source, edit_fn, **options):
    """Return the full-size result of a model whose frame is `edit_fn` of the VAE's reconstruction of `source`."""
    scripted_editor = make_scripted_editor(editor, lambda image, strength: image.lerp(edit_fn(image), strength))
    settings = Settings(megapixels=MEGAPIXELS, distance="rmse", **options)
    return quantize(edit(scripted_editor, source, "Add fog", 1, settings).picture())


def apply_in_box(image, edit_fn, box):
    result = image.clone()
    box.crop(result).copy_(box.crop(edit_fn(image)))
    return result


def extract_detail(image):
    return image - resize(downscale(image), SIZE)[0]


def correlate_detail(image, source, box):
    details = torch.stack([box.crop(extract_detail(each)).flatten() for each in (image, source)])
    return float(details.corrcoef()[0, 1].nan_to_num())


def measure_share(image, signal):
    """Return the least-squares coefficient of `signal` in `image`."""
    return float((image * signal).sum() / signal.square().sum())


@pytest.mark.parametrize("redaction", REDACTIONS)
@pytest.mark.parametrize("subject", REDACTED_SUBJECTS)
def test_redacted_detail_is_not_restored(subject, redaction):
    make_source, box = REDACTED_SUBJECTS[subject]
    source = make_source()
    frame = downscale(apply_in_box(source, REDACTIONS[redaction], box))
    restored, plain = (correlate_detail(compose(source, frame, detail), source, box) for detail in (True, False))
    assert restored < plain + 0.05


def test_detail_is_restored_around_a_redaction():
    source = draw_card()
    result = compose(source, downscale(apply_in_box(source, REDACTIONS["blur 7"], WORD_BOX)))
    assert correlate_detail(result, source, Box(280, 140, 350, 532)) > 0.98


@pytest.mark.parametrize("auto_mask", [True, False])
@pytest.mark.parametrize("redact", [partial(pixelate, block_side=3), partial(blur, sigma=2)], ids=["pixelate", "blur"])
def test_redacted_detail_is_not_restored_after_the_vae(editor, redact, auto_mask):
    source = draw_card()

    def edit_fn(image):  # the patch lifts the edit above the miniature VAE's large error
        return paint_patch(apply_in_box(image, redact, TEXT_BOX.rescale(SIZE, WORKING_SIZE)), Box(0, 0, 16, 100))

    restored, plain = (
        render_edit(editor, source, edit_fn, detail=detail, auto_mask=auto_mask) for detail in (True, False)
    )
    assert correlate_detail(restored, source, TEXT_BOX) < correlate_detail(plain, source, TEXT_BOX) + 0.05


@pytest.mark.parametrize("name", TONE_CHANGES)
def test_detail_follows_a_change_of_tone(name):
    edit_fn, max_relative_error = TONE_CHANGES[name]
    source = read_texture()
    expected = edit_fn(source)
    restored, plain = (compose(source, downscale(expected), detail) for detail in (True, False))
    assert restored.dist(expected) < max_relative_error * plain.dist(expected)


@pytest.mark.parametrize("name", TONE_CHANGES)
def test_detail_follows_a_change_of_tone_after_the_vae(editor, name):
    edit_fn, _ = TONE_CHANGES[name]
    # "life" clips under contrast. It is too grey for black and white to show above the miniature VAE's error.
    source = read_texture("aitzgorri" if name == "black and white" else "life")
    result = render_edit(editor, source, edit_fn)
    assert measure_share(extract_detail(result), extract_detail(edit_fn(source))) > (0.75 if name == "night" else 0.9)


@pytest.mark.parametrize(("shift", "misalignment"), [(0.5, 0), (0.5, 0.25), (0.25, 0.25)])
def test_detail_survives_a_subpixel_resampling(shift, misalignment):
    source = read_texture()
    motion = torch.tensor([2 * shift / WORKING_SIZE[1], 2 * shift / WORKING_SIZE[0], 0, 0])
    source_shift = round(3.5 * (shift - misalignment))
    frame = warp_affine(downscale(source.roll((source_shift, source_shift), (1, 2))), motion)
    result = compose(source, 0.98 * frame + 0.02)
    assert measure_share(extract_detail(result), extract_detail(source)) > 0.85


@pytest.mark.parametrize("level", [0.05, 0.9])
@pytest.mark.parametrize("photo_name", ["life", "aitzgorri"])
def test_removed_wires_are_not_restored(photo_name, level):
    background = read_texture(photo_name)
    source = draw_wires(background, level)
    restored, plain = (compose(source, downscale(background), detail) for detail in (True, False))
    assert measure_share(restored - plain, extract_detail(source - background)) < 0.05


@pytest.mark.parametrize("level", [0.05, 0.9])
def test_removed_wires_are_not_restored_after_the_vae_and_auto_mask(editor, level):
    background = read_texture("aitzgorri")
    source = draw_wires(background, level)
    frames = []
    render_edit(editor, background, lambda image: frames.append(image) or image * 0.5)
    result = render_edit(editor, source, lambda image: paint_patch(frames[0], WORKING_PATCH))
    assert measure_share(result - background, source - background) < 0.06


def test_removed_outline_leaves_no_trace():
    source = torch.full((3, *SIZE), 0.8)
    FACE_BOX.crop(source).fill_(0.1)
    source[:, :, 300:320] = 0.2
    expected = torch.full_like(source, 0.8)
    expected[:, :, 300:320] = 0.2
    result = compose(source, downscale(expected))
    assert (result - expected)[:, :, 330:].abs().max() < 2.5 / 255


@pytest.mark.parametrize(
    "edit_fn",
    [
        lambda image: TF.adjust_contrast(image, 1.1),
        lambda image: TF.adjust_saturation(image, 0.85),
        lambda image: image + 0.012 * torch.randn(WORKING_SIZE, generator=torch.Generator().manual_seed(0)),
        lambda image: add_vignette(image, 0.15),
    ],
    ids=["contrast", "saturation", "grain", "vignette"],
)
def test_global_change_with_a_local_edit_survives_auto_mask(editor, source_image, edit_fn):
    source = resize_image(source_image, *SIZE)
    local_only = render_edit(editor, source, partial(paint_patch, box=WORKING_PATCH), auto_mask=False)
    actual, expected = (
        render_edit(editor, source, lambda image: edit_fn(paint_patch(image, WORKING_PATCH)), auto_mask=auto_mask)
        for auto_mask in (True, False)
    )
    assert measure_share(actual - local_only, expected - local_only) > 0.8


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(64, 64), (67, 101)])
def test_unchanged_frame_has_the_identity_as_its_transfer(size, device):
    base = resize(read_texture()[None], size).to(device)
    transfer = DetailRestorer.create(base).estimate_transfer(base).cpu()
    assert (transfer - torch.eye(3).flatten()[:, None, None]).abs().max() < 0.01


@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_flat_image_or_empty_weights_give_a_finite_transfer(level):
    flat, textured = torch.full((1, 3, *WORKING_SIZE), level), downscale(read_texture())
    for base, frame in [(flat, flat), (flat, textured), (textured, flat)]:
        for weights in (None, torch.zeros(1, 1, *WORKING_SIZE)):
            assert DetailRestorer.create(base, weights).estimate_transfer(frame).isfinite().all()
