"""`unislider render`, through its arguments and the files that it writes."""

import base64
import io
import json
import re

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from safetensors.torch import save_file

from tests.support.commands import FAST_RENDER_FLAGS, SOURCE_IMAGE_PATH, read_files, run_failing_command, run_module
from tests.support.image_files import (
    COPYRIGHT,
    PROPHOTO_PROFILE,
    convert_to_srgb,
    make_master_samples,
    read_16_bit_samples,
    read_copyright,
    write_master,
)
from tests.support.paths import REPOSITORY_ROOT

MASKED_AREA = np.s_[30:70, 40:100]


def run_render(photo, instruction, output_path, *flags):
    run_module("unislider_core", "render", photo, instruction, "--out", output_path, *FAST_RENDER_FLAGS, *flags)


def read_in_srgb(path):
    with Image.open(path) as image:
        profile = image.info.get("icc_profile")
        return convert_to_srgb(np.array(image), profile) if profile else np.array(image)


@pytest.fixture(scope="module")
def home_directory(tmp_path_factory):
    """A 16-bit ProPhoto master, its mask, and a slider made from them."""
    directory = tmp_path_factory.mktemp("alice")
    write_master(directory / "master.tif", make_master_samples(96, 128))
    mask = np.zeros((96, 128), np.uint8)
    mask[MASKED_AREA] = 255
    Image.fromarray(mask).save(directory / "mask.png")
    flags = ["--mask", directory / "mask.png", "--frames", 3, "--references", directory / "mask.png"]
    flags += ["--adapter", REPOSITORY_ROOT / "unislider_core/miniature/adapter.safetensors"]
    run_render(directory / "master.tif", "Make it night", directory / "slider", *flags)
    return directory


def test_slider_directory_has_documented_files(home_directory):
    expected = {"frames", "state", "strip.png", "curve.png", "index.html", "slider.json"}
    assert {path.name for path in (home_directory / "slider").iterdir()} == expected


def test_first_frame_is_the_master(home_directory):
    actual = read_16_bit_samples(home_directory / "slider/frames/000.png")
    np.testing.assert_array_equal(actual, make_master_samples(96, 128))


def test_masked_edit_changes_only_masked_samples(home_directory):
    is_changed = (read_16_bit_samples(home_directory / "slider/frames/002.png") != make_master_samples(96, 128)).any(2)
    assert is_changed[MASKED_AREA].mean() > 0.99
    assert is_changed.sum() == is_changed[MASKED_AREA].sum()


def test_frame_has_metadata_of_the_master(home_directory):
    path = home_directory / "slider/frames/001.png"
    assert Image.open(path).info["icc_profile"] == PROPHOTO_PROFILE
    assert Image.open(path).info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert read_copyright(path) == COPYRIGHT


def test_page_has_no_metadata(home_directory):
    (data, *_) = re.findall(
        r"data:image/jpeg;base64,([\w+/=]+)", (home_directory / "slider/index.html").read_text("utf-8")
    )
    assert not Image.open(io.BytesIO(base64.b64decode(data))).info.keys() & {"exif", "icc_profile", "xmp"}


@pytest.mark.parametrize("secret", ["alice", str(REPOSITORY_ROOT)])
def test_slider_holds_no_directory_name(home_directory, secret):
    assert [name for name, data in read_files(home_directory / "slider").items() if secret.encode() in data] == []


