"""Conversion to the working size and back, with no model in between."""

from itertools import permutations

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.composition import compose_frame, compose_frame_image, make_keyframe_path
from tests.support.synthetic_edits import PATCH_COLOUR
from unislider_core import Settings, load_editor, make_slider
from unislider_core.canvas.canvas import CPU, Canvas
from unislider_core.images.geometry import Box, box_blur, limit_frame_size_for_batch, resize
from unislider_core.images.source_image import SourceImage
from unislider_core.images.strips import StripResizer, split_into_strips
from unislider_core.pipeline.warnings import collect_warnings


def make_canvas(source, mask=None, device=CPU, min_megapixels=0.005, **options):
    source = source if isinstance(source, SourceImage) else SourceImage(source)
    return Canvas.create(source, mask, Settings(**{"megapixels": 0.02} | options), min_megapixels, device)


def convert_to_grey(image):
    return image.mean(-3, keepdim=True).expand_as(image)


def quantize_to_16_bits(image):
    return (image.clamp(0, 1) * 65535).round().to(torch.uint16)


class WideGamutTransform:
    """A colour space in which the same numbers have twice the chroma of sRGB."""

    def to_srgb(self, colours):
        return convert_to_grey(colours).lerp(colours, 2).clamp(0, 1)

    def from_srgb(self, colours):
        return convert_to_grey(colours).lerp(colours, 0.5)


@pytest.fixture(scope="module")
def wide_gamut_master(source_image):
    """16 bits, with chroma noise, and a patch far outside sRGB."""
    image = source_image.clone()
    image[:, 100:200, 100:300] = PATCH_COLOUR
    noise = 0.005 * torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    return SourceImage(quantize_to_16_bits(image + noise), WideGamutTransform())


@given(st.integers(20, 400), st.integers(20, 400), st.sampled_from([3, 4]))
def test_unedited_frame_composes_to_the_source(height, width, channel_count):
    source = box_blur(torch.rand(1, channel_count, height, width))[0]
    canvas = make_canvas(source)
    torch.testing.assert_close(compose_frame(canvas, canvas.model_input), source, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("size", "expected"), [((300, 451), (112, 176)), ((30, 900), (64, 800))])
def test_working_size_is_whole_tokens_of_at_least_64_pixels(size, expected):
    assert make_canvas(torch.zeros(3, *size)).model_input.shape[2:] == expected


BOXES = st.builds(
    lambda top, left, height, width: Box(top, left, top + height, left + width),
    st.integers(0, 110),
    st.integers(0, 190),
    st.integers(1, 90),
    st.integers(1, 90),
)


@given(st.lists(BOXES, min_size=1, max_size=3), st.booleans(), st.integers(0, 20))
def test_mask_changes_only_its_own_colours(boxes, crop_to_mask, feather):
    source = torch.rand(4, 120, 200) / 2
    mask = torch.zeros(120, 200)
    for box in boxes:
        box.crop(mask).fill_(1)
    canvas = make_canvas(source, mask, crop_to_mask=crop_to_mask, feather=feather, detail=False)
    result = compose_frame(canvas, torch.ones_like(canvas.model_input))
    assert torch.equal(result[:, mask == 0], source[:, mask == 0])
    assert torch.equal(result[3], source[3])
    assert result[:3, mask == 1].max() > 0.7


def test_soft_mask_is_applied_by_the_sampler_only():
    canvas = make_canvas(torch.zeros(3, 128, 160), torch.full((128, 160), 0.5), detail=False)
    assert canvas.crops[0].working_mask.latent_mask.unique().tolist() == [0.5]
    assert compose_frame(canvas, torch.full_like(canvas.model_input, 0.4)).unique().tolist() == pytest.approx([0.4])


def test_thin_stroke_reaches_the_latent_mask():
    mask = torch.zeros(1000, 1500)
    mask[500, :] = 1
    (crop,) = make_canvas(torch.zeros(3, 1000, 1500), mask, crop_to_mask=False).crops
    assert crop.working_mask.latent_mask.amax(2).eq(1).all()


