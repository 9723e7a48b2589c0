"""Evaluation of one method on one case. Each result has its own file, so an interruption loses none."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from training.data.pairs import Pair, compute_digest
from training.evaluation.methods import Method, MethodSpec, get_case_id
from training.evaluation.metrics import MetricModels, compute_trajectory_metrics
from training.evaluation.report import Result
from unislider_core.distances.base import Distance
from unislider_core.errors import NoChangeError, UniSliderError, is_out_of_memory
from unislider_core.export.html import encode_data_url
from unislider_core.images.geometry import get_image_size, limit_size_to_area, resize
from unislider_core.images.io import read_photo, to_image
from unislider_core.model_manager import ModelManager
from unislider_core.storage.files import write_bytes_atomic

RESULT_VERSION = 3  # increment when a method or a metric changes, so that stored results are computed again


@dataclass(frozen=True)
class Case:
    spec: MethodSpec
    pair: Pair
    is_judged: bool
    path: Path

    @classmethod
    def create(cls, spec: MethodSpec, pair: Pair, is_judged: bool, directory: Path) -> "Case":
        """Name the result by a digest that covers the adapter or frame files, so that a change invalidates it."""
        file_stats = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in spec.list_files(pair)]
        name = compute_digest(RESULT_VERSION, spec.text, file_stats, pair.key, pair.row, is_judged)
        return cls(spec, pair, is_judged, directory / "cases" / f"{name}.json")

    def is_finished(self) -> bool:
        """Return whether a result is stored. A failed case, or one whose file is damaged, is evaluated again."""
        try:
            return self.read_result()["status"] != "failed"
        except (FileNotFoundError, ValueError):
            return False

    def write_result(self, result: Result) -> None:
        write_bytes_atomic(self.path, json.dumps(result).encode())

    def read_result(self) -> Result:
        return {key: value for key, value in json.loads(self.path.read_bytes()).items() if key != "previews"}

    def read_previews(self) -> list[str]:
        return json.loads(self.path.read_bytes())["previews"]


class UnjudgedResult(NamedTuple):
    case: Case
    result: Result
    source: Image.Image
    frames: list[Image.Image]


@dataclass(frozen=True)
class CaseEvaluator:
    distance: Distance
    metric_models: MetricModels
    long_side: int
    model_manager: ModelManager

    def evaluate_case(self, case: Case, method: Method) -> UnjudgedResult | None:
        """Store the result of `case`, or return it if it still needs the judge's scores."""
        pair = case.pair
        result: Result = {
            "method": case.spec.text,
            "case": get_case_id(pair),
            "category": pair.row.get("category", "other"),
            "instruction": pair.instruction,
            "status": "ok",
            "cause": "",
            "scores": {},
        }
        try:
            measurements, images = self._measure_case(case, method)
        except (UniSliderError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise MemoryError(str(error)) from error  # a fault of the settings, which would bias the means
            status = "unchanged" if isinstance(error, NoChangeError) else "failed"
            case.write_result(result | {"status": status, "cause": str(error)})
            return None
        if case.is_judged:
            source, *frames = (to_image(image[0]) for image in images)
            return UnjudgedResult(case, result | measurements, source, frames)
        case.write_result(result | measurements)
        return None

    @torch.no_grad()
    def _measure_case(self, case: Case, method: Method) -> tuple[Result, list[Tensor]]:
        """Return the measured part of the result, and the source and the frames at the size of scoring."""
        source_image = read_photo(case.pair.image_path)
        start_time = time.perf_counter()
        raw_frames = method.get_frames(case.pair, source_image)
        seconds = time.perf_counter() - start_time
        size = [
            max(1, round(side * self.long_side / max(get_image_size(source_image))))
            for side in get_image_size(source_image)
        ]
        source, *frames = (
            resize(image, size).clamp(0, 1).to(self.model_manager.device)
            for image in (source_image[None, :3], *raw_frames)
        )
        self.model_manager.load_to_device(self.distance)
        scores, progress = compute_trajectory_metrics(self.distance, source, frames)
        scores |= self.metric_models(case.pair, source, frames) | {"seconds": seconds}
        previews = [_encode_preview(frame) for frame in frames]
        return {"scores": scores, "progress": progress, "previews": previews}, [source, *frames]


def _encode_preview(frame: Tensor) -> str:
    return encode_data_url(to_image(resize(frame, limit_size_to_area(get_image_size(frame), 360 * 240))[0]))
