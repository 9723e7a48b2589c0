"""A batch keeps names, lists failures, and resumes after any interruption."""

import copy
import errno
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from pillow_heif import from_pillow

from tests.support.commands import FAST_RENDER_FLAGS, SOURCE_IMAGE_PATH, read_files, run_failing_command, run_module
from tests.support.forks import wait_for_exit_code
from tests.support.image_files import write_tiff
from tests.support.paths import REPOSITORY_ROOT
from tests.support.references import resize_image
from tests.support.synthetic_edits import make_scripted_editor
from unislider_core import (
    DeliverySettings,
    Settings,
    UniSliderError,
    edit,
    edit_directory,
    load_slider,
    read_image,
    save_slider,
)
from unislider_core.batch.paths import OutputNames
from unislider_core.export.provenance import remove_directories
from unislider_core.storage.output_lock import lock_output_directory

SETTINGS = Settings(megapixels=0.012, distance="rmse")
IMAGE_NAMES = ["a.png", "b.png", "c.png"]
# Exits without any clean-up when the second image is written but not yet renamed.
KILLED_RUN = """
import os
from tests.support.synthetic_edits import make_scripted_editor
from unislider_core import edit_directory, load_editor
rename = os.replace
os.replace = lambda source, target: os._exit(9) if str(target).endswith("b.png") else rename(source, target)
editor = make_scripted_editor(load_editor("miniature"), lambda image, strength: (1 - strength / 2) * image)
edit_directory(editor, input_directory, output_directory, "Make it night", 1, settings)
"""


def write_images(directory, sizes_by_name):
    directory.mkdir(parents=True, exist_ok=True)
    for name, size in sizes_by_name.items():
        Image.open(SOURCE_IMAGE_PATH).resize(size).save(directory / name)
    return directory


def write_mask(path, area):
    mask = np.zeros((60, 90), bool)
    mask[area] = True
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(mask).save(path)
    return mask


def run_batch(editor, input_directory, output_directory, value=1, settings=SETTINGS, **options):
    return edit_directory(editor, input_directory, output_directory, "Make it night", value, settings, **options)


@pytest.fixture(scope="module")
def editor(editor):
    """It darkens the image without the transformer. The tests of the command use the miniature itself."""
    return make_scripted_editor(editor, lambda image, strength: (1 - strength / 2) * image)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("alice"), dict.fromkeys(IMAGE_NAMES, (90, 60)))


