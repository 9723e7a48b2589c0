"""The sigma schedules of every backbone."""

import math

import numpy as np
import torch
from torch import Tensor

KLEIN_NUM_INFERENCE_STEPS = 4
PAPER_UNSHIFTED_SIGMA_MIN = 1 / 28


def get_klein_sigmas(token_count: int, schedule: str) -> Tensor:
    """`mu` is Black Forest Labs' fit, linear in `token_count`, and in the step count between 10 and 200."""
    mu_200 = 0.00016927 * token_count + 0.45666666
    mu_10 = 8.73809524e-05 * token_count + 1.89833333
    mu = mu_200 if token_count > 4300 else mu_200 + (mu_200 - mu_10) / 190 * (KLEIN_NUM_INFERENCE_STEPS - 200)
    return get_shifted_sigmas(KLEIN_NUM_INFERENCE_STEPS, schedule, mu)


def get_shifted_sigmas(num_inference_steps: int, schedule: str, mu: float) -> Tensor:
    """Return evenly spaced sigmas from 1, shifted toward noise by exp(`mu`), and a final 0."""
    sigma_min = PAPER_UNSHIFTED_SIGMA_MIN if schedule == "paper" else 1 / num_inference_steps
    unshifted = np.linspace(1, sigma_min, num_inference_steps).astype(np.float32)
    shifted = math.exp(mu) / (math.exp(mu) + (1 / unshifted - 1))
    return torch.tensor([*shifted, 0], dtype=torch.float32)
