"""The samples and flags in the documentation of commits 7668346 and 1de43b8 keep working."""

import re
import shlex

import av
import pytest
from PIL import Image

from tests.support.commands import FAST_RENDER_FLAGS, SOURCE_IMAGE_PATH, run_module, use_fast_defaults
from tests.support.image_files import make_master_samples, read_16_bit_samples, write_master
from tests.support.paths import REPOSITORY_ROOT
from unislider_core import edit, read_image, read_mask, write_image
from unislider_core.config.model_registry import MINIATURE_DIRECTORY

MODEL_FLAGS = "model precision text-encoder vae lightning"
FLAGS_BY_COMMAND = {
    "unislider_core render": f"{MODEL_FLAGS} out adapter axis mask references value compile frames seed spacing "
    "placement budget distance megapixels schedule no-detail feather no-crop-to-mask align match-colour "
    "format lora-scale lightning-steps no-auto-mask",
    "unislider_core pick": f"{MODEL_FLAGS} lightning-steps adapter distance value out",
    "unislider_core animate": f"{MODEL_FLAGS} lightning-steps adapter distance out frames easing ping-pong fps "
    "megapixels",
    "training.train": f"{MODEL_FLAGS} data out config cache starter-instructions dry-run steps hours objective "
    "distance rank targets learning-rate decay clip accumulation megapixels schedule shared-steps warm-steps pull "
    "relative seed checkpointing mixed-precision held-out preview-every save-every",
    "training.evaluate": f"{MODEL_FLAGS} data out adapter methods judge-every frames distance megapixels long-side "
    "metrics judge seed",
    "training.curate": "out vlm pairs tries seed",
}


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    Image.open(SOURCE_IMAGE_PATH).resize((90, 60)).save("photos/cat.jpg")
    (tmp_path / "masks").mkdir()
    Image.linear_gradient("L").resize((90, 60)).save("masks/cat.png")
    return tmp_path


def test_python_sample_runs(working_directory, monkeypatch):
    use_fast_defaults(monkeypatch)
    variables = {}
    exec((REPOSITORY_ROOT / "tests/data/formats/api-sample-v1.txt").read_text(), variables)
    assert (working_directory / "out/night/frames/004.png").is_file()
    assert Image.open("out/half.png").size == (90, 60)
    assert variables["frames"].shape == (4, 3, 60, 90)
    assert variables["foggy"].shape == (3, 60, 90)


def run_sample(command, *flags):
    run_module("unislider_core", *shlex.split(command), *flags)


def test_slider_samples_run(working_directory):
    run_sample(
        'render photos/cat.jpg "Add fog" --model miniature --out out/fog', *FAST_RENDER_FLAGS, "--axis", "velocity"
    )
    run_sample("pick out/fog --value 0.65 --model miniature --out out/fog-65.jpg", "--distance", "rmse")
    run_sample("animate out/fog --frames 24 --ping-pong --model miniature --out out/fog.mp4", "--frames", 4)
    run_sample("animate out/fog --out out/snow.mp4")
    assert Image.open("out/fog/frames/010.png").size == Image.open("out/fog-65.jpg").size == (90, 60)
    with av.open("out/fog.mp4") as ping_pong, av.open("out/snow.mp4") as default:
        assert (ping_pong.streams.video[0].frames, default.streams.video[0].frames) == (6, 48)


@pytest.mark.parametrize(
    ("command", "expected_file"),
    [
        ('render photos "Make it sepia" --value 0.6 --model miniature --out out/sepia', "out/sepia/cat.png"),
        ('render photos "Make it night" --value 0.6 --mask masks --format tiff --out out/night', "out/night/cat.tif"),
        (
            'render photos/cat.jpg "" --axis lora --adapter {} --lora-scale -1.5 --out out --frames 2',
            "out/frames/001.png",
        ),
    ],
)
def test_render_sample_runs(working_directory, command, expected_file):
    adapter = shlex.quote(str(MINIATURE_DIRECTORY / "adapter.safetensors"))
    run_sample(command.format(adapter), *FAST_RENDER_FLAGS, "--budget", 2)
    assert Image.open(expected_file).size == (90, 60)


def test_master_sample_runs(working_directory, editor, fast_settings):
    write_master(working_directory / "master.tif", make_master_samples(60, 90))
    result = edit(editor, read_image("master.tif"), "Add fog", 1, fast_settings, mask=read_mask("masks/cat.png"))
    write_image("rusty.tif", result.image())
    assert read_16_bit_samples("rusty.tif").shape == (60, 90, 3)


@pytest.mark.parametrize("command", FLAGS_BY_COMMAND)
def test_command_has_released_flags(capsys, command):
    with pytest.raises(SystemExit, match=r"^0$"):
        run_module(*command.split(), "--help-all" if command.endswith("render") else "--help")
    actual = set(re.findall(r"--([a-z-]+)", capsys.readouterr().out))
    assert set(FLAGS_BY_COMMAND[command].split()) <= actual
