"""Reading pairs from directories and tables, as users' tools save them."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.commands import run_failing_command
from training.data.pairs import Pair, read_pairs
from training.data.sampler import PairSampler
from unislider_core import UniSliderError
from unislider_core.config.model_registry import MODELS

KLEIN = MODELS["klein-4b"]
EXPECTED_PAIRS = [("a.JPG", "Make it night"), ("a.JPG", 'Add "fog", and rain; 夜'), ("b.png", "=Make it café")]


@pytest.fixture
def data_directory(tmp_path):
    (tmp_path / "sub").mkdir()
    Image.new("RGB", (60, 40), "red").save(tmp_path / "a.JPG")
    Image.new("RGB", (40, 60), "blue").save(tmp_path / "sub/b.png")
    for name in ("Thumbs.db", "._a.JPG", "._a.txt"):
        (tmp_path / name).write_bytes(b"\0\xff")
    return tmp_path


def read_name_instruction_pairs(data_path, **options):
    return [(pair.image_path.name, pair.instruction) for pair in read_pairs(data_path, KLEIN, **options)]


def encode_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode("utf-8-sig")


def test_each_caption_line_is_an_instruction(data_directory):
    (data_directory / "a.txt").write_bytes(f"{EXPECTED_PAIRS[0][1]}\r\n\r\n {EXPECTED_PAIRS[1][1]}".encode("utf-8-sig"))
    (data_directory / "sub/b.TXT").write_text(EXPECTED_PAIRS[2][1], "utf-8")
    assert read_name_instruction_pairs(data_directory) == EXPECTED_PAIRS


@pytest.mark.parametrize("kind", ["jsonl", ",", ";"])
@pytest.mark.parametrize(
    "header",
    [
        ("file_name", "text"),
        ("Image", "Caption"),
        ("image_path", "instruction"),
        ("control_path", "prompt"),
        ("input_image", "edit"),
    ],
)
def test_table_layouts_give_same_pairs(data_directory, kind, header):
    rows = [(name.replace("b.png", "sub\\b.png").replace("JPG", "jpg"), text) for name, text in EXPECTED_PAIRS]
    if kind == "jsonl":
        (data_directory / "metadata.jsonl").write_bytes(
            "\r\n\r\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows).encode("utf-8-sig")
        )
    else:
        (data_directory / "metadata.csv").write_bytes(
            encode_csv([["My pairs"], header, rows[0], [], ["", ""], *rows[1:]], kind)
        )
    assert read_name_instruction_pairs(data_directory) == EXPECTED_PAIRS


def test_control_image_is_source(data_directory):
    (data_directory / "x.jsonl").write_text(
        json.dumps({"image": "a.JPG", "control_path": "sub/b.png", "caption": "Add fog"})
    )
    assert read_name_instruction_pairs(data_directory / "x.jsonl") == [("b.png", "Add fog")]


@given(
    st.text(st.characters(categories=["L", "N", "P", "S"], max_codepoint=0x2FF), min_size=1), st.sampled_from(",;\t")
)
def test_csv_preserves_any_instruction(data_directory, text, delimiter):
    (data_directory / "x.csv").write_bytes(encode_csv([("image", "text"), ("a.JPG", text)], delimiter))
    assert read_name_instruction_pairs(data_directory / "x.csv") == [("a.JPG", text)]


def test_all_errors_are_reported_before_run_starts(data_directory):
    (data_directory / "a.txt").write_bytes("café".encode("cp1252"))
    (data_directory / "truncated.jpg").write_bytes((data_directory / "a.JPG").read_bytes()[:300])
    (data_directory / "truncated.txt").write_text("Add fog")
    lines = run_failing_command(
        "training.train", "--data", data_directory, "--out", data_directory / "run"
    ).splitlines()
    assert len(lines) == 3
    for cause in ("a.txt is not UTF-8", "b.png has no instruction", "truncated.jpg"):
        assert any(cause in line for line in lines)
    assert not (data_directory / "run").exists()


def test_table_errors_name_line_numbers(data_directory):
    (data_directory / "x.csv").write_text("image,text\ngone.jpg,Add fog\na.JPG,\na.JPG,Add fog, and rain\n")
    with pytest.raises(
        UniSliderError,
        match=r"line 2: there is no file gone.jpg.\n.*line 3: there is no instruction.*\n.*line 4: too many",
    ):
        read_name_instruction_pairs(data_directory / "x.csv")


def test_error_for_images_without_instructions_lists_options(data_directory):
    with pytest.raises(UniSliderError, match=r"--starter-instructions.*training\.curate"):
        read_name_instruction_pairs(data_directory)


def test_starter_instructions_give_three_pairs_per_image(data_directory):
    assert len(read_name_instruction_pairs(data_directory, use_starter_instructions=True)) == 6


@pytest.fixture
def sampler():
    return PairSampler(
        [Pair(None, text, digest=str(index)) for index in range(10) for text in "ab"], held_out=4, seed=0
    )


def test_each_training_pair_is_sampled_once_per_epoch(sampler):
    assert len({sampler.get_sample(index)[0] for index in range(16)}) == 16


def test_held_out_images_are_never_sampled(sampler):
    sampled_digests = {sampler.get_sample(index)[0].digest for index in range(32)}
    assert sampled_digests.isdisjoint(pair.digest for pair in sampler.validation_pairs)


def write_jsonl(directory, *records):
    (directory / "x.jsonl").write_text("\n".join(map(json.dumps, records)))
    return directory / "x.jsonl"


def read_image_names(directory):
    return [name for name, _ in read_name_instruction_pairs(directory, instructions=["Add fog"])]


@pytest.mark.parametrize(
    "cells",
    [
        {"control_path_0": "sub/b.png"},
        {"control_path_1": "sub/b.png", "control_path_2": None},
        {"control_path": ["sub/b.png"]},
        {"Control Images": ["sub/b.png"]},
        {"edit_image": "sub/b.png"},
    ],
)
def test_numbered_or_listed_control_image_is_source(data_directory, cells):
    table_path = write_jsonl(data_directory, {"image_path": "a.JPG", "caption": "Add fog", **cells})
    assert read_name_instruction_pairs(table_path) == [("b.png", "Add fog")]


def test_numbered_control_column_is_source_in_csv(data_directory):
    (data_directory / "x.csv").write_text("image,control_path_0,text\na.JPG,sub/b.png,Add fog\n")
    assert read_name_instruction_pairs(data_directory / "x.csv") == [("b.png", "Add fog")]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"control_path": ["sub/b.png", "a.JPG"]}, "expected one source image"),
        ({"control_path": "sub/b.png", "control_path_1": "a.JPG"}, "expected one source image"),
        ({"control_path": {"path": "sub/b.png"}}, "dict in control_path"),
        ({"control_path": ""}, "no control image"),
    ],
)
def test_unusable_control_image_is_reported(data_directory, cells, message):
    valid_row = {"image": "a.JPG", "control_path": "sub/b.png", "text": "Add fog"}
    with pytest.raises(UniSliderError, match=f"line 2: .*{message}"):
        read_name_instruction_pairs(write_jsonl(data_directory, valid_row, valid_row | cells))


def test_listed_instructions_give_one_pair_each(data_directory):
    table_path = write_jsonl(
        data_directory, {"image": "a.JPG", "instruction": ["Add fog", "Add rain"], "caption": "Red"}
    )
    assert read_name_instruction_pairs(table_path) == [("a.JPG", "Add fog"), ("a.JPG", "Add rain")]


def test_linked_directories_are_read_once(data_directory):
    (data_directory / "links").mkdir()
    for name, target in {"first": "sub", "second": "sub", "self": "links", "parent": "."}.items():
        (data_directory / "links" / name).symlink_to(data_directory / target)
    assert read_image_names(data_directory / "links") == ["b.png"]


def test_broken_link_is_reported(data_directory):
    (data_directory / "more").symlink_to(data_directory / "unmounted")
    with pytest.raises(UniSliderError, match="more is a link"):
        read_image_names(data_directory)


@pytest.mark.parametrize("name", ["a-masklabel.png", "a_mask.png", "A.mask.png", "masks/a.png", "sub/b-masklabel.png"])
def test_mask_file_is_ignored(data_directory, name, caplog):
    (data_directory / name).parent.mkdir(exist_ok=True)
    Image.new("L", (60, 40)).save(data_directory / name)
    assert read_image_names(data_directory) == ["a.JPG", "b.png"]
    assert name in caplog.text


@pytest.mark.parametrize("name", ["venetian_mask.png", "masks/venetian.png", "previews/venetian.png"])
def test_photo_with_similar_name_is_kept(data_directory, name):
    (data_directory / name).parent.mkdir(exist_ok=True)
    Image.new("RGB", (60, 40)).save(data_directory / name)
    assert len(read_image_names(data_directory)) == 3


def test_instruction_flag_replaces_caption_files(data_directory):
    (data_directory / "a.txt").write_text("A red rectangle")
    actual = read_name_instruction_pairs(data_directory, instructions=["Add fog", "Add rain"])
    assert actual == [("a.JPG", "Add fog"), ("a.JPG", "Add rain"), ("b.png", "Add fog"), ("b.png", "Add rain")]


def test_instruction_flag_rejects_table(data_directory):
    with pytest.raises(UniSliderError, match="--instruction needs a directory"):
        read_image_names(write_jsonl(data_directory, {"image": "a.JPG", "text": "Add rain"}))