@pytest.fixture(scope="module")
def finished_directory(editor, input_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    run_batch(editor, input_directory, directory)
    return directory


@pytest.fixture(scope="module")
def mixed_batch(tmp_path_factory):
    """The output directory and error message of the command, on files as users have them."""
    root = tmp_path_factory.mktemp("alice")
    photos = write_images(root / "photos", {"a.JPG": (90, 60), "a.png": (50, 80), "=café 夜.webp": (70, 70)})
    for name in ("0 broken.jpg", "._a.jpg", "raw.CR3"):
        (photos / name).write_bytes(b"junk")
    arguments = ["render", photos, "Make it night", "--value", 0.6, "--out", photos / "out", *FAST_RENDER_FLAGS]
    return photos / "out", run_failing_command("unislider_core", *arguments)


def test_each_image_keeps_its_name_and_size(mixed_batch):
    sizes = {path.name: Image.open(path).size for path in mixed_batch[0].glob("*.png")}
    assert sizes == {"a.JPG.png": (90, 60), "a.png.png": (50, 80), "=café 夜.png": (70, 70)}


def test_each_image_is_edited_to_the_value(mixed_batch):
    photos = json.loads((mixed_batch[0] / "values.json").read_bytes())["photos"]
    assert [photo["progress"] for photo in photos] == pytest.approx([0.6] * 3, abs=0.1)


def test_command_names_the_failed_image(mixed_batch):
    (message,) = mixed_batch[1].splitlines()
    assert message.startswith("error: 0 broken.jpg: Cannot decode")


def test_record_lists_failures_and_skipped_files(mixed_batch):
    record = json.loads((mixed_batch[0] / "values.json").read_bytes())
    assert list(record["failures"]) == ["0 broken.jpg"]
    assert record["skipped"] == ["raw.CR3"]


def test_batch_holds_no_directory_name(mixed_batch):
    assert [name for name, data in read_files(mixed_batch[0]).items() if b"alice" in data] == []


@pytest.mark.parametrize(
    "path",
    ["/home/alice/a.png", "/Users/Al Ice/a.png", r"C:\Users\alice\a.png", r"'C:\\Users\\alice\\a.png", "~/x/a.png"],
)
def test_directories_are_removed_from_messages(path):
    assert remove_directories(f"I/O error in {path}: 1/2 read", []).replace("'", "") == "I/O error in a.png: 1/2 read"


def test_unexpected_exception_fails_one_image(editor, input_directory, tmp_path):
    def fail_first_pass(*_):
        hook.remove()
        raise ZeroDivisionError("in the model")

    hook = editor.backbone.vae.encoder.register_forward_pre_hook(fail_first_pass)
    result = run_batch(editor, input_directory, tmp_path)
    assert result.failures == {"a.png": "ZeroDivisionError: in the model"}
    assert list(result.files) == ["b.png", "c.png"]


@pytest.mark.parametrize("name", ["callback", "image_callback"])
def test_exception_from_callback_stops_the_batch(editor, input_directory, tmp_path, name):
    with pytest.raises(ZeroDivisionError):
        run_batch(editor, input_directory, tmp_path, **{name: lambda *_: 1 / 0})
    assert json.loads((tmp_path / "values.json").read_bytes())["failures"] == {}
    assert not list(tmp_path.glob("*.png"))


def test_distance_that_cannot_be_loaded_stops_the_batch(editor, input_directory, tmp_path):
    with pytest.raises(UniSliderError, match="missing_module"):
        run_batch(editor, input_directory, tmp_path, settings=replace(SETTINGS, distance="missing_module:Distance"))
    assert json.loads((tmp_path / "values.json").read_bytes())["failures"] == {}


def test_empty_result_is_rendered_again(editor, input_directory, finished_directory, tmp_path):
    shutil.copytree(finished_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "b.png").write_bytes(b"")
    assert run_batch(editor, input_directory, tmp_path).resumed_count == 2
    assert read_files(tmp_path) == read_files(finished_directory)


@pytest.mark.parametrize("input_name", ["", "a.png"])
def test_own_output_is_refused_as_input(editor, finished_directory, input_name):
    with pytest.raises(UniSliderError, match="it holds the input"):
        run_batch(editor, finished_directory / input_name, finished_directory)


def test_hif_file_is_edited(editor, tmp_path):
    from_pillow(Image.open(SOURCE_IMAGE_PATH).resize((90, 60))).save(write_images(tmp_path / "photos", {}) / "a.HIF")
    assert run_batch(editor, tmp_path / "photos", tmp_path / "out").files == {"a.HIF": "a.png"}


def test_floating_point_tiff_keeps_its_range_by_default(editor, tmp_path):
    samples = np.full((60, 90, 3), 0.5, np.float32)
    samples[:, 60:] = 4
    write_tiff(write_images(tmp_path / "photos", {"b.png": (90, 60)}) / "a.tif", samples, {})
    write_mask(tmp_path / "mask.png", np.s_[:, :40])
    result = run_batch(editor, tmp_path / "photos", tmp_path / "out", mask_path=tmp_path / "mask.png")
    assert result.files == {"a.tif": "a.tif", "b.png": "b.png"}
    assert read_image(tmp_path / "out/a.tif").samples[..., 60:].eq(4).all()


def test_global_edit_of_floating_point_tiff_keeps_highlights_above_1(editor, source_image, tmp_path):
    samples = resize_image(source_image, 120, 180).permute(1, 2, 0).numpy().copy()
    samples[20:60, 20:80] = 4
    source = read_image(write_tiff(tmp_path / "a.tif", samples, {}))
    warm_editor = make_scripted_editor(editor, lambda image, _: image * torch.tensor([1, 0.9, 0.7]).view(3, 1, 1))
    result = edit(warm_editor, source, "Add fog", 1, Settings(megapixels=0.012, distance="rmse")).image()
    assert result.samples[0, 30:50, 30:70].min() > 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"precision": "bf16"}, "precision fp32, got bf16"), ({"num_inference_steps": 8}, "steps 4, got 8")],
)
def test_batch_with_another_backbone_is_refused(editor, input_directory, finished_directory, changes, message):
    backbone = copy.copy(editor.backbone)
    backbone.info = replace(backbone.info, **changes)
    expected = read_files(finished_directory)
    with pytest.raises(UniSliderError, match=message):
        run_batch(replace(editor, backbone=backbone), input_directory, finished_directory)
    assert read_files(finished_directory) == expected


