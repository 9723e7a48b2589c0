"""An evaluation run, from its arguments to its report."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from accelerate import PartialState

from training.data.pairs import read_pairs
from training.evaluation.cases import Case
from training.evaluation.config import MUTABLE_SETTINGS, EvaluationConfig
from training.evaluation.methods import Method
from training.evaluation.report import report_results
from training.evaluation.runner import Evaluator
from training.output_directory import OutputDirectory
from unislider_core.backbones.identification import resolve_model_info
from unislider_core.config.settings import ModelSettings, Settings
from unislider_core.model_manager import ModelManager


def run_evaluation(data: Path, out: Path, model: ModelSettings, config: EvaluationConfig) -> None:
    model_info = resolve_model_info(model.model)
    state = PartialState()
    distance = model_info.distance if config.distance == "auto" else config.distance
    config = replace(config, distance=distance, megapixels=config.megapixels or min(0.375, model_info.megapixels))
    settings = Settings(config.frames, config.seed, distance=distance, megapixels=config.megapixels)
    axis = "adapter" if config.adapter or model_info.adapter else "velocity"
    method_texts = dict.fromkeys(config.methods or (axis, f"{axis}:aimed"))
    methods = [Method.parse(text, settings, config.adapter) for text in method_texts]
    pairs = read_pairs(data, model_info)
    output_directory = OutputDirectory(out, required_key="long_side", result_names=("cases",))
    arguments = asdict(model) | asdict(config)
    record = {name: str(value) for name, value in arguments.items() if name not in MUTABLE_SETTINGS}
    with output_directory.lock(record) if state.is_main_process else nullcontext():
        if state.is_main_process:
            output_directory.write_record(record)
        state.wait_for_everyone()
        cases = [
            Case.create(method, pair, "judge" in config.metrics and index % config.judge_every == 0, out)
            for index, pair in enumerate(pairs)
            for method in methods
        ]
        process_cases = cases[state.process_index :: state.num_processes]
        if pending_cases := [case for case in process_cases if not case.is_finished()]:
            Evaluator(model, config, ModelManager(state.device)).evaluate_cases(pending_cases)
        state.wait_for_everyone()
        state.destroy_process_group()
        if state.is_main_process:
            description = f"{model_info.name}, {len(pairs)} cases, raw frames, {distance} distance."
            report_results(out, cases, f"{description} {model_info.warning}".strip())
