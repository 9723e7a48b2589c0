"""A saved slider opens again, in every format version, and trusts nothing in its directory."""

import errno
import json
import os
import shutil
from dataclasses import replace
from functools import cache

import av
import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.commands import read_files, run_failing_command, run_module
from tests.support.forks import wait_for_exit_code
from tests.support.image_files import make_master_samples, write_master
from tests.support.paths import REPOSITORY_ROOT
from unislider_core import (
    Settings,
    UniSliderError,
    animate,
    load_slider,
    make_slider,
    pick,
    read_image,
    read_photo,
    save_slider,
    write_image,
)
from unislider_core.adapters.adapter import LoraWeights

SAMPLES = REPOSITORY_ROOT / "tests/data/formats"
SETTINGS = Settings(frames=3, megapixels=0.012, distance="rmse")
CASES = ["8-bit tensor", "masked float tensor", "master with two regions"]
PICK_IN_NEW_PROCESS = """
import torch
from unislider_core import load_editor, load_slider, pick
from tests.support.short_prompts import enable_short_prompts
enable_short_prompts()
torch.set_num_threads(thread_count)
editor = load_editor("miniature")
for directory in directories:
    torch.save(pick(load_slider(directory, editor), 0.3, exact=True).picture(), f"{directory}.pt")
"""


@pytest.fixture(scope="module")
def saved_sliders(editor, tmp_path_factory):
    """Each case's slider, and the directory that it was moved to."""
    root = tmp_path_factory.mktemp("sliders")
    photo = read_photo(SAMPLES / "slider-v1/frames/000.png").contiguous()
    soft_mask = torch.zeros(photo.shape[1:])
    soft_mask[10:40, 20:60] = torch.linspace(0.5, 1, 40)
    two_regions = torch.zeros(300, 400)
    two_regions[:30, :40] = 1
    two_regions[-30:, -40:] = 1
    master = read_image(write_master(root / "master.tif", make_master_samples(300, 400)))
    inputs = [
        (photo, {}, "png"),
        (0.999 * photo, {"mask": soft_mask, "references": [photo.flip(2)]}, "png"),
        (master, {"mask": two_regions}, "jpeg"),
    ]
    sliders = {}
    for case, (source, options, image_format) in zip(CASES, inputs, strict=True):
        slider = make_slider(editor, source, "Make it night", SETTINGS, **options)
        save_slider(slider, root / "new", image_format=image_format)
        sliders[case] = (slider, (root / "new").rename(root / case))
    return sliders


@pytest.fixture
def slider_directory(saved_sliders, tmp_path):
    return shutil.copytree(saved_sliders[CASES[0]][1], tmp_path / "slider")


@cache
def pick_exact_frame(slider):
    return pick(slider, 0.3, exact=True)


def change_record(directory, change):
    record = json.loads((directory / "slider.json").read_bytes())
    change(record)
    (directory / "slider.json").write_text(json.dumps(record))


def test_exact_pick_is_identical_in_new_process(saved_sliders, start_fork):
    directories = [directory for _, directory in saved_sliders.values()]
    variables = {"directories": directories, "thread_count": torch.get_num_threads()}
    assert wait_for_exit_code(start_fork(exec, PICK_IN_NEW_PROCESS, variables)) == 0
    for case, (slider, directory) in saved_sliders.items():
        assert torch.equal(torch.load(f"{directory}.pt"), pick_exact_frame(slider).picture()), case


@pytest.mark.parametrize("case", CASES)
def test_stops_are_identical_without_editor(saved_sliders, case):
    slider, directory = saved_sliders[case]
    assert torch.equal(torch.stack([*load_slider(directory).compose_frames()]), torch.stack([*slider.compose_frames()]))


def test_edit_region_is_restored(saved_sliders, tmp_path):
    slider = saved_sliders[CASES[0]][0]
    region = torch.zeros_like(slider.stops[-1].frame[:, :1], dtype=torch.float32)
    region[..., 20:60, 20:60] = 1
    path = slider.path.with_edit_region(region)
    slider = replace(slider, stops=tuple(replace(stop, path=path) for stop in slider.stops))
    save_slider(slider, tmp_path)
    assert torch.equal(pick(load_slider(tmp_path), 1).picture(), pick(slider, 1).picture())


@pytest.mark.parametrize("case", CASES[:2])
def test_saving_loaded_slider_gives_same_files(saved_sliders, tmp_path, case):
    directory = saved_sliders[case][1]
    save_slider(load_slider(directory), tmp_path)
    assert read_files(tmp_path) == read_files(directory)


