"""On the morph axis a batch stores its edits, and `--settings-from` gives another value with no model."""

import base64
import io
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from safetensors import SafetensorError, safe_open

from tests.support.commands import FAST_RENDER_FLAGS, read_files, run_failing_command, run_module
from tests.support.measurements import record_passes
from tests.support.paths import REPOSITORY_ROOT
from unislider_core import Settings, edit_directory, make_slider, pick, read_image, write_image
from unislider_core.cli import settings_from

SETTINGS = Settings(megapixels=0.012, distance="rmse", seed=3)
INSTRUCTION = "Make it ripple"


def write_photo(path, name):
    path.parent.mkdir(exist_ok=True)
    Image.open(REPOSITORY_ROOT / f"photos/{name}.jpg").resize((150, 100)).save(path)


def read_renders(directory):
    return {photo["source"]: photo["renders"] for photo in read_record(directory)["photos"]}


def read_record(directory):
    return json.loads((directory / "values.json").read_bytes())


def get_arguments(photos, settings_directory, output_path, *flags):
    flags = ["--settings-from", settings_directory, "--out", output_path, *flags]
    return ["unislider_core", "render", photos, "--value", 0.45, *flags]


@pytest.fixture(scope="module")
def shoot(editor, tmp_path_factory):
    """Two photos, their batch at 0.6, and the passes that it took."""
    root = tmp_path_factory.mktemp("shoot")
    for name in ("cat", "coffee"):
        write_photo(root / f"photos/{name}.png", name)
    editor = editor.with_axis("morph")
    with record_passes(editor) as passes:
        edit_directory(editor, root / "photos", root / "first", INSTRUCTION, 0.6, SETTINGS)
    return SimpleNamespace(photos=root / "photos", batch=root / "first", pass_count=len(passes), editor=editor)


