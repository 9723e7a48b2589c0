"""Distances between the frames of a path, as the user sees them."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

from ..distances.base import MIN_EDIT_DISTANCE, Distance
from ..distances.colour import CielabDistance, ColourAwareDistance
from ..errors import NoChangeError, UniSliderError
from ..model_manager import ModelManager

NO_CHANGE_MESSAGE = "The edit changes nothing that can be seen: try another instruction or seed."


class PathMetric:
    """Caches each embedding and distance. `get_image` returns what is measured of the frame at a position.

    The source is at `source_position`, and the full edit at 1.
    """

    def __init__(
        self,
        get_image: Callable[[float], Tensor],
        source_position: float,
        distance: Distance,
        model_manager: ModelManager,
    ) -> None:
        self._get_image = get_image
        self._source_position = source_position
        self._distance = distance
        self._model_manager = model_manager
        self._embeddings: dict[float, Tensor] = {}
        self._distances: dict[tuple[float, float], float] = {}
        self._between = distance.calibrate(self._get_embedding(source_position), self._get_embedding(1.0))
        self.edit_distance = self.compute_distance(source_position, 1.0)
        if self.edit_distance < MIN_EDIT_DISTANCE:
            raise NoChangeError(NO_CHANGE_MESSAGE)

    def compute_progress(self, position: float) -> float:
        """Eq. 2."""
        return self.compute_distance(self._source_position, position) / self.edit_distance

    def compute_distance(self, first: float, second: float) -> float:
        if (first, second) not in self._distances:
            embeddings = (self._get_embedding(first), self._get_embedding(second))
            self._distances[first, second] = float(self._between(*embeddings))
        if not math.isfinite(self._distances[first, second]):
            raise UniSliderError("The distance returned NaN or infinity: choose another distance.")
        return max(0.0, self._distances[first, second])

    def compute_distance_from_source(self, image: Tensor) -> float:
        return float(self._between(self._get_embedding(self._source_position), self._embed(image)))

    def compute_step_length(self, first: float, second: float) -> float:
        """Return the distance between two positions in the form that adds up along a path."""
        return self._distance.convert_to_length(self.compute_distance(first, second))

    def compute_visible_steps(self, positions: Sequence[float]) -> list[float]:
        """Return each step's share of their sum. A distance without colour cannot judge that, so CIELAB does."""
        if isinstance(self._distance, ColourAwareDistance):
            steps = [self.compute_distance(*pair) for pair in pairwise(positions)]
        else:
            cielab = CielabDistance()
            embeddings = (cielab.embed(self._get_image(position)) for position in positions)
            steps = [float(cielab.between(*pair)) for pair in pairwise(embeddings)]
        return [step / (sum(steps) or 1) for step in steps]

    def discard(self, position: float) -> None:
        self._embeddings.pop(position, None)

    def _get_embedding(self, position: float) -> Tensor:
        position = max(position, self._source_position)
        if position not in self._embeddings:
            self._embeddings[position] = self._embed(self._get_image(position))
        return self._embeddings[position]

    def _embed(self, image: Tensor) -> Tensor:
        self._model_manager.load_to_device(self._distance)
        return self._distance.embed(image.to(self._model_manager.device))