@pytest.fixture
def released_batch(tmp_path, monkeypatch):
    """The command that wrote the sample in format 2, without its --precision fp32 and --distance cielab."""
    sample = shutil.copytree(REPOSITORY_ROOT / "tests/data/formats/batch-v2", tmp_path, dirs_exist_ok=True)
    (sample / "results/coffee.png").unlink()
    monkeypatch.chdir(REPOSITORY_ROOT)  # by a relative path, the miniature is an unknown Klein with no adapter
    flags = ["--model", "unislider_core/miniature/model", "--megapixels", 0.012, "--value", 0.6]
    return ["unislider_core", "render", sample / "photos", "Make it night", "--out", sample / "results", *flags]


@pytest.mark.parametrize("flags", [["--distance", "cielab"], []], ids=["original command", "auto distance"])
def test_released_batch_resumes(released_batch, tmp_path, flags):
    run_module(*released_batch, "--precision", "fp32", *flags)
    expected_directory = REPOSITORY_ROOT / "tests/data/formats/batch-v2/results"
    record = json.loads((tmp_path / "results/values.json").read_bytes())
    assert (record["axis"], record["settings"]["distance"]) == ("velocity", "cielab")
    assert (tmp_path / "results/cat.png").read_bytes() == (expected_directory / "cat.png").read_bytes()
    actual, expected = (Image.open(path / "coffee.png") for path in (tmp_path / "results", expected_directory))
    assert np.abs(np.array(actual, int) - expected).mean() < 3


def test_released_batch_refuses_another_precision(released_batch):
    assert "precision fp32, got fp16" in run_failing_command(*released_batch, "--precision", "fp16")


def test_killed_batch_resumes_to_identical_files(editor, input_directory, finished_directory, start_fork, tmp_path):
    variables = {"input_directory": input_directory, "output_directory": tmp_path, "settings": SETTINGS}
    assert wait_for_exit_code(start_fork(exec, KILLED_RUN, variables)) == 9
    assert not (tmp_path / "b.png").exists()
    assert run_batch(editor, input_directory, tmp_path).resumed_count >= 1
    assert read_files(tmp_path) == read_files(finished_directory)


def test_interrupted_batch_renders_only_unfinished_images(editor, input_directory, finished_directory, tmp_path):
    def interrupt_last_image(processed_count, image_count):
        if processed_count == image_count - 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_batch(editor, input_directory, tmp_path, image_callback=interrupt_last_image)
    frames = []
    run_batch(editor, input_directory, tmp_path, callback=frames.append)
    assert len(frames) == json.loads((tmp_path / "values.json").read_bytes())["photos"][-1]["renders"]
    assert read_files(tmp_path) == read_files(finished_directory)