def test_failed_save_leaves_no_file(saved_sliders, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        save_slider(saved_sliders[CASES[0]][0], tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("case", CASES)
def test_morph_between_stops_is_identical_without_editor(saved_sliders, case):
    slider, directory = saved_sliders[case]
    assert torch.equal(animate(load_slider(directory), [0.3, 1.2]), animate(slider, [0.3, 1.2], exact=False))


def test_exact_pick_without_editor_says_that_it_is_a_morph(slider_directory):
    assert "needs the model, miniature" in pick(load_slider(slider_directory), 0.3, exact=True).notes[0]


@pytest.mark.parametrize("sample", [None, "slider-v2"])
def test_changed_source_is_refused(slider_directory, tmp_path, sample):
    directory = shutil.copytree(SAMPLES / sample, tmp_path / sample) if sample else slider_directory
    write_image(directory / "state/source.png", 0.9 * read_photo(directory / "state/source.png"))
    with pytest.raises(UniSliderError, match=r"source\.png was changed"):
        load_slider(directory)


def test_changed_tensors_are_refused(slider_directory):
    path = slider_directory / "state/tensors.safetensors"
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    with pytest.raises(UniSliderError, match=r"tensors\.safetensors was changed"):
        load_slider(slider_directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "klein-4b"}, "made with model klein-4b, got miniature"),
        ({"model_fingerprint": "0"}, "other weights of miniature"),
        ({"axis": "slideredit"}, "axis slideredit, got adapter"),
    ],
)
def test_other_model_is_refused(editor, slider_directory, changes, message):
    change_record(slider_directory, lambda record: record.update(changes))
    with pytest.raises(UniSliderError, match=message):
        load_slider(slider_directory, editor)


def test_retrained_adapter_is_refused(editor, slider_directory):
    layers = {name: LoraWeights(down, 1.01 * up) for name, (down, up) in editor.adapter.layers.items()}
    with pytest.raises(UniSliderError, match=r"got adapter\.safetensors with other weights"):
        load_slider(slider_directory, editor.with_axis("adapter", replace(editor.adapter, layers=layers)))


def test_missing_adapter_is_refused(editor, slider_directory):
    with pytest.raises(UniSliderError, match=r"adapter adapter\.safetensors, got none"):
        load_slider(slider_directory, editor.with_axis("velocity"))


@pytest.mark.parametrize(("distance", "risk"), [("tabnanny:Whitespace", "runs that code"), ("clip", "may download")])
def test_record_does_not_select_code_or_download(editor, slider_directory, distance, risk):
    change_record(slider_directory, lambda record: record["settings"].update(distance=distance))
    with pytest.raises(UniSliderError, match=risk):
        pick(load_slider(slider_directory, editor), 0.3, exact=True)


def test_custom_distance_is_used_when_permitted(editor, saved_sliders, slider_directory):
    distance = "unislider_core.distances.pixel:RmseDistance"
    change_record(slider_directory, lambda record: record["settings"].update(distance=distance))
    actual = pick(load_slider(slider_directory, editor, distance=distance), 0.3, exact=True)
    assert torch.equal(actual.picture(), pick_exact_frame(saved_sliders[CASES[0]][0]).picture())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record["stops"][1].update(file="../other.png"), "stops.1.file"),
        (lambda record: record["state"].update(source_file="/photos/other.png"), "state.source_file"),
        (lambda record: record["settings"].update(megapixels=1e6), "megapixels"),
        (lambda record: record["settings"].update(megapixels=0.03), "shapes of its frames"),
        (lambda record: record["state"]["keyframe_positions"].pop(1), "shapes of its frames"),
        (lambda record: record["stops"].reverse(), "from the source to the full edit"),
        (lambda record: record.update(format_version=4), "update UniSlider"),
        (lambda record: record.pop("format_version"), "'format_version' is missing"),
        (lambda record: record.clear(), "no key 'stops'"),
    ],
)
def test_invalid_record_is_refused(slider_directory, change, message):
    change_record(slider_directory, change)
    with pytest.raises(UniSliderError, match=message):
        load_slider(slider_directory)


@pytest.mark.parametrize("name", ["slider.json", "state/source.png", "state/tensors.safetensors"])
def test_truncated_file_is_named(slider_directory, name):
    os.truncate(slider_directory / name, 100)
    with pytest.raises(UniSliderError, match=name.rpartition("/")[2]):
        load_slider(slider_directory)


def test_link_out_of_directory_is_refused(slider_directory, tmp_path):
    (slider_directory / "state").rename(tmp_path / "outside")
    (slider_directory / "state").symlink_to(tmp_path / "outside")
    with pytest.raises(UniSliderError, match="a link to a file outside"):
        load_slider(slider_directory)


@pytest.mark.parametrize("name", ["slider-v1", "slider-v1-masked", "slider-v1-api-masked", "slider-v2"])
def test_stored_sample_gives_its_stops(name):
    expected = read_photo(SAMPLES / name / "frames/001.png")
    errors = 255 * (pick(load_slider(SAMPLES / name), 0.5).picture() - expected).abs()
    assert errors.max() <= 2.01  # version 2's stops are composed again, with today's detail restoration
    assert errors.gt(1.01).float().mean() < 0.001


