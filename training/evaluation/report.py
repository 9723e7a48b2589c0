"""An evaluation's results as JSON, CSV, HTML and console text."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from jinja2 import StrictUndefined, Template

from training.evaluation.cases import Case, Result
from unislider_core.errors import UniSliderError
from unislider_core.export.figures import SERIES_COLOURS
from unislider_core.export.html import render_html_page
from unislider_core.storage.files import write_json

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


def report_results(directory: Path, cases: Sequence[Case], description: str) -> None:
    """Write and print the results of `cases`, then raise if any failed."""
    results = [case.read_result() for case in cases]
    labels = {case.method.text: case.method.label for case in cases}
    summaries = {"all": _summarize_results(results, labels)}
    if len(categories := sorted({result["category"] for result in results})) > 1:
        for category in categories:
            summaries[category] = _summarize_results(_select_results(results, "category", category), labels)
    record = {"format_version": 1, "about": description, "summary": summaries, "cases": results}
    write_json(directory / "results.json", record)
    _write_csv(directory / "results.csv", results)
    (directory / "index.html").write_text(_render_page(record, cases, labels), "utf-8")
    print(description)
    for row in summaries["all"].values():
        means = ", ".join(f"{name} {value['mean']:.3f}" for name, value in row["metrics"].items())
        print(f"{row['label']}: {row['ok']} scored, {row['unchanged']} unchanged, {row['failed']} failed. {means}")
    print(f"Open {(directory / 'index.html').absolute()}")
    if failures := _select_results(results, "status", "failed"):
        raise UniSliderError(
            f"{len(failures)} of {len(results)} cases failed, and the means exclude them. The same command retries "
            f"them. The first cause: {failures[0]['cause']}"
        )


def _summarize_results(results: Sequence[Result], labels: dict[str, str]) -> dict[str, Any]:
    """Return, for each method, its label, its number of cases with each status, and the statistics of each metric."""
    summary = {}
    for method, label in labels.items():
        group = _select_results(results, "method", method)
        counts = {status: len(_select_results(group, "status", status)) for status in ("ok", "unchanged", "failed")}
        metrics = {
            name: compute_confidence_interval(values)
            for name in METRIC_TITLES
            if (values := [result["scores"][name] for result in group if name in result["scores"]])
        }
        summary[method] = {"label": label, **counts, "metrics": metrics}
    return summary


def compute_confidence_interval(values: Sequence[float]) -> dict[str, float]:
    """Return the mean of `values` with its 95% bootstrap interval."""
    mean = float(np.mean(values))
    interval = (mean, mean)
    if len(set(values)) > 1:
        bootstrap = scipy.stats.bootstrap([values], np.mean, method="percentile", n_resamples=2000, rng=0)
        interval = (float(bootstrap.confidence_interval.low), float(bootstrap.confidence_interval.high))
    return {"mean": mean, "low": interval[0], "high": interval[1], "cases": len(values)}


def _select_results(results: Sequence[Result], key: str, value: str) -> list[Result]:
    return [result for result in results if result[key] == value]


def _write_csv(path: Path, results: Sequence[Result]) -> None:
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, [*TEXT_COLUMNS, *METRIC_TITLES])
        writer.writeheader()
        for result in results:
            writer.writerow({key: _escape_csv_formula(result[key]) for key in TEXT_COLUMNS} | result["scores"])


def _escape_csv_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _render_page(record: dict[str, Any], cases: Sequence[Case], labels: dict[str, str]) -> str:
    """`record` is the content of results.json, with one result for each of `cases`."""
    results = record["cases"]
    scored_results = _select_results(results, "status", "ok")
    worst_results = sorted(scored_results, key=lambda result: -result["scores"]["diagonal"])[:WORST_RESULT_COUNT]
    mean_curves = {
        label: _compute_mean_curve(group)
        for method, label in labels.items()
        if (group := _select_results(scored_results, "method", method))
    }
    template_text = Path(__file__).with_name("report.html").read_text("utf-8")
    body = Template(template_text, autoescape=True, undefined=StrictUndefined).render(
        record,
        columns={name: title for name, title in METRIC_TITLES.items() if any(name in r["scores"] for r in results)},
        mean_curves=mean_curves,
        colours=SERIES_COLOURS,
        worst_results=worst_results,
    )
    sliders = {}
    for number, result in enumerate(worst_results, 1):
        urls = cases[results.index(result)].read_previews()
        stops = zip(np.linspace(0, 1, len(urls)), result["progress"], urls, strict=True)
        sliders[f"worst{number}"] = [dict(zip(("value", "progress", "url"), stop, strict=True)) for stop in stops]
    return render_html_page("UniSlider evaluation", body, sliders)


def _compute_mean_curve(results: Sequence[Result]) -> list[float]:
    """Return the mean progress at the values 0, 0.1, ... 1."""
    curves = (result["progress"] for result in results)
    resampled = [np.interp(np.linspace(0, 1, 11), np.linspace(0, 1, len(curve)), curve) for curve in curves]
    return np.mean(resampled, axis=0).tolist()
