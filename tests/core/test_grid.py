"""`render_grid`."""

import pytest
import torch

from unislider_core import Settings, UniSliderError, make_slider, render_grid
from unislider_core.errors import NoChangeError
from unislider_core.pipeline import grid


def test_grid_runs_the_first_edit_across_rows(editor, source_image, fast_settings):
    mask = torch.zeros(source_image.shape[1:])
    mask[:, :200] = 1
    cells = render_grid(
        editor.with_axis("velocity"), source_image, ("Make it night", "Add fog"), fast_settings, (mask, None)
    )
    assert torch.equal(cells[0, 0], source_image)
    assert torch.equal(cells[0, 2, ..., 200:], source_image[..., 200:])
    assert cells[0].mean((1, 2, 3)).diff().lt(0).all()
    assert cells[:, 2].mean((1, 2, 3)).diff().gt(0).all()


def test_unchanged_column_repeats_its_first_cell(editor, source_image, fast_settings, monkeypatch):
    def make_slider_of_bright_image(editor, image, *args, **kwargs):
        if image.mean() < source_image.mean() - 0.01:
            raise NoChangeError("The edit changes nothing.")
        return make_slider(editor, image, *args, **kwargs)

    monkeypatch.setattr(grid, "make_slider", make_slider_of_bright_image)
    cells = render_grid(editor, source_image, ("Make it night", "Add fog"), fast_settings)
    assert cells[:, 0].mean((1, 2, 3)).diff().gt(0).all()
    assert cells[0, 2].mean() < 0.7 * source_image.mean()
    assert torch.equal(cells[2, 2], cells[0, 2])


def test_grid_rejects_a_second_edit_that_changes_no_column(editor, source_image, fast_settings):
    with pytest.raises(UniSliderError, match="changes nothing"):
        render_grid(editor, source_image, ("Make it sepia", "keep the image the same"), fast_settings)


def test_grid_rejects_bisect(editor, source_image):
    with pytest.raises(UniSliderError, match="bisect may not"):
        render_grid(editor, source_image, ("Make it night", "Add fog"), Settings(placement="bisect"))
