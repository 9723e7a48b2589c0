import numpy as np
import pytest
import torch

from training.evaluation.metrics import (
    MetricModels,
    compute_clip_direction,
    compute_judge_scores,
    compute_trajectory_metrics,
)
from training.evaluation.report import compute_confidence_interval
from unislider_core import Distance
from unislider_core.distances.pixel import RmseDistance
from unislider_core.distances.registry import load_distance

SEQUENCES = {
    "even": ([0, 0.25, 0.5, 0.75, 1], {"cv": 0, "v_distance": 0, "diagonal": 0}),
    "dead zone": ([0, 0, 0, 0.5, 1], {"cv": 1, "v_distance": 0, "diagonal": (0.375 / 5) ** 0.5}),
    "jump": ([0, 0, 1, 1, 1], {"cv": 3**0.5, "v_distance": 0, "diagonal": (0.375 / 5) ** 0.5}),
    "reversal": ([0, 0.5, 0.25, 0.5, 1], {"cv": 1 / 3, "v_distance": 0.25, "diagonal": (0.1875 / 5) ** 0.5}),
}


class SquaredErrorDistance(Distance):
    def embed(self, images):
        return images.flatten(1)

    def between(self, first, second):
        return (first - second).square().mean(-1)


def make_grey_frames(*levels):
    return [torch.full((1, 3, 8, 8), float(level)) for level in levels]


@pytest.mark.parametrize("name", SEQUENCES)
def test_trajectory_metrics_match_known_sequence(name):
    expected_progress, expected_scores = SEQUENCES[name]
    frames = make_grey_frames(*expected_progress)
    scores, progress = compute_trajectory_metrics(RmseDistance(), frames[0], frames)
    assert progress == pytest.approx(expected_progress, abs=1e-5)
    assert {key: scores[key] for key in expected_scores} == pytest.approx(expected_scores, abs=1e-5)


def test_rmse_at_0_is_offset_of_first_frame():
    source, *frames = make_grey_frames(0, 0.1, 1)
    assert compute_trajectory_metrics(RmseDistance(), source, frames)[0]["rmse_at_0"] == pytest.approx(0.1)


def test_cv_cielab_matches_known_lightness_steps():
    frames = make_grey_frames(0, 0.46633, 1, 1)  # L* = 0, 50, 100, 100
    scores, _ = compute_trajectory_metrics(RmseDistance(), frames[0], frames)
    assert scores["cv_cielab"] == pytest.approx(0.5**0.5, abs=1e-3)


def test_cv_root_lpips_takes_root_of_squared_distance():
    frames = make_grey_frames(0, 0.25, 1)
    scores = MetricModels(lpips=SquaredErrorDistance())(frames[0], frames)
    assert scores["cv_root_lpips"] == pytest.approx(0.5)


def test_v_lpips_counts_reversal():
    source, *frames = make_grey_frames(0, 0.5, 0.25, 1)
    assert MetricModels(lpips=SquaredErrorDistance())(source, frames)["v_lpips"] == 0.5


def test_only_named_metric_models_are_loaded(cpu_model_manager):
    models = MetricModels.load(["lpips", "judge"], cpu_model_manager)
    assert models == MetricModels(lpips=load_distance("lpips", cpu_model_manager))


def test_quality_score_is_mean_over_frames():
    frames = make_grey_frames(0, 0.2, 1)
    assert MetricModels(quality={"mean": torch.mean})(frames[0], frames) == pytest.approx({"mean": 0.4})


def test_clip_direction_is_cosine_of_embedding_changes():
    x, y, z = torch.eye(3)
    actual = [compute_clip_direction(x, y, *texts) for texts in ((2 * x, y), (y, x), (x, z))]
    assert actual == pytest.approx([1, -1, 0.5])


def test_swapped_captions_negate_clip_direction(small_clip, source_image):
    frames = [source_image[None], 1 - source_image[None]]

    def compute_score(source_caption, target_caption):
        return MetricModels(clip=small_clip)(frames[0], frames, (source_caption, target_caption))["clip_direction"]

    assert compute_score("a", "b") != 0
    assert compute_score("a", "b") == pytest.approx(-compute_score("b", "a"))


def test_judge_scores_match_known_probabilities():
    class FakeJudge:
        """Takes probabilities in place of images."""

        def compute_yes_probability(self, images, question):
            assert '"Add fog"' in question
            return images[1] / 10 if "ELSE" in question else images[1]

    actual = compute_judge_scores(FakeJudge(), "Add fog", 0.0, [0.1, 0.6, 0.59, 0.3, 0.9])
    assert actual == pytest.approx({"vqa_edit": 0.9, "vqa_identity": 0.09, "v_vqa": 0.25})


def test_confidence_interval_matches_standard_error():
    interval = compute_confidence_interval(np.random.default_rng(0).normal(3, 1, 400).tolist())
    assert interval["high"] - interval["low"] == pytest.approx(2 * 1.96 / 400**0.5, rel=0.15)
