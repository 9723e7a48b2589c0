import csv
import json
from unittest.mock import Mock
from weakref import WeakSet

import pytest
import torch

from tests.support.commands import SOURCE_IMAGE_PATH, run_failing_command, run_module
from tests.support.paths import REPOSITORY_ROOT
from training.data.pairs import read_pairs
from training.evaluation import runner
from training.evaluation.methods import Method
from unislider_core import Settings, to_image
from unislider_core.config.model_registry import MODELS

MARKUP_ID = "=fog<b>"
FOG_CASE = {
    "id": MARKUP_ID,
    "instruction": "Add fog",
    "source_caption": "keep the image the same",
    "target_caption": "Add fog",
}
UNCHANGED_CASE = {"id": "same", "instruction": "keep the image the same"}


def make_command(directory, cases, *methods):
    table_path = directory / "cases.jsonl"
    table_path.write_text("\n".join(json.dumps(case | {"image": str(SOURCE_IMAGE_PATH)}) for case in cases))
    flags = "--model miniature --frames 3 --megapixels 0.006 --distance rmse --long-side 64 --metrics --methods"
    return ["training.evaluate", "--data", table_path, "--out", directory / "out", *flags.split(), *methods]


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("out/cases/*")}


def read_summary(directory):
    return json.loads((directory / "out/results.json").read_bytes())["summary"]["all"]


@pytest.fixture(scope="module")
def evaluation_directory(tmp_path_factory, source_image):
    """Three methods on two cases, of which FlowSlider lacks captions for one, and `frames` lacks files for one."""
    directory = tmp_path_factory.mktemp("evaluation")
    frame_directory = directory / "frames" / MARKUP_ID
    frame_directory.mkdir(parents=True)
    for index in (0, 5, 10):
        to_image(source_image * (1 - index / 20)).save(frame_directory / f"{index}.png")
    methods = ["adapter:aimed", "flowslider", f"frames={frame_directory.parent}"]
    assert "2 of 6 cases failed" in run_failing_command(*make_command(directory, [FOG_CASE, UNCHANGED_CASE], *methods))
    return directory


def test_summary_counts_every_status(evaluation_directory):
    counts = [(row["ok"], row["unchanged"], row["failed"]) for row in read_summary(evaluation_directory).values()]
    assert counts == [(1, 1, 0), (1, 0, 1), (1, 0, 1)]


def test_precomputed_frames_are_sorted_numerically(evaluation_directory):
    *_, row = read_summary(evaluation_directory).values()
    assert row["metrics"]["diagonal"]["mean"] < 0.01


def test_csv_escapes_formulas(evaluation_directory):
    rows = csv.DictReader((evaluation_directory / "out/results.csv").read_text("utf-8-sig").splitlines())
    assert next(rows)["case"] == f"'{MARKUP_ID}"


def test_html_report_shows_cases_as_text(evaluation_directory, browser):
    page = browser.new_page()
    page.goto((evaluation_directory / "out/index.html").as_uri())
    assert page.get_by_role("slider").count() == 3
    assert page.get_by_text(MARKUP_ID).count() == 3
    assert page.get_by_text("changes nothing").count() == 1
    assert page.get_by_role("img", name="Mean progress").locator("polyline").count() == 3


def test_added_method_reuses_stored_results(tmp_path):
    run_module(*make_command(tmp_path, [FOG_CASE], "opacity"))
    previous = get_modification_times(tmp_path)
    run_module(*make_command(tmp_path, [FOG_CASE], "opacity", "velocity"))
    assert get_modification_times(tmp_path).items() > previous.items()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("velocity", ("progress", "uniform", "dinov2")),
        ("velocity:bisect", ("progress", "bisect", "dinov2")),
        ("velocity:aimed", ("progress", "aimed", "dinov2")),
        ("velocity:steps", ("steps", "aimed", "dinov2+cielab")),
    ],
)
def test_method_name_selects_placement_settings(text, expected):
    settings = Method.parse(text, Settings(distance="dinov2"), None).settings
    assert (settings.spacing, settings.placement, settings.distance) == expected


@pytest.mark.parametrize(("name", "model", "case_count"), [("photos", "klein-4b", 30), ("miniature", "miniature", 15)])
def test_bundled_cases_are_labelled(name, model, case_count):
    pairs = read_pairs(REPOSITORY_ROOT / f"benchmarks/{name}.jsonl", MODELS[model])
    assert sum(bool(pair.row["category"] and pair.row["target_caption"]) for pair in pairs) == case_count


def test_steering_is_labelled_as_simplification(tmp_path):
    run_module(*make_command(tmp_path, [FOG_CASE], "steering"))
    assert "steering (our simplification)" in (tmp_path / "out/index.html").read_text("utf-8")


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_out_of_memory_stops_evaluation(tmp_path, monkeypatch, error):
    monkeypatch.setattr(Method, "render_frames", Mock(side_effect=error))
    assert "Out of memory" in run_failing_command(*make_command(tmp_path, [FOG_CASE], "velocity"))
    assert not get_modification_times(tmp_path)


def test_judge_is_never_loaded_beside_editor(tmp_path, monkeypatch):
    live_models = WeakSet()
    load_events = []

    def load_backbone(*arguments):
        load_events.append(("editor", len(live_models)))
        backbone = load_backbone_unpatched(*arguments)
        live_models.add(backbone.transformer)
        return backbone

    class FakeJudge:
        def __init__(self, *_):
            load_events.append(("judge", len(live_models)))
            live_models.add(self)

        def compute_yes_probability(self, *_):
            return 0.75

    load_backbone_unpatched = runner.load_backbone
    monkeypatch.setattr(runner, "load_backbone", load_backbone)
    monkeypatch.setattr(runner, "Vlm", FakeJudge)
    monkeypatch.setattr(runner, "JUDGE_BATCH_SIZE", 1)
    run_module(*make_command(tmp_path, [FOG_CASE], "opacity", "velocity"), "--metrics", "judge", "--judge", tmp_path)
    assert load_events == [("editor", 0), ("judge", 0)] * 2
    assert read_summary(tmp_path)["velocity"]["metrics"]["vqa_edit"]["mean"] == 0.75


def test_methods_render_raw_frames():
    settings = Method.parse("velocity:steps", Settings(), None).settings
    assert not settings.detail
    assert not settings.auto_mask


def test_morph_is_a_method(tmp_path):
    run_module(*make_command(tmp_path, [FOG_CASE], "morph:steps"))
    metrics = read_summary(tmp_path)["morph:steps"]["metrics"]
    assert metrics["cv"]["mean"] < 0.1
