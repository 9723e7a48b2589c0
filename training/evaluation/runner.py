"""Evaluation of many cases, with the editor and the judge never in memory together."""

import gc
from collections.abc import Callable, Sequence
from itertools import batched

import torch
from tqdm import tqdm

from training.evaluation.cases import Case, CaseEvaluator, UnjudgedResult
from training.evaluation.config import EvaluationConfig
from training.evaluation.metrics import MetricModels, compute_judge_scores, load_quality_model
from training.vlm import Vlm, resolve_vlm_directory
from unislider_core.backbones.loading import load_backbone
from unislider_core.config.settings import ModelSettings
from unislider_core.distances.clip import ClipDistance
from unislider_core.distances.registry import load_distance
from unislider_core.model_manager import ModelManager
from unislider_core.pipeline.editor import Editor

# Frames stay in RAM until the judge has seen them: 1.2 GB for this many cases, at the default size and frame count.
JUDGE_BATCH_SIZE = 64


def evaluate_cases(
    cases: Sequence[Case], model: ModelSettings, config: EvaluationConfig, model_manager: ModelManager
) -> None:
    """Store a result for each case. With the judge metric, the two models alternate on batches of cases."""
    has_judge = any(case.is_judged for case in cases)
    if has_judge:
        resolve_vlm_directory(config.judge)  # so that a failed download is reported before any rendering
    distance = load_distance(config.distance, model_manager)
    evaluator = CaseEvaluator(distance, _load_metric_models(config, model_manager), config.long_side, model_manager)
    with tqdm(total=len(cases), unit="case", disable=None) as progress_bar:
        for batch in batched(cases, JUDGE_BATCH_SIZE if has_judge else len(cases)):
            unjudged_results = _render_cases(batch, model, evaluator, progress_bar.update)
            _release_memory()
            if unjudged_results:
                _judge_results(unjudged_results, Vlm(config.judge, model_manager.device))
                _release_memory()


def _load_metric_models(config: EvaluationConfig, model_manager: ModelManager) -> MetricModels:
    device = model_manager.device
    names = config.metrics
    return MetricModels(
        lpips=load_distance("lpips", model_manager).to(device) if "lpips" in names else None,
        clip=ClipDistance.from_hub(model_manager.models_directory).to(device) if "clip" in names else None,
        quality={name: load_quality_model(name, device) for name in names if name in ("clipiqa", "musiq")},
    )


def _render_cases(
    cases: Sequence[Case], model: ModelSettings, evaluator: CaseEvaluator, callback: Callable[[], object]
) -> list[UnjudgedResult]:
    """Evaluate `cases` with an editor that is dropped on return, and return those that the judge must score."""
    specs = {case.spec for case in cases}
    needs_editor = any(spec.axis != "frames" for spec in specs)
    editor = Editor(load_backbone(model, evaluator.model_manager)) if needs_editor else None
    methods = {spec: spec.create_method(editor) for spec in specs}
    unjudged_results = []
    for case in cases:
        if unjudged_result := evaluator.evaluate_case(case, methods[case.spec]):
            unjudged_results.append(unjudged_result)
        callback()
    return unjudged_results


def _judge_results(unjudged_results: Sequence[UnjudgedResult], judge: Vlm) -> None:
    for case, result, source, frames in tqdm(unjudged_results, "Judging", unit="case", disable=None, leave=False):
        judge_scores = compute_judge_scores(judge, case.pair.instruction, source, frames)
        case.write_result(result | {"scores": result["scores"] | judge_scores})


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
