"""Evaluation of many cases, with the editor and the judge never in memory together."""

import gc
import time
from collections.abc import Iterator, Sequence
from itertools import batched

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from training.evaluation.cases import Case, Result
from training.evaluation.config import EvaluationConfig
from training.evaluation.methods import get_captions
from training.evaluation.metrics import MetricModels, compute_judge_scores, compute_trajectory_metrics
from training.vlm import Vlm, resolve_vlm_directory
from unislider_core.backbones.loading import load_backbone
from unislider_core.config.settings import ModelSettings
from unislider_core.distances.registry import load_distance
from unislider_core.errors import NoChangeError, UniSliderError, is_out_of_memory
from unislider_core.export.figures import make_thumbnail
from unislider_core.export.html import encode_data_url
from unislider_core.images.geometry import get_image_size, resize
from unislider_core.images.io import read_photo, to_image
from unislider_core.model_manager import ModelManager
from unislider_core.pipeline.editor import Editor

type UnjudgedResult = tuple[Case, Result, list[Image.Image]]  # with the source, then the frames

# Frames stay in RAM until the judge has seen them: 1.2 GB for this many cases, at the default size and frame count.
JUDGE_BATCH_SIZE = 64
PREVIEW_PIXELS = 360 * 240


class Evaluator:
    def __init__(self, model_settings: ModelSettings, config: EvaluationConfig, model_manager: ModelManager) -> None:
        self._model_settings = model_settings
        self._config = config
        self._model_manager = model_manager
        self._distance = load_distance(config.distance, model_manager)
        self._metric_models = MetricModels.load(config.metrics, model_manager)

    def evaluate_cases(self, cases: Sequence[Case]) -> None:
        """Store a result for each case. With the judge metric, the two models alternate on batches of cases."""
        has_judge = any(case.is_judged for case in cases)
        if has_judge:
            resolve_vlm_directory(self._config.judge)  # so that a failed download is reported before any rendering
        for batch in batched(cases, JUDGE_BATCH_SIZE if has_judge else len(cases)):
            unjudged_results = list(self._measure_cases(batch))
            _release_memory()
            if unjudged_results:
                self._judge_results(unjudged_results)
                _release_memory()

    def _measure_cases(self, cases: Sequence[Case]) -> Iterator[UnjudgedResult]:
        """Store each result, or yield it if it needs the judge's scores. The model is dropped at the end."""
        methods = {case.method for case in cases if case.method.axis != "frames"}
        backbone = load_backbone(self._model_settings, self._model_manager) if methods else None
        editors = {method: method.make_editor(backbone) for method in methods if backbone}
        for case in tqdm(cases, "Rendering", unit="case", disable=None):
            try:
                result, images = self._measure_case(case, editors.get(case.method))
            except (UniSliderError, RuntimeError) as error:
                if is_out_of_memory(error):
                    raise  # a fault of the settings, which would bias the means
                case.write_result("unchanged" if isinstance(error, NoChangeError) else "failed", str(error))
                continue
            if case.is_judged:
                yield case, result, [to_image(image[0]) for image in images]
            else:
                case.write_result(**result)

    @torch.no_grad()
    def _measure_case(self, case: Case, editor: Editor | None) -> tuple[Result, list[Tensor]]:
        """Return the measured part of the result, and the source and the frames at the size of scoring."""
        pair = case.pair
        source_image = read_photo(pair.image_path)
        start_time = time.perf_counter()
        frames = case.method.render_frames(editor, pair, source_image) if editor else case.method.read_frames(pair)
        seconds = time.perf_counter() - start_time
        source_size = get_image_size(source_image)
        size = [max(1, round(side * self._config.long_side / max(source_size))) for side in source_size]
        device = self._model_manager.device
        source, *frames = (resize(image, size).clamp(0, 1).to(device) for image in (source_image[None, :3], *frames))
        self._model_manager.load_to_device(self._distance)
        scores, progress = compute_trajectory_metrics(self._distance, source, frames)
        scores |= self._metric_models(source, frames, get_captions(pair)) | {"seconds": seconds}
        previews = [encode_data_url(make_thumbnail(frame[0], PREVIEW_PIXELS)) for frame in frames]
        return {"scores": scores, "progress": progress, "previews": previews}, [source, *frames]

    def _judge_results(self, unjudged_results: Sequence[UnjudgedResult]) -> None:
        judge = Vlm(self._config.judge, str(self._model_manager.device))
        for case, result, (source, *frames) in tqdm(unjudged_results, "Judging", unit="case", disable=None):
            result["scores"] |= compute_judge_scores(judge, case.pair.instruction, source, frames)
            case.write_result(**result)


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