@pytest.fixture(scope="module")
def fresh_files(shoot, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fresh")
    flags = [*FAST_RENDER_FLAGS, "--axis", "morph", "--seed", 3]
    run_module("unislider_core", "render", shoot.photos, INSTRUCTION, "--value", 0.45, "--out", directory, *flags)
    return {name: data for name, data in read_files(directory).items() if name != "values.json"}


@pytest.fixture
def forbid_models(monkeypatch):
    monkeypatch.setattr(settings_from, "load_editor", lambda *_, **__: pytest.fail("A model was loaded."))


@pytest.fixture
def copied_batch(shoot, tmp_path):
    return shutil.copytree(shoot.batch, tmp_path / "copy")


def test_batch_takes_4_passes_a_photo(shoot):
    assert shoot.pass_count == 8


@pytest.mark.parametrize("flags", [[], [INSTRUCTION, *FAST_RENDER_FLAGS]], ids=["no flags", "repeated flags"])
def test_second_value_loads_no_model_and_equals_fresh_run(shoot, fresh_files, forbid_models, tmp_path, flags):
    run_module(*get_arguments(shoot.photos, shoot.batch, tmp_path, *flags))
    assert fresh_files.items() <= read_files(tmp_path).items()
    assert fresh_files["cat.png"] != (shoot.batch / "cat.png").read_bytes()


def test_single_file_loads_no_model(shoot, fresh_files, forbid_models, tmp_path):
    run_module(*get_arguments(shoot.photos / "cat.png", shoot.batch, tmp_path / "a.png"))
    assert (tmp_path / "a.png").read_bytes() == fresh_files["cat.png"]


def test_batch_agrees_with_pick_from_the_photos_slider(shoot, tmp_path):
    slider = make_slider(shoot.editor, read_image(shoot.photos / "cat.png"), INSTRUCTION, SETTINGS)
    for value in (0.2, 0.45, 0.8):
        directory = tmp_path / str(value)
        with record_passes(shoot.editor) as passes:
            edit_directory(shoot.editor, shoot.photos, directory, INSTRUCTION, value, SETTINGS, edits_from=shoot.batch)
        write_image(tmp_path / "pick.png", pick(slider, value).image())
        assert not passes
        np.testing.assert_allclose(
            np.array(Image.open(directory / "cat.png"), int), np.array(Image.open(tmp_path / "pick.png"), int), atol=1
        )


def test_only_changed_photo_is_rendered_again(shoot, tmp_path):
    photos = shutil.copytree(shoot.photos, tmp_path / "photos")
    write_photo(photos / "cat.png", "rocket")
    run_module(*get_arguments(photos, shoot.batch, tmp_path / "out"))
    assert read_renders(tmp_path / "out") == {"cat.png": 1, "coffee.png": 0}


def test_flag_overrides_stored_setting(shoot, tmp_path):
    run_module(*get_arguments(shoot.photos / "cat.png", shoot.batch, tmp_path, "--seed", 0))
    assert read_record(tmp_path)["settings"] == read_record(shoot.batch)["settings"] | {"seed": 0}
    assert read_renders(tmp_path) == {"cat.png": 1}


def test_corrupt_stored_edit_is_rendered_again(shoot, copied_batch, fresh_files, tmp_path):
    for path in (copied_batch / "state").iterdir():
        path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    run_module(*get_arguments(shoot.photos / "cat.png", copied_batch, tmp_path / "a.png"))
    assert (tmp_path / "a.png").read_bytes() == fresh_files["cat.png"]


def test_stored_edit_is_noise_without_its_photo(shoot):
    paths = list((shoot.batch / "state").iterdir())
    assert len(paths) == 2
    for path in paths:
        counts = np.bincount(np.fromfile(path, np.uint8), minlength=256)
        assert counts.max() < 1.5 * counts.min()  # an image's half-precision samples have a few common high bytes
        with pytest.raises(SafetensorError):
            safe_open(path, "pt")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"settings": {"distance": "os:abort"}}, "imports and runs that code"),
        ({"settings": {"distance": "clip"}}, "may download its weights"),
        ({"model": "klein-9b"}, "made with model klein-9b"),
        ({"model": str(REPOSITORY_ROOT / "unislider_core/miniature/model")}, "as --model"),
        ({"axis": "lora", "adapter": "a.safetensors"}, "needs an adapter file"),
        ({"references_digest": "0"}, "pass them as --references"),
        ({"inputs": {"mask": "mask.png"}}, "pass it as --mask"),
        ({"settings": {"megapixels": 1e6}}, "megapixels must be"),
    ],
)
def test_record_selects_no_code_download_or_path(shoot, copied_batch, tmp_path, changes, message):
    (copied_batch / "values.json").write_text(json.dumps(read_record(copied_batch) | changes))
    assert message in run_failing_command(*get_arguments(shoot.photos, copied_batch, tmp_path / "out"))
    assert not list(tmp_path.glob("out/*.png"))


def test_slider_gives_its_instruction_and_settings(shoot, tmp_path):
    slider_directory = REPOSITORY_ROOT / "tests/data/formats/slider-v2"
    expected = json.loads((slider_directory / "slider.json").read_bytes())
    run_module(*get_arguments(shoot.photos / "coffee.png", slider_directory, tmp_path, "--value", 1))
    actual = read_record(tmp_path)
    assert [actual[key] for key in ("instruction", "axis", "settings")] == [
        expected[key] for key in ("instruction", "axis", "settings")
    ]


def test_review_page_shows_each_result_beside_its_photo(shoot, forbid_models, tmp_path):
    photos = shutil.copytree(shoot.photos, tmp_path / "photos")
    (photos / "cat.png").rename(photos / "a&b.png")
    run_module(*get_arguments(photos, shoot.batch, tmp_path / "out", "--review-page"))
    page = (tmp_path / "out/review.html").read_text("utf-8")
    images = [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall(r"base64,([\w+/=]+)", page)]
    paths = [directory / name for name in ("a&b.png", "coffee.png") for directory in (photos, tmp_path / "out")]
    errors = [[np.abs(np.array(image, int) - Image.open(path)).mean() for path in paths] for image in images]
    assert np.argmin(errors, 1).tolist() == [0, 1, 2, 3]
    assert "a&amp;b.png" in page
    assert not re.search("seed|rmse|morph", re.sub(r"base64,[\w+/=]+", "", page))
    assert not (shoot.batch / "review.html").exists()
