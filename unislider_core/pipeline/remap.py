"""Selection of evenly spaced frames from any ordered batch."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..config.fields import validate_value
from ..distances.base import MIN_EDIT_DISTANCE, Distance
from ..errors import UniSliderError
from ..placement.curve import assign_monotonic
from ..placement.path_length import compute_path_values
from ..placement.steps import select_min_cv_subsequence
from .renderer import FrameCallback

CANDIDATES_PER_STEP = 8
MAX_CANDIDATE_COUNT = 300  # candidates are compared in pairs; past this, path length alone decides


@torch.no_grad()
def select_uniform_frames(
    batch: Tensor,
    frame_count: int,
    spacing: str,
    distance: Distance,
    device: torch.device,
    callback: FrameCallback | None = None,
) -> list[int]:
    """Select the most evenly spaced images of an ordered batch, the first and the last included.

    Args:
        batch: [N, 3 or 4, H, W] in 0..1.
        frame_count: How many images to select, from 2 to N.
        spacing: `steps` or `auto` evens the distance between neighbours, `progress` that from the first image.
        distance: The measure of change, already on `device`.
        device: Where images are embedded. The embeddings are kept on the CPU.
        callback: Called with each image after it is embedded.

    Returns:
        Increasing indices into `batch`.

    Raises:
        UniSliderError: An argument is invalid, or `spacing` is `progress` and the two ends are identical.
    """
    validate_value("spacing", spacing, Literal["auto", "progress", "steps"])
    if not 2 <= frame_count <= len(batch):
        raise UniSliderError(f"frames must be between 2 and the batch's {len(batch)} images, got {frame_count}.")
    embeddings = []
    for image in batch:
        embeddings.append(distance.embed(image[None, :3].to(device, torch.float32)).cpu())
        if callback:
            callback(image[:3].float())
    between = distance.calibrate(embeddings[0].to(device), embeddings[-1].to(device))

    def compute_distance(first: float, second: float) -> float:
        return float(between(embeddings[int(first)].to(device), embeddings[int(second)].to(device)))

    def compute_step_length(first: float, second: float) -> float:
        return distance.convert_to_length(compute_distance(first, second))

    if spacing == "progress":
        distances = [compute_distance(0, index) for index in range(len(batch))]
        if distances[-1] < MIN_EDIT_DISTANCE:
            raise UniSliderError("The first and last images are identical, so there is no progress: use steps spacing.")
        return _select_nearest([from_first / distances[-1] for from_first in distances], frame_count)
    values = list(compute_path_values(compute_step_length, range(len(batch))).values())
    candidate_count = min(len(batch), CANDIDATES_PER_STEP * (frame_count - 1) + 1)
    if candidate_count > MAX_CANDIDATE_COUNT:
        return _select_nearest(values, frame_count)
    candidates = _select_nearest(values, candidate_count)
    return [int(index) for index in select_min_cv_subsequence(compute_step_length, candidates, frame_count)]


def _select_nearest(values: list[float], count: int) -> list[int]:
    """Return `count` increasing indices, both ends included, whose `values` are nearest to an even spread."""
    inner_indices = assign_monotonic(np.linspace(0, 1, count)[1:-1].tolist(), values[1:-1])
    return [0, *(index + 1 for index in inner_indices), len(values) - 1]