@pytest.mark.parametrize("successful_write_count", [2, 3])  # the image's data, or the next journal entry, fails
def test_batch_resumes_after_full_disk(editor, input_directory, finished_directory, tmp_path, successful_write_count):
    descriptors = []

    def fail_when_full(descriptor):
        descriptors.append(descriptor)
        if len(descriptors) > successful_write_count:
            os.ftruncate(descriptor, max(0, os.fstat(descriptor).st_size - 20))
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fail_when_full)
        with pytest.raises(OSError, match="No space left"):
            run_batch(editor, input_directory, tmp_path)
    images = {name: data for name, data in read_files(tmp_path).items() if name.endswith(".png")}
    assert images.items() <= read_files(finished_directory).items()
    run_batch(editor, input_directory, tmp_path)
    assert read_files(tmp_path) == read_files(finished_directory)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"value": 0.5}, "value"),
        ({"settings": replace(SETTINGS, seed=1)}, "seed"),
        ({"image_format": "tiff"}, "format"),
        ({"delivery": DeliverySettings(long_side=40)}, "long_side"),
        ({"keep_private_metadata": True}, "keep_private_metadata"),
    ],
)
def test_batch_with_other_arguments_is_refused(editor, input_directory, finished_directory, options, name):
    expected = read_files(finished_directory)
    with pytest.raises(UniSliderError, match=f"holds a batch with {name}"):
        run_batch(editor, input_directory, finished_directory, **options)
    assert read_files(finished_directory) == expected


def test_changed_source_does_not_replace_its_result(editor, finished_directory, tmp_path):
    shutil.copytree(finished_directory, tmp_path / "out")
    result = run_batch(editor, write_images(tmp_path / "photos", {"a.png": (40, 30)}), tmp_path / "out")
    assert "delete a.png" in result.failures["a.png"]
    assert (tmp_path / "out/a.png").read_bytes() == (finished_directory / "a.png").read_bytes()


def test_added_source_does_not_replace_another_result(editor, finished_directory, tmp_path):
    shutil.copytree(finished_directory, tmp_path / "out")
    result = run_batch(editor, write_images(tmp_path / "photos", {"A.jpg": (40, 30)}), tmp_path / "out")
    assert result.files == {"A.jpg": "A.jpg.png"}


def test_output_names_differ_ignoring_case(tmp_path):
    paths = [tmp_path / name for name in ("a.png", "A.png", "a.jpg", "a.png.jpg", "\u00e9.jpg", "e\u0301.jpg")]
    output_names = OutputNames(paths, tmp_path)
    names = [output_names.assign(path, ".png") for path in paths]
    assert len({name.lower().replace("e\u0301", "\u00e9") for name in names}) == len(paths)


def test_second_run_into_locked_directory_is_refused(editor, input_directory, tmp_path):
    with lock_output_directory(tmp_path), pytest.raises(UniSliderError, match="in use by another run"):
        run_batch(editor, input_directory, tmp_path)


def test_slider_into_locked_directory_is_refused(tmp_path):
    slider = load_slider(REPOSITORY_ROOT / "tests/data/formats/slider-v2")
    with lock_output_directory(tmp_path), pytest.raises(UniSliderError, match="in use by another run"):
        save_slider(slider, tmp_path)


def test_input_directory_is_refused_as_output(editor, input_directory):
    with pytest.raises(UniSliderError, match="is not empty"):
        run_batch(editor, input_directory, input_directory)


@pytest.fixture(scope="module")
def masked_batch(editor, input_directory, tmp_path_factory):
    root = tmp_path_factory.mktemp("masked")
    mask = write_mask(root / "masks/A.bmp", np.s_[10:50, 40:80])
    write_mask(root / "masks/b.png", np.s_[:0])
    return root / "out", mask, run_batch(editor, input_directory, root / "out", mask_path=root / "masks")


def test_mask_is_found_by_name(masked_batch, input_directory):
    output_directory, mask, _ = masked_batch
    is_changed = (np.array(Image.open(output_directory / "a.png")) != Image.open(input_directory / "a.png")).any(2)
    assert is_changed[mask].mean() > 0.9
    assert not is_changed[~mask].any()


@pytest.mark.parametrize(("name", "cause"), [("b.png", "The mask is empty"), ("c.png", "Expected one mask named c.*")])
def test_empty_or_missing_mask_fails_one_image(masked_batch, name, cause):
    assert masked_batch[2].failures[name].startswith(cause)
