"""The samples and flags in the documentation of release 0.1.0 keep working."""

import re
import shlex

import pytest
from PIL import Image

from tests.support.commands import SOURCE_IMAGE_PATH, run_module
from tests.support.paths import REPOSITORY_ROOT

MODEL_FLAGS = "model precision text-encoder vae lightning"
FLAGS_BY_COMMAND = {
    "unislider_core render": f"{MODEL_FLAGS} out adapter axis mask references value compile frames seed spacing "
    "placement budget distance megapixels schedule no-detail feather no-crop-to-mask align match-colour",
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
    return tmp_path


def test_python_sample_runs(working_directory):
    variables = {}
    exec((REPOSITORY_ROOT / "tests/data/formats/api-sample-v1.txt").read_text(), variables)
    assert (working_directory / "out/night/frames/004.png").is_file()
    assert Image.open("out/half.png").size == (90, 60)
    assert variables["frames"].shape == (4, 3, 60, 90)
    assert variables["foggy"].shape == (3, 60, 90)


@pytest.mark.parametrize(
    ("command", "expected_file"),
    [
        ('render photos/cat.jpg "Add fog" --model miniature --out out/fog', "out/fog/frames/010.png"),
        ('render photos "Make it sepia" --value 0.6 --model miniature --out out/sepia', "out/sepia/cat.png"),
    ],
)
def test_command_sample_runs(working_directory, command, expected_file):
    run_module("unislider_core", *shlex.split(command), "--megapixels", 0.012, "--distance", "rmse")
    assert Image.open(expected_file).size == (90, 60)


@pytest.mark.parametrize("command", FLAGS_BY_COMMAND)
def test_command_has_released_flags(capsys, command):
    with pytest.raises(SystemExit, match=r"^0$"):
        run_module(*command.split(), "--help")
    actual = set(re.findall(r"--([a-z-]+)", capsys.readouterr().out))
    assert set(FLAGS_BY_COMMAND[command].split()) <= actual
