import shutil

import pytest
import torch
import torch.nn.functional as F

from tests.support.devices import DEVICES
from tests.support.known_motion import (
    change_tone,
    compute_psnr,
    make_identity_grid,
    make_moving_pair,
    make_relit_pair,
    render_morph,
    warp_image,
)
from tests.support.paths import REPOSITORY_ROOT
from unislider_core import read_photo
from unislider_core.correspondence.estimation import estimate_correspondence
from unislider_core.correspondence.matching import load_patch_matcher
from unislider_core.correspondence.offsets import compute_offsets
from unislider_core.distances import dinov2
from unislider_core.distances.registry import load_distance
from unislider_core.errors import UniSliderError
from unislider_core.model_manager import ModelManager
from unislider_core.storage.hub import download_snapshot


@pytest.fixture(scope="module")
def matcher(cpu_model_manager):
    return load_patch_matcher(cpu_model_manager)


@pytest.fixture(params=["with_matcher", "without_matcher"])
def optional_matcher(request):
    return request.getfixturevalue("matcher") if request.param == "with_matcher" else None


def load_photo(name, size=(144, 192)):
    return F.interpolate(
        read_photo(REPOSITORY_ROOT / f"photos/{name}.jpg")[None], size, mode="bilinear", antialias=True
    )


def convert_to_pixels(field, image):
    """Return the whole motion 2v [2, H, W] in pixels of `image`."""
    height, width = image.shape[-2:]
    return F.interpolate(field, (height, width), mode="bilinear")[0] * torch.tensor([width, height]).view(2, 1, 1)


def paste_object(background, side, top, left):
    image = background.clone()
    image[..., top : top + side, left : left + side] = load_photo("astronaut", (side, side))
    return image


def compute_min_jacobian(offset):
    positions = (make_identity_grid(offset) + offset)[0] * torch.tensor(offset.shape[:1:-1]).view(2, 1, 1) / 2
    along_x = positions.diff(dim=2)[:, :-1]
    along_y = positions.diff(dim=1)[:, :, :-1]
    return (along_x[0] * along_y[1] - along_x[1] * along_y[0]).min()


@pytest.fixture(scope="module")
def shrinking_field(matcher):
    """An object of 112 pixels shrinks to 64 about the centre of the image."""
    background = load_photo("pagoda", (192, 192))
    first = paste_object(background, 112, 40, 40)
    return estimate_correspondence(first, paste_object(background, 64, 64, 64), matcher).field


def test_known_motion_gives_the_true_middle_frame(optional_matcher):
    first, second, middle = make_moving_pair(load_photo("coffee"), seed=0)
    field = estimate_correspondence(first, second, optional_matcher).field
    assert compute_psnr(torch.lerp(first, second, 0.5), middle) < 28
    assert compute_psnr(render_morph(first, second, field), middle) > 36


def test_change_of_light_gives_the_cross_fade(optional_matcher):
    first, second, middle = make_relit_pair(load_photo("astronaut"), seed=0)
    field = estimate_correspondence(first, second, optional_matcher).field
    assert compute_psnr(render_morph(first, second, field), middle) > 46
    assert (field == 0).float().mean() > 0.8


@pytest.mark.parametrize(("shift", "zoom"), [(0.01, 0), (0, 0.01)])
def test_drift_is_found_to_a_tenth_of_a_pixel_even_in_the_sky(shift, zoom, optional_matcher):
    first = load_photo("rocket", (213, 320))
    motion = 2 * shift + zoom * make_identity_grid(first)
    field = estimate_correspondence(first, change_tone(warp_image(first, -motion)), optional_matcher).field
    errors = convert_to_pixels(field, first) - convert_to_pixels(motion / 2, first)
    assert errors.norm(dim=0).quantile(0.9) < 0.1


def test_large_motion_of_an_object_is_followed(shrinking_field):
    grid = make_identity_grid(shrinking_field)
    is_object = grid.abs().amax(1) < 0.95 * 88 / 192
    errors = (shrinking_field - grid * (64 - 112) / (64 + 112)).norm(dim=1) * 192
    assert errors[is_object].quantile(0.75) < 3  # of up to 32 pixels; the corners lag


def test_inserted_object_fades_in_place(optional_matcher):
    first = load_photo("coffee")
    field = estimate_correspondence(first, paste_object(first, 56, 30, 100), optional_matcher).field
    assert convert_to_pixels(field, first).norm(dim=0).max() < 1
    assert (field == 0).float().mean() > 0.9


def test_replaced_background_fades_in_place(matcher):
    first, second = (paste_object(load_photo(name), 80, 40, 56) for name in ("pagoda", "rocket"))
    correspondence = estimate_correspondence(first, second, matcher)
    assert not correspondence.is_unrelated
    assert convert_to_pixels(correspondence.field, first).norm(dim=0).max() < 1