def test_hard_mask_fades_except_at_the_image_border():
    mask = torch.zeros(128, 160)
    mask[:, :80] = 1
    canvas = make_canvas(torch.zeros(3, 128, 160), mask, detail=False, crop_to_mask=False)
    row = compose_frame(canvas, torch.ones_like(canvas.model_input))[0, 0]
    assert row[0] == 1
    assert row.diff().abs().max() < 0.25


def test_smaller_mask_of_the_same_aspect_ratio_is_resized():
    mask = torch.zeros(67, 100)
    mask[:, 50:] = 1
    resized = make_canvas(torch.zeros(3, 667, 1001), mask).mask
    assert resized[:, [490, 510]].mean(0).tolist() == pytest.approx([0, 1])


@pytest.mark.parametrize(("second_left", "expected_count"), [(300, 1), (1850, 2)], ids=["two eyes", "far apart"])
def test_regions_share_a_crop_only_when_near(second_left, expected_count):
    mask = torch.zeros(1300, 2000)
    mask[100:150, 100:200] = 1
    mask[100 + second_left // 2 - 150 :, second_left:][:50, :100] = 1
    canvas = make_canvas(torch.zeros(3, 1300, 2000), mask, min_megapixels=0.25, megapixels=1)
    assert len(canvas.crops) == expected_count


def test_many_regions_are_all_edited_in_a_bounded_number_of_crops():
    mask = torch.zeros(900, 1200)
    mask[40::100, 40::100] = 1
    canvas = make_canvas(torch.zeros(3, 900, 1200), mask, detail=False)
    assert 8 < len(canvas.crops) <= 16
    assert "limit of 16" in collect_warnings(None, make_keyframe_path(canvas, canvas.model_input))[0]
    assert not any(first.box.intersects(second.paste_box) for first, second in permutations(canvas.crops, 2))
    assert torch.equal(compose_frame(canvas, torch.ones_like(canvas.model_input))[0] > 0, mask > 0)


@pytest.mark.parametrize("edit_fn", [lambda image: 0.3 * image, convert_to_grey], ids=["dark", "grey"])
def test_detail_follows_a_change_of_tone_or_colour(source_image, edit_fn):
    restored, plain = (make_canvas(source_image, detail=detail) for detail in (True, False))
    frame = edit_fn(restored.model_input)
    expected = edit_fn(source_image)
    assert compose_frame(restored, frame).dist(expected) < 0.25 * compose_frame(plain, frame).dist(expected)


def test_detail_is_not_added_to_new_structure(source_image):
    canvas = make_canvas(source_image)
    frame = canvas.model_input.flip(2, 3)
    added_detail = compose_frame(canvas, frame) - resize(frame, canvas.size)
    source_detail = source_image - resize(canvas.model_input, canvas.size)
    assert added_detail.norm() < 0.35 * source_detail.norm()


@pytest.mark.parametrize("detail", [True, False])
def test_cut_out_has_no_fringe(detail):
    source = torch.zeros(4, 300, 400)
    source[:3, 80:220, 100:300] = PATCH_COLOUR
    source[3, 80:220, 100:300] = 1
    canvas = make_canvas(source, detail=detail)
    for size in (canvas.size, (150, 200)):
        result = make_keyframe_path(canvas, 0.5 * canvas.model_input).compose(1, canvas.resize_to(size))
        assert (result[:3] - 0.5 * PATCH_COLOUR)[:, result[3] > 0.1].abs().max() < 0.02


def test_masked_edit_keeps_unmasked_16_bit_samples(wide_gamut_master):
    mask = torch.zeros(wide_gamut_master.samples.shape[1:])
    mask[50:150, 50:200] = 1
    mask[50:100, 50:100] = 0
    canvas = make_canvas(wide_gamut_master, mask)
    result = compose_frame_image(canvas, 0.5 * canvas.model_input)
    assert result.samples.dtype == torch.uint16
    assert torch.equal(result.samples.ne(wide_gamut_master.samples).any(0) & (mask == 0), torch.zeros_like(mask).bool())
    assert result.samples[1, 120:130, 150:170].float().mean() < 0.55 * 0.8 * 65535


def test_unedited_frame_keeps_colours_outside_srgb(wide_gamut_master):
    canvas = make_canvas(wide_gamut_master)
    result = compose_frame_image(canvas, canvas.model_input.half())
    assert (result.samples.float() - wide_gamut_master.samples.float()).abs().max() < 0.5 * 257


def test_grey_frame_is_neutral_where_the_source_is_outside_srgb(wide_gamut_master):
    canvas = make_canvas(wide_gamut_master)
    samples = compose_frame_image(canvas, convert_to_grey(canvas.model_input)).samples.float()
    assert (samples.amax(0) - samples.amin(0)).max() <= 2


def test_compose_returns_srgb_for_a_wide_gamut_source(wide_gamut_master):
    canvas = make_canvas(wide_gamut_master, detail=False)
    result = compose_frame(canvas, PATCH_COLOUR.expand_as(canvas.model_input))
    assert result[:, 10, 10].tolist() == pytest.approx([0.1, 0.8, 0.2], abs=0.01)


def test_integer_samples_compose_like_their_float_tensor(source_image):
    sources = (SourceImage.from_srgb(source_image), (255 * source_image).round().byte())
    assert torch.equal(*(compose_frame(canvas, canvas.model_input**2) for canvas in map(make_canvas, sources)))


def test_tensor_with_one_value_between_8_bit_levels_is_not_rounded(source_image):
    image = source_image.repeat(1, 8, 1)  # several strips
    image[2, -1, -1] = 0.5
    assert torch.equal(SourceImage.from_srgb(image).to_srgb(), image)


def test_composition_allocates_no_full_size_float_tensor():
    class RecordFloatSizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.is_floating_point():
                element_counts.append(result.numel())
            return result

    element_counts = []
    source = torch.randint(256, (1600, 2400, 3), dtype=torch.uint8).permute(2, 0, 1)
    with RecordFloatSizes():
        canvas = make_canvas(source)
        compose_frame_image(canvas, canvas.model_input)
    assert max(element_counts) < source.numel() / 8


@given(st.tuples(*[st.integers(1, 150)] * 4), st.sampled_from(["bilinear", "bicubic"]))
def test_strip_resizer_matches_interpolate(sides, mode):
    image = torch.rand(2, *sides[:2])
    target = Box(0, 0, *sides[2:]).translate(5, 7)
    window = Box(target.top + sides[2] // 3, target.left + sides[3] // 4, target.bottom, target.right)
    resizer = StripResizer(image, target, window, mode)
    actual = torch.cat([resizer.get_strip(strip) for strip in split_into_strips(window, CPU)], 1)
    expected = F.interpolate(image[None], target.size, mode=mode, antialias=True)[0]
    torch.testing.assert_close(actual, window.translate(-5, -7).crop(expected), atol=1e-4, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_composing_frames_leaves_nothing_on_the_gpu(source_image, fast_settings):
    slider = make_slider(load_editor("miniature"), source_image, "Add fog", fast_settings)
    allocated_bytes = torch.cuda.memory_allocated()
    assert len(list(slider.compose_frames())) == 3
    assert torch.cuda.memory_allocated() <= allocated_bytes


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("sample_type", ["uint8", "uint16", "float32"])
def test_cuda_composition_matches_the_cpu(source_image, wide_gamut_master, sample_type):
    sources = {"uint8": (255 * source_image).round().byte(), "uint16": wide_gamut_master, "float32": source_image}
    mask = torch.zeros(source_image.shape[1:])
    mask[50:250, 50:400] = 1
    mask[100:150, 100:150] = 0
    cpu_canvas, cuda_canvas = (make_canvas(sources[sample_type], mask, torch.device(name)) for name in ("cpu", "cuda"))
    frame = cpu_canvas.model_input**2
    torch.cuda.reset_peak_memory_stats()
    actual = compose_frame(cuda_canvas, frame)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    torch.testing.assert_close(actual, compose_frame(cpu_canvas, frame), atol=1.01 / 255, rtol=0)
    assert torch.equal(actual[:, mask == 0], cpu_canvas.source.to_srgb()[:, mask == 0])


def test_batch_within_one_gigabyte_keeps_its_size():
    assert limit_frame_size_for_batch((2000, 3000), 11) == (2000, 3000)


def test_larger_batch_is_downscaled_to_one_gigabyte():
    height, width = limit_frame_size_for_batch((4000, 6000), 48)
    assert 0.99e9 < 48 * 12 * height * width <= 1e9
