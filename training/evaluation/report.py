"""An evaluation's results as JSON, CSV and HTML."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from jinja2 import StrictUndefined, Template

from training.evaluation.methods import get_method_label
from unislider_core.export.figures import plot_progress_curves
from unislider_core.export.html import encode_data_url, render_html_page
from unislider_core.storage.files import write_json

type Result = dict[str, Any]
type ResultWithPreviews = tuple[Result, list[str]]  # with the data URLs of its frames

METRIC_TITLES = {
    "clip_direction": "CLIP direction ↑",
    "vqa_edit": "VQA edit ↑",
    "vqa_identity": "VQA identity ↓",
    "rmse_at_0": "RMSE@0 ↓",
    "musiq": "MUSIQ ↑",
    "clipiqa": "CLIP-IQA ↑",
    "v_vqa": "V VQA ↓",
    "v_lpips": "V LPIPS ↓",
    "v_distance": "V distance ↓",
    "cv": "CV ↓",
    "cv_cielab": "CV CIELAB ↓",
    "cv_root_lpips": "CV root LPIPS ↓",
    "diagonal": "RMSE to diagonal ↓",
    "seconds": "seconds",
}
TEXT_COLUMNS = ("method", "case", "category", "instruction", "status", "cause")
WORST_RESULT_COUNT = 6


def write_report(
    directory: Path, results: Sequence[Result], description: str, worst_results: Sequence[ResultWithPreviews]
) -> None:
    summaries = {"all": summarize_results(results)}
    if len(by_category := _group_results(results, "category")) > 1:
        summaries |= {category: summarize_results(by_category[category]) for category in sorted(by_category)}
    record = {"format_version": 1, "about": description, "summary": summaries, "cases": results}
    write_json(directory / "results.json", record)
    _write_csv(directory / "results.csv", results)
    (directory / "index.html").write_text(_render_page(results, summaries, description, worst_results), "utf-8")


def select_worst_results(results: Iterable[Result]) -> list[Result]:
    scored_results = [result for result in results if result["status"] == "ok"]
    return sorted(scored_results, key=lambda result: -result["scores"]["diagonal"])[:WORST_RESULT_COUNT]


def summarize_results(results: Sequence[Result]) -> dict[str, Any]:
    """Return, for each method, its label, its number of cases with each status, and the statistics of each metric."""
    summary = {}
    for method, group in _group_results(results, "method").items():
        counts = {
            status: sum(result["status"] == status for result in group) for status in ("ok", "unchanged", "failed")
        }
        metrics = {
            name: compute_confidence_interval(values)
            for name in METRIC_TITLES
            if (values := [result["scores"][name] for result in group if name in result["scores"]])
        }
        summary[method] = {"label": get_method_label(method), **counts, "metrics": metrics}
    return summary


def compute_confidence_interval(values: Sequence[float]) -> dict[str, float]:
    """Return the mean of `values` with its 95% bootstrap interval."""
    mean = float(np.mean(values))
    interval = (mean, mean)
    if len(set(values)) > 1:
        bootstrap = scipy.stats.bootstrap([values], np.mean, method="percentile", n_resamples=2000, rng=0)
        interval = (float(bootstrap.confidence_interval.low), float(bootstrap.confidence_interval.high))
    return {"mean": mean, "low": interval[0], "high": interval[1], "cases": len(values)}


def _group_results(results: Iterable[Result], key: str) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[result[key]].append(result)
    return groups


def _write_csv(path: Path, results: Sequence[Result]) -> None:
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, [*TEXT_COLUMNS, *METRIC_TITLES])
        writer.writeheader()
        for result in results:
            writer.writerow({key: _escape_csv_formula(result[key]) for key in TEXT_COLUMNS} | result["scores"])


def _escape_csv_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _render_page(
    results: Sequence[Result], summaries: dict[str, Any], description: str, worst_results: Sequence[ResultWithPreviews]
) -> str:
    by_element_id = {f"worst{index}": entry for index, entry in enumerate(worst_results)}
    template_text = Path(__file__).with_name("report.html").read_text("utf-8")
    body = Template(template_text, autoescape=True, undefined=StrictUndefined).render(
        description=description,
        summaries=summaries,
        columns={name: title for name, title in METRIC_TITLES.items() if any(name in r["scores"] for r in results)},
        curves_url=encode_data_url(plot_progress_curves(_compute_mean_curves(results), "value")),
        worst_results={element_id: result for element_id, (result, _) in by_element_id.items()},
        results=results,
    )
    sliders = {
        element_id: [
            {"value": index / (len(urls) - 1), "progress": progress, "url": url}
            for index, (progress, url) in enumerate(zip(result["progress"], urls, strict=True))
        ]
        for element_id, (result, urls) in by_element_id.items()
    }
    return render_html_page("UniSlider evaluation", body, sliders)


def _compute_mean_curves(results: Sequence[Result]) -> dict[str, dict[float, float]]:
    """Return each method's mean progress by value."""
    values = np.linspace(0, 1, 11)
    curves = {}
    for method, group in _group_results((result for result in results if result["status"] == "ok"), "method").items():
        resampled = [np.interp(values, np.linspace(0, 1, len(r["progress"])), r["progress"]) for r in group]
        curves[get_method_label(method)] = dict(zip(values, np.mean(resampled, axis=0), strict=True))
    return curves