@pytest.mark.parametrize("name", ["slider-v1", "slider-v2"])
@pytest.mark.parametrize("has_inputs", [True, False])
def test_stored_sample_renders_new_frame(editor, tmp_path, name, has_inputs):
    directory = shutil.copytree(SAMPLES / name, tmp_path / name)
    if not has_inputs:
        change_record(directory, lambda record: record.update(inputs={}))
    editor = editor.with_axis(json.loads((directory / "slider.json").read_bytes())["axis"])
    source, middle, edited = (read_photo(directory / f"frames/00{index}.png") for index in range(3))
    actual = pick(load_slider(directory, editor), 0.75, exact=True).picture()
    assert source.dist(middle) < source.dist(actual) < source.dist(edited)


@pytest.mark.parametrize("name", ["slider-v1-masked", "slider-v1-api-masked"])
def test_version_1_with_mask_keeps_unmasked_pixels_between_stops(editor, name):
    source, middle, edited = (read_photo(SAMPLES / name / f"frames/00{index}.png") for index in range(3))
    is_unmasked = ((source == middle) & (source == edited)).all(0)
    actual = pick(load_slider(SAMPLES / name, editor), 0.3, exact=True).picture()
    assert is_unmasked.float().mean() > 0.3
    torch.testing.assert_close(actual[:, is_unmasked], source[:, is_unmasked], atol=1.01 / 255, rtol=0)


def test_version_1_is_saved_again_without_its_paths(tmp_path):
    directory = shutil.copytree(SAMPLES / "slider-v1-masked", tmp_path / "old")
    change_record(directory, lambda record: record["inputs"].update(mask="C:\\Users\\alice\\mask.png"))
    save_slider(load_slider(directory), tmp_path / "new")
    slider = load_slider(tmp_path / "new")
    assert slider.inputs["mask"] == "mask.png"
    assert torch.equal(pick(slider, 0.5).picture(), read_photo(directory / "frames/001.png"))


@pytest.mark.parametrize(
    ("value", "flags", "exact"),
    [
        (0.3, [], False),
        (0.3, ["--model", "miniature"], True),
        (-0.3, [], False),
        (0.3, ["--model", "miniature", "--no-exact"], False),
    ],
)
def test_pick_command_writes_frame(saved_sliders, tmp_path, value, flags, exact):
    slider, directory = saved_sliders[CASES[2]]
    run_module("unislider_core", "pick", directory, "--value", value, "--out", tmp_path / "actual.tif", *flags)
    write_image(tmp_path / "expected.tif", (pick_exact_frame(slider) if exact else pick(slider, value)).image())
    assert (tmp_path / "actual.tif").read_bytes() == (tmp_path / "expected.tif").read_bytes()


def test_pick_command_refuses_other_model_before_loading_it(slider_directory, tmp_path):
    message = run_failing_command(
        "unislider_core", "pick", slider_directory, "--value", 0.3, "--model", "klein-4b", "--out", tmp_path / "a.png"
    )
    assert "made with model miniature, got klein-4b" in message


def test_lora_slider_reopens_with_recorded_scale(tmp_path):
    flags = ["--model", "miniature", "--adapter", REPOSITORY_ROOT / "unislider_core/miniature/adapter.safetensors"]
    render_flags = ["--axis", "lora", "--lora-scale", -1.5, "--frames", 2, "--megapixels", 0.012, "--distance", "rmse"]
    photo = SAMPLES / "slider-v1/frames/000.png"
    run_module("unislider_core", "render", photo, "", "--out", tmp_path / "slider", *flags, *render_flags)
    run_module("unislider_core", "pick", tmp_path / "slider", "--value", 0.5, "--out", tmp_path / "a.png", *flags)
    source, middle, edited = map(read_photo, [photo, tmp_path / "a.png", tmp_path / "slider/frames/001.png"])
    assert source.dist(middle) / middle.dist(edited) == pytest.approx(1, abs=0.15)
    cross_fade = torch.lerp(source, edited, 0.5)  # it would meet the assertion above
    morph = pick(load_slider(tmp_path / "slider"), 0.5).picture()
    assert min(middle.dist(cross_fade), middle.dist(morph)) > 0.05 * source.dist(edited)
    assert json.loads((tmp_path / "slider/slider.json").read_bytes())["lora_scale"] == -1.5


def test_animate_command_writes_mp4_of_photo_with_odd_sides(slider_directory, tmp_path):
    flags = ["--model", "miniature", "--frames", 4, "--easing", "linear", "--ping-pong"]
    run_module("unislider_core", "animate", slider_directory, "--out", tmp_path / "a.mp4", *flags)
    with av.open(tmp_path / "a.mp4") as container:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert frames.shape == (6, 48, 74, 3)
    assert np.sign(np.diff(frames.mean((1, 2, 3)))).tolist() == [-1, -1, -1, 1, 1]
    assert frames[0].mean() == pytest.approx(np.mean(Image.open(slider_directory / "frames/000.png")), abs=2)