def test_recorded_settings_reproduce_the_slider(home_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(home_directory)
    record = json.loads((home_directory / "slider/slider.json").read_bytes())
    flags = [
        f"--{'' if value else 'no-'}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in record["settings"].items()
    ]
    inputs = record["inputs"]
    flags += ["--model", record["model"], "--mask", inputs["mask"], "--references", *inputs["references"]]
    run_module("unislider_core", "render", inputs["photo"], record["instruction"], "--out", tmp_path, *flags)
    assert read_files(tmp_path / "frames") == read_files(home_directory / "slider/frames")


def test_black_and_white_is_as_neutral_outside_srgb_as_inside(home_directory, tmp_path):
    """The miniature leaves some colour itself, so the reference is its edit of a copy that is clipped to sRGB."""

    def measure_chroma(path):
        run_render(path, "Make it black and white", tmp_path / f"{path.stem}-out.tif", "--value", 1)
        return np.percentile(np.ptp(read_in_srgb(tmp_path / f"{path.stem}-out.tif"), axis=2), 99)

    clipped = read_in_srgb(home_directory / "master.tif")
    Image.fromarray(clipped).save(tmp_path / "clipped.png")
    assert np.isin(clipped, (0, 255)).any(2).mean() > 0.3
    assert measure_chroma(home_directory / "master.tif") <= measure_chroma(tmp_path / "clipped.png") + 2


def test_out_with_image_suffix_is_that_file(tmp_path):
    run_render(SOURCE_IMAGE_PATH, "Add fog", tmp_path / "pick.jpg", "--value", 1)
    assert [Image.open(path).format for path in tmp_path.iterdir()] == ["JPEG"]


def test_format_selects_format_of_frames(tmp_path):
    Image.open(SOURCE_IMAGE_PATH).resize((90, 60)).save(tmp_path / "a.png")
    run_render(tmp_path / "a.png", "Add fog", tmp_path / "out", "--frames", 2, "--format", "webp")
    stops = json.loads((tmp_path / "out/slider.json").read_bytes())["stops"]
    assert [Image.open(tmp_path / "out" / stop["file"]).format for stop in stops] == ["WEBP", "WEBP"]


def test_upright_mask_fits_rotated_photo(tmp_path):
    upright = np.array(Image.open(SOURCE_IMAGE_PATH).resize((128, 96)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    mask = np.zeros((96, 128), bool)
    mask[:40, :60] = True
    Image.fromarray(mask).save(tmp_path / "mask.png")
    run_render(tmp_path / "a.png", "Make it night", tmp_path / "out.png", "--value", 1, "--mask", tmp_path / "mask.png")
    is_changed = (np.array(Image.open(tmp_path / "out.png")) != upright).any(2)
    assert is_changed[mask].mean() > 0.9
    assert not is_changed[~mask].any()


@pytest.mark.parametrize("input_name", ["slider", "slider/slider.json", "slider/index.html"])
def test_saved_slider_is_recognised(home_directory, tmp_path, input_name):
    arguments = ["render", home_directory / input_name, "Add fog", "--value", 0.5, "--out", tmp_path]
    assert "`unislider pick`" in run_failing_command("unislider_core", *arguments)


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        (["missing.jpg", "Add fog"], "missing.jpg does not exist"),
        (["other.safetensors", "Add fog"], "Cannot decode image other.safetensors"),
        (["other.safetensors", "Add fog", "--value", 1], "Cannot decode image other.safetensors"),
        ([SOURCE_IMAGE_PATH, ""], "empty"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--mask", "black.png"], "nothing is painted"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--mask", "black.png", "--value", 1], "nothing is painted"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--frames", 1000], "frames must be between 2 and 101"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--value", 60], "60% is 0.6"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--model", "klien"], "klien"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--adapter", "missing.safetensors"], "missing.safetensors does not exist"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--model", "miniature", "--adapter", "other.safetensors"], "klein-4b"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--out", "."], "is not empty"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--out", "a.png"], "pass one photo and --value"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--value", 1, "--out", "black.png"], "black.png exists"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--value", 1, "--out", "a.heic"], "must end in one of"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--value", 1, "--out", "a.png", "--format", "tiff"], "does not match"),
        ([".", "Add fog"], "is a directory"),
        ([SOURCE_IMAGE_PATH, "black.png"], "`unislider morph SOURCE EDITED`"),
        ([SOURCE_IMAGE_PATH, "black.png", "Add fog", "--value", 1], "pass their directory"),
        ([SOURCE_IMAGE_PATH, "Add", "fog"], 'quote "Add fog"'),
        ([SOURCE_IMAGE_PATH], "Pass an instruction"),
        ([SOURCE_IMAGE_PATH, "--settings-from", "."], "saved slider or batch"),
        ([SOURCE_IMAGE_PATH, "Add fog", "--review-page"], "is for a batch"),
    ],
)
def test_render_rejects_invalid_arguments(tmp_path, monkeypatch, arguments, expected_cause):
    monkeypatch.chdir(tmp_path)
    Image.new("L", (451, 300)).save("black.png")
    layer = "transformer.transformer_blocks.0.attn.to_q"
    weights = {f"{layer}.lora_A.weight": torch.ones(1, 3072), f"{layer}.lora_B.weight": torch.ones(3072, 1)}
    save_file(weights, "other.safetensors")
    (message,) = run_failing_command("unislider_core", "render", "--out", "out", *arguments).splitlines()
    assert expected_cause in message
    assert {path.name for path in tmp_path.iterdir()} == {"black.png", "other.safetensors"}
