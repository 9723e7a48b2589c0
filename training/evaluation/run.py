"""An evaluation run, from its arguments to its report."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from accelerate import PartialState

from training.data.pairs import read_pairs
from training.evaluation.cases import Case
from training.evaluation.config import EvaluationConfig
from training.evaluation.methods import MethodSpec
from training.evaluation.report import select_worst_results, summarize_results, write_report
from training.evaluation.runner import evaluate_cases
from training.output_directory import OutputDirectory
from unislider_core.backbones.identification import resolve_model_info
from unislider_core.config.settings import ModelSettings, Settings
from unislider_core.errors import UniSliderError
from unislider_core.model_manager import ModelManager


def run_evaluation(
    data: Path,
    out: Path,
    model: ModelSettings,
    config: EvaluationConfig,
    adapter: Path | None,
    methods: tuple[str, ...],
    judge_every: int,
) -> None:
    info = resolve_model_info(model.model)
    state = PartialState()
    distance = info.distance if config.distance == "auto" else config.distance
    config = replace(config, distance=distance, megapixels=config.megapixels or min(0.375, info.megapixels))
    settings = Settings(config.frames, config.seed, distance=distance, megapixels=config.megapixels)
    axis = "adapter" if adapter or info.adapter else "velocity"
    specs = [MethodSpec.parse(text, settings, adapter) for text in dict.fromkeys(methods or (axis, f"{axis}:aimed"))]
    pairs = read_pairs(data, info)
    output_directory = OutputDirectory(out, required_key="long_side", result_names=("cases",))
    record = {name: str(value) for name, value in (asdict(model) | asdict(config)).items()}
    with output_directory.lock(record) if state.is_main_process else nullcontext():
        if state.is_main_process:
            output_directory.write_record(record)
        state.wait_for_everyone()
        cases = [
            Case.create(spec, pair, "judge" in config.metrics and index % judge_every == 0, out)
            for index, pair in enumerate(pairs)
            for spec in specs
        ]
        process_cases = cases[state.process_index :: state.num_processes]
        if pending_cases := [case for case in process_cases if not case.is_finished()]:
            evaluate_cases(pending_cases, model, config, ModelManager(state.device))
        state.wait_for_everyone()
        state.destroy_process_group()
        if state.is_main_process:
            description = f"{info.name}, {len(pairs)} cases, raw frames, {distance} distance. {info.note}".strip()
            _report_results(cases, out, description)


def _report_results(cases: list[Case], output_directory: Path, description: str) -> None:
    results = [case.read_result() for case in cases]
    write_report(
        output_directory,
        results,
        description,
        [(result, cases[results.index(result)].read_previews()) for result in select_worst_results(results)],
    )
    print(description)
    for row in summarize_results(results).values():
        means = ", ".join(f"{name} {value['mean']:.3f}" for name, value in row["metrics"].items())
        print(f"{row['label']}: {row['ok']} scored, {row['unchanged']} unchanged, {row['failed']} failed. {means}")
    print(f"Open {(output_directory / 'index.html').absolute()}")
    if failures := [result for result in results if result["status"] == "failed"]:
        raise UniSliderError(
            f"{len(failures)} of {len(results)} cases failed, and the means exclude them. The same command retries "
            f"them. The first cause: {failures[0]['cause']}"
        )
