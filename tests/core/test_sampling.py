import pytest
import torch

from tests.support.devices import DEVICES
from unislider_core.sampling.euler import generate_noise
from unislider_core.sampling.schedules import get_klein_sigmas


@pytest.mark.parametrize(
    ("token_count", "schedule", "expected"),
    [
        (1536, "stock", [0.9598, 0.8884, 0.7262]),
        (4096, "stock", [0.9674, 0.9081, 0.7672]),
        (1536, "paper", [0.9438, 0.8155, 0.2276]),
    ],
)
def test_klein_sigmas_match_the_reference(token_count, schedule, expected):
    assert get_klein_sigmas(token_count, schedule).tolist() == pytest.approx([1, *expected, 0], abs=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_noise_is_identical_on_every_device(device):
    cpu_noise = generate_noise(torch.empty(1, 128, 4, 6), 5)
    assert torch.equal(generate_noise(cpu_noise.to(device, torch.bfloat16), 5).cpu(), cpu_noise.bfloat16())
