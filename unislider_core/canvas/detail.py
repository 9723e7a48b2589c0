"""Restoration of the detail that downscaling and the VAE remove, where a frame kept the structure that it belongs to.

A band is an image minus its 3 x 3 mean: the fine band at the working size, and the coarse band at half of it. Bands
are stored as [C, K, h / 2, w / 2], with the K samples of each block of 2 x 2 pixels: 4 if fine, and 1 if coarse.
A cell is 4 x 4 blocks.
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.geometry import box_blur, get_image_size, resize
from .gamut import compute_chroma

WINDOW_RADII = (4, 1)  # in cells: an estimate falls back on the wider window where the narrower has no texture
NOISE_VARIANCE = 2e-5  # the ridge of a regression
TEXTURE_VARIANCE = 3.5e-5  # of the fine band, at which a block has a confidence of 0.5
PRIOR_CONFIDENCE = 0.02  # with which a window without texture counts as unchanged
MAX_SHIFT = 0.8  # in pixels: a smaller misalignment is not a change of structure
EPSILON = 1e-12

# Each range holds the values at which all detail and no detail is restored.
DECORRELATION_RANGE = (0.26, 0.38)
BLUR_RANGE = (0.28, 0.35)  # a bicubic shift by half a pixel gives 0.2
LOSS_RANGE = (1, 1.5)  # in units of the tolerance

# A block may lose this share of its structure: a multiple of the unexplained share around it, within bounds.
LOSS_TOLERANCE_FACTOR = 4
LOSS_TOLERANCE_BOUNDS = (0.025, 0.42)
MIN_UNEXPLAINED_SHARE = 1e-3
CLIPPING_RANGE = (0, 0.04)  # a tone curve distorts structure this close to black or white
CLIPPING_TOLERANCE_FACTOR = 3  # added to the tolerance, per share of newly clipped pixels


@dataclass(frozen=True, eq=False)
class _LocalRegression:
    """Ridge regression on three bands, in a window around each cell."""

    weighted_regressors: Tensor
    inverse_moments: tuple[Tensor, ...]

    @classmethod
    def create(cls, regressors: Tensor, weights: Tensor) -> Self:
        weighted_regressors = regressors * weights
        device = "cpu" if regressors.is_mps else regressors.device  # MPS inverts a batch one matrix at a time
        ridge = NOISE_VARIANCE * torch.eye(3, device=device)
        inverse_moments = (
            torch.linalg.inv_ex(moment.to(device).permute(2, 3, 0, 1) + ridge).inverse.permute(2, 3, 0, 1)
            for moment in _compute_moments(regressors, weighted_regressors)
        )
        return cls(
            weighted_regressors, tuple(inverse.contiguous().to(regressors.device) for inverse in inverse_moments)
        )

    def fit(self, targets: Tensor, prior: Tensor) -> Tensor:
        """Return the coefficients [3 * C, h / 2, w / 2] of the bands `targets`. `prior` broadcasts to [C, 3, 1, 1]."""
        coefficients = prior
        moments = _compute_moments(targets, self.weighted_regressors)
        for moment, inverse in zip(moments, self.inverse_moments, strict=True):
            coefficients = ((moment + NOISE_VARIANCE * coefficients)[:, :, None] * inverse).sum(1)
        return resize(coefficients.flatten(0, 1)[None], get_image_size(targets), "bilinear")[0]


@dataclass(frozen=True, eq=False)
class DetailRestorer:
    """Adds the detail that `base` [1, 3, h, w] lacks to a frame, as far as the frame kept the structure of `base`.

    The frame's coarse band is regressed on that of `base`, channel on channel. The 3 x 3 transfer matrix is the
    identity where nothing changed, and follows a change of tone or colour. Any fraction of the detail makes blurred
    text legible, so the matrix is exactly 0 where it does not also predict the frame's fine band. It is continuous in
    the frame, so it does not flicker.
    """

    colour_regression: _LocalRegression
    shift_regression: _LocalRegression
    fine_band: Tensor
    grey_gradients: Tensor  # of the fine band, along y and x
    band_energy_ratio: Tensor  # fine over coarse
    confidence: Tensor  # 0..1: how far a block's texture exceeds noise
    clipping: Tensor
    weights: Tensor
    weighted_chroma: Tensor
    chroma_energy: Tensor

    @classmethod
    def create(cls, base: Tensor, weights: Tensor | None = None) -> Self:
        """`weights` [1, 1, h, w] selects the pixels to fit on."""
        half_base = _halve_image(base)
        weights = torch.ones_like(half_base[:, :1]) if weights is None else _halve_image(weights)
        coarse_band = _compute_band(half_base).transpose(0, 1)
        band = _compute_band(base)
        grey_band = band.mean(1, keepdim=True)
        grey_terms = _split_into_blocks(torch.cat([grey_band, *torch.gradient(grey_band, dim=(2, 3))], dim=1))
        fine_band = _split_into_blocks(band)
        fine_energy = _compute_covariance(fine_band, fine_band)
        chroma = compute_chroma(half_base)
        return cls(
            colour_regression=_LocalRegression.create(coarse_band, weights),
            shift_regression=_LocalRegression.create(grey_terms, weights),
            fine_band=fine_band,
            grey_gradients=grey_terms[1:],
            band_energy_ratio=fine_energy / _compute_covariance(coarse_band, coarse_band),
            confidence=fine_energy**2 / (fine_energy**2 + TEXTURE_VARIANCE**2),
            clipping=_measure_clipping(base),
            weights=weights,
            weighted_chroma=weights * chroma,
            chroma_energy=(weights * chroma**2).mean(),
        )

    def restore(self, frame: Tensor, detail: Tensor) -> Tensor:
        """Return `frame` with `detail`, what `base` lacks of the image that it approximates. All have one size."""
        transfer = resize(self.estimate_transfer(frame)[None], get_image_size(frame), "bilinear")[0]
        return add_detail_(frame[0].clone(), transfer, detail[0]).clamp_(0, 1)[None]

    def estimate_transfer(self, frame: Tensor) -> Tensor:
        """Return the row-major transfer matrices [9, h / 2, w / 2] from the detail of `base` to that of `frame`."""
        half_frame = _halve_image(frame)
        coarse_band = _compute_band(half_frame).transpose(0, 1)
        fine_band = _split_into_blocks(_compute_band(frame))
        transfer = self.colour_regression.fit(coarse_band, self._estimate_prior(half_frame))
        expected_band = add_detail_(torch.zeros_like(fine_band), transfer[:, None], self._align_fine_band(fine_band))
        return transfer.mul_(self._estimate_retention(frame, fine_band, coarse_band, expected_band)[0])

    def _estimate_prior(self, half_frame: Tensor) -> Tensor:
        """The transfer where `base` has no texture: it scales chroma as the frame does, so grey stays grey."""
        saturation = ((self.weighted_chroma * half_frame).mean() + 1e-6) / (self.chroma_energy + 1e-6)
        identity = torch.eye(3, device=half_frame.device)
        return torch.full_like(identity, 1 / 3).lerp(identity, saturation.clamp(0, 1))[..., None, None]

    def _align_fine_band(self, frame_band: Tensor) -> Tensor:
        """Return the fine band of `base`, shifted onto `frame_band` to first order (one Lucas-Kanade step)."""
        grey_band = frame_band.mean(0, keepdim=True)
        gain, slopes = self.shift_regression.fit(grey_band, grey_band.new_zeros(())).split([1, 2])
        shift = (slopes * (gain / (gain**2 + 1e-4))).clamp_(-MAX_SHIFT, MAX_SHIFT)
        return self.fine_band + (self.grey_gradients[0] * shift[0]).addcmul_(self.grey_gradients[1], shift[1])

    def _estimate_retention(
        self, frame: Tensor, fine_band: Tensor, coarse_band: Tensor, expected_band: Tensor
    ) -> Tensor:
        """Return [1, 1, h / 2, w / 2]: 1 where the frame, whose bands these are, kept the structure of `base`.

        It is 0 in a window that is decorrelated (pixelated or replaced) or blurred, and around a block that lost
        much more structure than the frame's noise explains (a removed wire or word).
        """
        covariance = _compute_covariance(fine_band, expected_band)
        expected_energy = _compute_covariance(expected_band, expected_band)
        fine_energy = _compute_covariance(fine_band, fine_band)
        correlation = covariance / (fine_energy * expected_energy).sqrt()
        sharpness = (fine_energy / _compute_covariance(coarse_band, coarse_band) / self.band_energy_ratio).sqrt()
        unexplained_share = (1 - correlation**2).clamp_min(MIN_UNEXPLAINED_SHARE)
        changes = [1 - correlation, (1 - sharpness).clamp_min(-0.2), (unexplained_share / MIN_UNEXPLAINED_SHARE).log()]
        wide_means, narrow_means = _average_in_windows(torch.cat(changes, dim=1), self.confidence * self.weights)

        size = get_image_size(fine_band)
        decorrelation, blur, _ = narrow_means.split(1, dim=1)
        window_retention = _erode(_map_range(decorrelation, DECORRELATION_RANGE) * _map_range(blur, BLUR_RANGE))
        tolerance = LOSS_TOLERANCE_FACTOR * MIN_UNEXPLAINED_SHARE * wide_means[:, 2:].exp()
        new_clipping = CLIPPING_TOLERANCE_FACTOR * (_measure_clipping(frame) - self.clipping).clamp_min_(0)
        tolerance = (resize(tolerance, size, "bilinear") + new_clipping).clamp_(*LOSS_TOLERANCE_BOUNDS)
        loss = self.confidence * torch.minimum(unexplained_share, 1 - covariance / expected_energy)
        return resize(window_retention, size, "bilinear") * _erode(_map_range(loss / tolerance, LOSS_RANGE))


def add_detail_(frame: Tensor, transfer: Tensor, detail: Tensor) -> Tensor:
    """Add `detail` [3, H, W], multiplied by the matrices `transfer` [9, H, W], to `frame` [3, H, W] in place."""
    for channel in range(3):
        frame.addcmul_(transfer[channel::3], detail[channel])
    return frame


def _compute_band(image: Tensor) -> Tensor:
    band = image.clone()
    for channel in band.split(1, dim=1):  # smaller temporaries make this faster on a CPU
        channel.sub_(box_blur(channel))
    return band


def _halve_image(image: Tensor) -> Tensor:
    """`avg_pool2d(image, 2)`, which is several times slower on a CPU."""
    rows = image[..., :-1:2, :] + image[..., 1::2, :]
    return (rows[..., :-1:2] + rows[..., 1::2]).div_(4)


def _split_into_blocks(image: Tensor) -> Tensor:
    """Rearrange `image` [1, C, h, w] as [C, 4, h / 2, w / 2]."""
    phases = (slice(0, -1, 2), slice(1, None, 2))
    return torch.stack([image[0, :, rows, columns] for rows in phases for columns in phases], dim=1)


def _compute_mean_product(first: Tensor, second: Tensor) -> Tensor:
    """Average `first` * `second`, each [..., h, w], to [1, 1, h, w] without allocating the product."""
    total = first.new_zeros(1, 1, *get_image_size(first))
    for first_plane, second_plane in zip(first.flatten(0, -3), second.flatten(0, -3), strict=True):
        total.addcmul_(first_plane, second_plane, value=total.numel() / first.numel())
    return total


def _compute_covariance(first: Tensor, second: Tensor) -> Tensor:
    """The covariance of two bands over the 3 x 3 blocks around each block."""
    return box_blur(_compute_mean_product(first, second)).add_(EPSILON)


def _pool_cells(image: Tensor) -> Tensor:
    return _halve_image(_halve_image(image))


def _compute_moments(targets: Tensor, regressors: Tensor) -> list[Tensor]:
    """Mean products of two sets of bands, [C, 3, rows, columns], over the image and over each window."""
    products = [_compute_mean_product(target, regressor) for target in targets for regressor in regressors]
    cells = torch.cat([_pool_cells(product) for product in products], dim=1)
    levels = [cells.mean((2, 3), keepdim=True), *(box_blur(cells, radius) for radius in WINDOW_RADII)]
    return [level[0].unflatten(0, (-1, 3)) for level in levels]


def _average_in_windows(values: Tensor, weights: Tensor) -> list[Tensor]:
    """Weighted means of `values` [1, C, h, w] over each window. They tend to 0 where no window has weight."""
    value_cells, weight_cells = _pool_cells(values * weights), _pool_cells(weights)
    means = [torch.zeros_like(value_cells)]
    for radius in WINDOW_RADII:
        total = box_blur(value_cells, radius) + PRIOR_CONFIDENCE * means[-1]
        means.append(total / (box_blur(weight_cells, radius) + PRIOR_CONFIDENCE))
    return means[1:]


def _measure_clipping(image: Tensor) -> Tensor:
    """Return [1, 1, h / 2, w / 2]: the share of pixels around each block that have a channel at 0 or 1."""
    headroom = torch.minimum(image.amin(1, keepdim=True), 1 - image.amax(1, keepdim=True))
    return box_blur(_halve_image(_map_range(headroom, CLIPPING_RANGE)))


def _map_range(values: Tensor, value_range: tuple[float, float]) -> Tensor:
    """Map `value_range` linearly to (1, 0), and clamp."""
    start, end = value_range
    return ((end - values) / (end - start)).clamp_(0, 1)


def _erode(image: Tensor) -> Tensor:
    """The minimum over 3 x 3 values. `max_pool2d` is several times slower on a CPU."""
    padded = F.pad(image, [1] * 4, value=1)
    rows = padded[..., :-2, :].minimum(padded[..., 1:-1, :]).minimum(padded[..., 2:, :])
    return rows[..., :-2].minimum(rows[..., 1:-1]).minimum(rows[..., 2:])
