import pytest
import torch

from unislider_core import Distance
from unislider_core.distances.colour import CielabDistance, ColourAwareDistance, convert_srgb_to_lab


class FirstPixelDistance(Distance):
    """Stands in for a learned distance that does not see the rest of the image."""

    def embed(self, images):
        return images[:, :1, 0, 0]

    def between(self, first, second):
        return (first - second).square().sum(-1)


def make_image(level, first_pixel=0.0):
    image = torch.full((1, 3, 160, 160), level)
    image[0, 0, 0, 0] = first_pixel
    return image


def compute_calibrated_distance(source, frame, edit):
    distance = ColourAwareDistance(FirstPixelDistance())
    source, frame, edit = map(distance.embed, (source, frame, edit))
    return distance.calibrate(source, edit)(source, frame).item()


@pytest.mark.parametrize(
    ("rgb", "expected"),
    [
        ((1, 1, 1), (100, 0, 0)),
        ((0, 0, 0), (0, 0, 0)),
        ((1, 0, 0), (53.24, 80.09, 67.20)),
        ((0, 0, 1), (32.30, 79.19, -107.86)),
    ],
)
def test_srgb_primaries_have_published_lab_values(rgb, expected):
    lab = convert_srgb_to_lab(torch.tensor(rgb).float().view(1, 3, 1, 1))
    assert lab.flatten().tolist() == pytest.approx(expected, abs=0.03)


def test_cielab_distance_from_black_to_white_is_100():
    assert CielabDistance()(torch.zeros(1, 3, 9, 30), torch.ones(1, 3, 9, 30)).item() == pytest.approx(100, abs=0.01)


def test_colour_has_three_quarters_of_the_squared_distance():
    source = make_image(0.0)
    edit = make_image(1.0, first_pixel=1.0)
    assert compute_calibrated_distance(source, edit, edit) == pytest.approx(1)
    assert compute_calibrated_distance(source, make_image(1.0), edit) == pytest.approx(0.75**0.5, abs=0.01)
    assert compute_calibrated_distance(source, make_image(0.0, 1.0), edit) == pytest.approx(0.25**0.5, abs=0.01)


def test_noise_in_a_component_that_the_edit_does_not_move_is_not_scaled_up():
    assert compute_calibrated_distance(make_image(0.0), make_image(0.0, 0.01), make_image(1.0, 1e-4)) < 0.06


def test_gradient_is_finite_at_zero_distance():
    distance = ColourAwareDistance(FirstPixelDistance())
    image = make_image(0.0).requires_grad_()
    distance(image, image.detach()).backward()
    assert image.grad.isfinite().all()
