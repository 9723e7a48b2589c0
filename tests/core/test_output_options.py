"""Every command that writes results takes the delivery flags and `--keep-private-metadata`."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support.commands import FAST_RENDER_FLAGS, SOURCE_IMAGE_PATH, run_failing_command, run_module
from tests.support.image_files import PROPHOTO_PROFILE, convert_to_srgb
from unislider_core.axes.morph import MorphAxis

RENDER = ["render", "photo.png", "Add fog", *FAST_RENDER_FLAGS]
# Each command's arguments, and the file in which it writes value 0.
COMMANDS = {
    "slider": ([*RENDER, "--frames", 2, "--budget", 1, "--out", "{}"], "{}/frames/000.png"),
    "single file": ([*RENDER, "--value", 0, "--out", "{}.png"], "{}.png"),
    "batch": ([*RENDER, "--value", 0, "--out", "{}"], "{}/photo.png"),
    "pick": (["pick", "slider", "--value", 0, "--out", "{}.png"], "{}.png"),
    "animate": (["animate", "slider", "--frames", 2, "--out", "{}"], "{}/0000.png"),
    "morph": (["morph", "photo.png", "edit.png", "--value", 0, "--out", "{}.png"], "{}.png"),
}


@pytest.fixture(scope="module", autouse=True)
def working_directory(tmp_path_factory):
    """A ProPhoto file with a location, its edit, and a slider that kept the location."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MorphAxis, "distance", "rmse")  # the morph command has no --distance
        patch.chdir(tmp_path_factory.mktemp("outputs"))
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (51.0, 30.0, 0.0)}
        photo = Image.open(SOURCE_IMAGE_PATH).resize((90, 60))
        photo.save("photo.png", exif=exif, icc_profile=PROPHOTO_PROFILE)
        photo.point(lambda level: level // 2).save("edit.png")
        run_module("unislider_core", *RENDER, "--frames", 2, "--out", "slider", "--keep-private-metadata")
        yield


def run_command(name, output_path, *flags):
    arguments, file_pattern = COMMANDS[name]
    run_module("unislider_core", *(str(argument).format(output_path) for argument in arguments), *flags)
    return Image.open(file_pattern.format(output_path))


@pytest.mark.parametrize("name", COMMANDS)
def test_flags_give_small_srgb_file_with_location(tmp_path, name):
    image = run_command(name, tmp_path / "out", "--long-side", 45, "--srgb", "--keep-private-metadata")
    expected = convert_to_srgb(np.array(Image.open("photo.png").resize((45, 30), Image.LANCZOS)), PROPHOTO_PROFILE)
    assert image.size == (45, 30)
    assert np.abs(np.array(image, int) - expected).mean() < 3
    assert image.getexif().get_ifd(ExifTags.IFD.GPSInfo)


@pytest.mark.parametrize("name", COMMANDS)
def test_location_is_dropped_by_default(tmp_path, name):
    assert not run_command(name, tmp_path / "out").getexif().get_ifd(ExifTags.IFD.GPSInfo)


def test_small_slider_still_gives_full_size_pick(tmp_path):
    run_command("slider", tmp_path / "slider", "--long-side", 45)
    run_module("unislider_core", "pick", tmp_path / "slider", "--value", 0, "--out", tmp_path / "a.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), Image.open("photo.png"))


def test_quality_sets_the_quantisation_of_a_batch(tmp_path):
    run_module("unislider_core", *RENDER, "--value", 0, "--out", tmp_path, "--format", "jpeg", "--quality", 50)
    assert Image.open(tmp_path / "photo.jpg").quantization[0][:3] == [16, 11, 10]  # the JPEG standard's table K.1


@pytest.mark.parametrize("name", COMMANDS)
def test_quality_is_refused_for_png(tmp_path, name):
    arguments = (str(argument).format(tmp_path / "out") for argument in COMMANDS[name][0])
    assert "quality 80 needs" in run_failing_command("unislider_core", *arguments, "--quality", 80)
