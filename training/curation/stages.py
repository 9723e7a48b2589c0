"""The three stages of the paper's Appendix D, for one image."""

import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from PIL import Image

from training.vlm import Vlm

DESCRIBE_PROMPT = "Describe this photograph in one neutral sentence: its subjects and its setting."
SCREEN_PROMPT = (
    "Is this photograph empty, with only a blank wall, plain sky, bare water or an abstract texture in it? "
    "Answer with only Yes or No."
)
WRITE_PROMPT = (
    "This photograph shows: {description}\nWrite one instruction for an image editor, on this idea: {seed}. "
    "Adapt it to what is in the photograph. The edit must be one that could be applied by any amount. "
    "Use about eight words, start with a verb, and do not say how much. Reply with the instruction alone."
)
JUDGE_PROMPT = (
    'An image editor is to apply this instruction to the photograph: "{instruction}". Does it make sense here, '
    "would it change the picture visibly, and could it be applied partly as well as fully? "
    "Answer with only Yes or No."
)
# The slider sets the amount, so an instruction must not. "3D", "8-bit" and "1970s" name a look, not an amount.
AMOUNT_PATTERN = re.compile(
    r"%|\bpercent|\b(slight|subtl|somewhat|a bit|a little|a lot|very\b|extreme|gradual|moderate|heavily|barely|slider|"
    r"intensity|strength)|\b\d+(\.\d+)?x?\b(?!-bit| ?mm)",
    re.IGNORECASE,
)
WORD_COUNT_RANGE = range(2, 21)


@dataclass(frozen=True)
class ConceptSeed:
    category: str  # global, attribute or structural
    idea: str


@dataclass(frozen=True)
class CurationResult:
    description: str = ""
    seed: str = ""
    category: str = ""
    instruction: str = ""
    rejected: str | None = None  # the reason


def read_seeds() -> list[ConceptSeed]:
    categories = tomllib.loads(Path(__file__).with_name("seeds.toml").read_text("utf-8"))
    return [
        ConceptSeed(category, f"{topic.replace('_', ' ')}: {idea}")
        for category, topics in categories.items()
        for topic, ideas in topics.items()
        for idea in re.split(r",\s*", " ".join(ideas.split()))
    ]


def curate_image(vlm: Vlm, image: Image.Image, seeds: list[ConceptSeed], rng: Random, tries: int) -> CurationResult:
    if vlm.compute_yes_probability([image], SCREEN_PROMPT) >= 0.5:
        return CurationResult(rejected="the photo has no content to edit")
    result = CurationResult(description=vlm.generate_answer([image], DESCRIBE_PROMPT, max_new_tokens=60))
    for seed in rng.sample(seeds, tries):
        answer = vlm.generate_answer(
            [image], WRITE_PROMPT.format(description=result.description, seed=seed.idea), max_new_tokens=40
        )
        instruction = answer.partition("\n")[0].strip(" \"'*")
        reason = get_rejection_reason(instruction)
        if not reason and vlm.compute_yes_probability([image], JUDGE_PROMPT.format(instruction=instruction)) < 0.5:
            reason = "the judge rejected the instruction"
        result = replace(result, seed=seed.idea, category=seed.category, instruction=instruction, rejected=reason)
        if not reason:
            break
    return result


def get_rejection_reason(instruction: str) -> str | None:
    if AMOUNT_PATTERN.search(instruction):
        return "the instruction specifies an amount"
    return None if len(instruction.split()) in WORD_COUNT_RANGE else "the instruction is too short or too long"