def test_unrelated_photos_fade(matcher):
    correspondence = estimate_correspondence(load_photo("cat"), load_photo("pagoda"), matcher)
    assert correspondence.is_unrelated
    assert not correspondence.field.any()


@pytest.mark.parametrize(
    "restyle",
    [
        lambda image: image**2 * torch.tensor([0.1, 0.15, 0.35]).view(1, 3, 1, 1),
        lambda image: 0.5 + (F.avg_pool2d(image, 5, 1, 2) * 4).round().flip(1) / 8,
    ],
    ids=["night", "pale_poster"],
)
def test_restyled_scene_is_related(restyle, matcher):
    first = load_photo("pagoda")
    assert not estimate_correspondence(first, restyle(first), matcher).is_unrelated


def test_motion_is_confined_to_mobility():
    first, second, _ = make_moving_pair(load_photo("coffee"), seed=0)
    mobility = torch.zeros(1, 1, 144, 192)
    mobility[..., 25:121, 33:150] = 0.5
    free = convert_to_pixels(estimate_correspondence(first, second).field, first)
    field = estimate_correspondence(first, second, mobility=mobility).field
    confined = convert_to_pixels(field, first)
    assert not confined[:, mobility[0, 0] == 0].any()
    assert (confined - free)[:, 50:96, 58:125].abs().max() < 0.1
    assert compute_min_jacobian(field) > 0
    assert compute_min_jacobian(-field) > 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(16, 16), (16, 512), (512, 16)])
def test_any_size_gives_a_finite_and_reproducible_field(size, device, optional_matcher):
    first = load_photo("cat", size).to(device)
    with torch.inference_mode():
        fields = [estimate_correspondence(first, first.roll(1, 3), optional_matcher).field for _ in range(2)]
    assert fields[0].device.type == "cpu"
    assert fields[0].isfinite().all()
    assert torch.equal(*fields)


@pytest.mark.parametrize("brightness", [0.5, 0.9])
def test_flat_images_do_not_move(brightness, optional_matcher):
    first = torch.full((1, 3, 48, 64), 0.5)
    correspondence = estimate_correspondence(first, torch.full_like(first, brightness), optional_matcher)
    assert not correspondence.field.any()
    assert not correspondence.is_unrelated


@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_offsets_follow_a_zoom(weight):
    """With v = p / 4, the point p is at 0.75 p in the first image and at 1.25 p in the second."""
    grid = make_identity_grid(torch.empty(40, 60))
    scale = 0.75 + 0.5 * weight
    for offset, end_scale in zip(compute_offsets(grid / 4, weight), (0.75, 1.25), strict=True):
        expected = grid * (end_scale / scale - 1)
        torch.testing.assert_close(offset[..., 8:-8, 12:-12], expected[..., 8:-8, 12:-12], atol=1e-5, rtol=0)


@pytest.mark.parametrize("weight", [-0.5, 1.5])
def test_translation_continues_past_the_ends(weight):
    first_offset, second_offset = compute_offsets(torch.full((1, 2, 8, 8), 0.05), weight)
    torch.testing.assert_close(first_offset, torch.full((1, 2, 8, 8), -0.1 * weight))
    torch.testing.assert_close(second_offset, torch.full((1, 2, 8, 8), 0.1 * (1 - weight)))


def test_each_end_samples_its_own_image_exactly(shrinking_field):
    assert not compute_offsets(shrinking_field, 0)[0].any()
    assert not compute_offsets(shrinking_field, 1)[1].any()


@pytest.mark.parametrize("weight", [-0.5, 0.25, 0.5, 0.75, 1.5])
def test_large_motion_never_folds_a_visible_image(weight, shrinking_field):
    first_offset, second_offset = compute_offsets(shrinking_field, weight)
    assert weight > 1 or compute_min_jacobian(first_offset) > 0
    assert weight < 0 or compute_min_jacobian(second_offset) > 0


def test_matcher_and_distances_share_the_weights(tmp_path, cpu_model_manager, monkeypatch):
    """The weights are installed offline, as the error message says."""
    snapshot = download_snapshot("facebook/dinov2-small", dinov2.FILE_NAMES, cpu_model_manager.models_directory)

    def fail_download(repository, *_):
        raise UniSliderError(f"{repository} could not be downloaded.")

    monkeypatch.setattr(dinov2, "download_snapshot", fail_download)
    model_manager = ModelManager("cpu", tmp_path)
    with pytest.raises(UniSliderError, match=r"facebook/dinov2-small.*velocity axis") as error:
        load_patch_matcher(model_manager)
    assert str(tmp_path / "dinov2-small") in str(error.value)
    shutil.copytree(snapshot, tmp_path / "dinov2-small")
    load_patch_matcher(model_manager)
    shutil.rmtree(tmp_path / "dinov2-small")
    assert (
        load_distance("dinov2+cielab", model_manager).learned.encoder is load_distance("dinov2", model_manager).encoder
    )
