"""`select_uniform_frames`."""

import pytest
import torch

from unislider_core.distances.pixel import RmseDistance
from unislider_core.pipeline.remap import select_uniform_frames


@pytest.mark.parametrize("spacing", ["auto", "progress", "steps"])
def test_remapping_evens_out_any_ordered_batch(spacing):
    batch = (torch.linspace(0, 1, 101) ** 2).view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
    assert select_uniform_frames(batch, 5, spacing, RmseDistance(), "cpu") == pytest.approx([0, 50, 71, 87, 100], abs=1)


def test_hundreds_of_frames_are_selected_by_path_length():
    batch = (torch.linspace(0, 1, 2000) ** 2).view(-1, 1, 1, 1).expand(-1, 3, 2, 2).half()
    indices = select_uniform_frames(batch, 400, "auto", RmseDistance(), "cpu")
    assert batch[indices, 0, 0, 0].tolist() == pytest.approx(torch.linspace(0, 1, 400).tolist(), abs=1e-3)
