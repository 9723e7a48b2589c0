import json
from unittest.mock import patch

import pytest

from tests.support.commands import run_module
from tests.support.small_models import SMALL_VLM
from training.curation.stages import get_rejection_reason, read_seeds
from training.data.pairs import read_pairs
from training.vlm import Vlm
from unislider_core import to_image
from unislider_core.config.model_registry import MODELS


@pytest.fixture(scope="module")
def vlm():
    """One instance for all tests, with half its usual image side and short answers, which are most of its cost."""
    vlm = Vlm(SMALL_VLM, "cpu")
    vlm.processor.image_processor.max_image_size = {"longest_edge": 256}
    vlm.processor.image_seq_len //= 4
    generate_answer = vlm.generate_answer
    vlm.generate_answer = lambda images, question, max_new_tokens: generate_answer(images, question, 10)
    return vlm


def run_curate(directory, vlm):
    arguments = [directory / "photos", "--out", directory / "out", "--vlm", SMALL_VLM, "--tries", 1]
    with patch("training.curation.run.Vlm", lambda name, _: {SMALL_VLM: vlm}[name]):
        run_module("training.curate", *arguments)


@pytest.fixture(scope="module")
def result_paths(tmp_path_factory, source_image, vlm):
    """The result file of each photo, after curating a valid and an invalid one."""
    directory = tmp_path_factory.mktemp("curation")
    (directory / "photos").mkdir()
    to_image(source_image).save(directory / "photos/cat.png")
    (directory / "photos/invalid.jpg").write_bytes(b"junk")
    run_curate(directory, vlm)
    return {json.loads(path.read_bytes())["photo"]: path for path in directory.glob("out/verdicts/*")}


def test_yes_probability_depends_on_image(vlm, source_image):
    question = "Is there a cat in the picture? Answer with only Yes or No."
    assert vlm.compute_yes_probability([to_image(source_image)], question) > 0.5
    assert vlm.compute_yes_probability([to_image(0 * source_image)], question) < 0.5


def test_concept_seeds_are_500_distinct_ideas():
    assert len({seed.idea for seed in read_seeds()}) == 500


@pytest.mark.parametrize(
    "instruction", ["Add more cars to the street", "Turn it into 8-bit pixel art", "Make it a 1970s 3D film"]
)
def test_instruction_without_amount_is_accepted(instruction):
    assert get_rejection_reason(instruction) is None


@pytest.mark.parametrize("instruction", ["Make it slightly darker", "Brighten it by 30%", "Age her from 1 to 5"])
def test_instruction_with_amount_is_rejected(instruction):
    assert "amount" in get_rejection_reason(instruction)


def test_one_word_instruction_is_rejected():
    assert "too short" in get_rejection_reason("Night")


def test_curate_describes_photo(result_paths):
    assert "cat" in json.loads(result_paths["cat.png"].read_bytes())["description"].lower()


def test_curate_rejects_invalid_image(result_paths):
    assert "invalid.jpg" in json.loads(result_paths["invalid.jpg"].read_bytes())["rejected"]


def test_resumed_curation_writes_labelled_pairs(result_paths, vlm):
    path = result_paths["cat.png"]
    # The small model's own instructions are rarely accepted.
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"instruction": "Add fog", "rejected": ""}))
    run_curate(path.parents[2], vlm)
    (pair,) = read_pairs(path.parents[1], MODELS["klein-4b"])
    assert pair.instruction == "Add fog"
    assert pair.row["labels"] == f"model-labelled by {SMALL_VLM}"
