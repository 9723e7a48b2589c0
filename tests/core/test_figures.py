"""The plots and sheets of `export.figures`."""

import numpy as np
import pytest
import torch
from PIL import ImageColor

from unislider_core.export.chart import CHART_SIZE, PLOT_BOTTOM, PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, SERIES_COLOURS
from unislider_core.export.figures import make_grid_sheet, plot_progress_curves, plot_steps


def find_series_pixels(figure):
    """Return a boolean [H, W] array for the first series of the figure's first chart."""
    return (np.asarray(figure)[:, :CHART_SIZE] == ImageColor.getrgb(SERIES_COLOURS[0])).all(-1)


def get_pixel_column(x):
    return round(PLOT_LEFT + x * (PLOT_RIGHT - PLOT_LEFT))


def test_bar_heights_are_proportional_to_steps():
    steps = [0.1, 0.6, 0, 0.3]
    is_bar = find_series_pixels(plot_steps(steps, {0: 0, 1: 1}, "Test"))
    heights = np.array([is_bar[:, get_pixel_column(x)].sum() for x in (0.2, 0.4, 0.6, 0.9)])
    assert heights / heights.sum() == pytest.approx(steps, abs=0.01)


def test_progress_above_one_stays_inside_plot():
    is_curve = find_series_pixels(plot_progress_curves({"overshoot": {0: 0, 0.5: 2, 1: 1}}, "value"))
    assert is_curve[PLOT_TOP, get_pixel_column(0.5)]
    assert is_curve[(PLOT_TOP + PLOT_BOTTOM) // 2, get_pixel_column(1)]


@pytest.mark.parametrize("instruction", ["Add fog", "Add fog " * 200, "夜"], ids=["short", "long", "CJK"])
def test_grid_sheet_tiles_cells_beside_labelled_margins(instruction):
    cells = torch.rand(2, 3, 4, 40, 60)
    sheet = make_grid_sheet(cells, instruction, instruction)
    margin = sheet.shape[1] - 2 * 40
    expected_tiles = torch.cat([torch.cat(list(row), dim=2) for row in cells], dim=1)
    assert torch.equal(sheet[:, margin:, margin:], expected_tiles)
    value_labels = slice(margin // 2, margin)
    assert all(label.min() < 0.5 for label in sheet[0, value_labels, margin:].chunk(3, dim=1))
    assert all(label.min() < 0.5 for label in sheet[0, margin:, value_labels].chunk(2, dim=0))
