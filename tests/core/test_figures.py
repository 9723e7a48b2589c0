"""The plots and sheets of `export.figures`."""

import numpy as np
import pytest
import torch
from PIL import ImageColor

from unislider_core.export.figures import BAR_COLOUR, SERIES_COLOURS, draw_chart, make_grid_sheet


def find_pixels(chart, colour):
    """Return a boolean [H, W] array, cropped to the pixels of `colour`."""
    is_colour = (np.asarray(chart) == ImageColor.getrgb(colour)).all(-1)
    rows, columns = is_colour.nonzero()
    return is_colour[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def test_bar_heights_are_proportional_to_steps():
    steps = [10, 60, 0, 30]
    is_bar = find_pixels(draw_chart("Test", "value", {}, steps), BAR_COLOUR)
    heights = np.array([is_bar[:, round(x * is_bar.shape[1])].sum() for x in (0.125, 0.375, 0.625, 0.875)])
    assert 100 * heights / heights.sum() == pytest.approx(steps, abs=1)


def test_progress_above_one_stays_inside_plot():
    is_curve = find_pixels(draw_chart("Test", "value", {"": {0: 0, 0.25: np.nan, 0.5: 2, 1: 1}}), SERIES_COLOURS[0])
    height, width = is_curve.shape
    assert is_curve[0].argmax() == pytest.approx(width / 2, abs=5)
    assert is_curve[:, -1].argmax() == pytest.approx(height / 2, abs=5)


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
