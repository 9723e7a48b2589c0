"""The most even chain through measured frames."""

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise

import numpy as np

type PairDistanceFn = Callable[[float, float], float]  # the distance between the frames at two positions


def select_min_cv_subsequence(
    compute_distance: PairDistanceFn, positions: Sequence[float], frame_count: int
) -> list[float]:
    """Return the `frame_count` of `positions`, first and last included, whose steps have the lowest CV."""
    distances = np.full((len(positions), len(positions)), np.inf)
    for i, j in combinations(range(len(positions)), 2):
        distances[i, j] = compute_distance(positions[i], positions[j])

    def find_steps_near(target_step: float) -> list[tuple[int, int]]:
        return list(pairwise(find_min_cost_path([(distances - target_step) ** 2] * (frame_count - 1))))

    mean = np.mean([distances[step] for step in find_steps_near(0)])
    chains = [find_steps_near(target_step) for target_step in mean * np.linspace(0.9, 1.5, 13)]
    best = min(chains, key=lambda chain: compute_coefficient_of_variation([distances[step] for step in chain]))
    return [positions[0], *(positions[end] for _, end in best)]


def compute_coefficient_of_variation(steps: Sequence[float]) -> float:
    """Return the standard deviation of `steps` over their mean (Eq. 10)."""
    return float(np.std(steps) / (np.mean(steps) or 1))


def find_min_cost_path(costs: Sequence[np.ndarray]) -> list[int]:
    """Return one node index for each layer, from the first node of the first layer to the last node of the last.

    `costs[k][i, j]` is the cost of going from node i of layer k to node j of layer k + 1 (Viterbi).
    """
    totals = np.where(np.arange(len(costs[0])) == 0, 0, np.inf)
    predecessors = []
    for layer_costs in costs:
        options = totals[:, None] + layer_costs
        predecessors.append(options.argmin(0))
        totals = options.min(0)
    path = [len(totals) - 1]
    for layer_predecessors in reversed(predecessors):
        path.append(int(layer_predecessors[path[-1]]))
    return path[::-1]
