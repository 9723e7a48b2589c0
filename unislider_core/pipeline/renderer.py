"""Rendering of frames at the working size, with drift correction and detail restoration."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..axes.base import denoise_shared_steps
from ..canvas.crop import Crop
from ..canvas.detail import DetailRestorer
from ..canvas.drift import Drift, align_image, match_colour
from ..canvas.edit_region import detect_local_region, grow_region
from ..errors import UniSliderError
from ..images.geometry import get_image_size, resize
from .request import EditRequest

type FrameCallback = Callable[[Tensor], object]  # called with each rendered frame, [3, h, w]


class Renderer:
    """Renders frames [1, 3, h, w] that are not yet pasted through the mask. Each takes one sampling run per crop.

    `shared_latents` holds each crop's result of the axis's shared steps, if an earlier renderer computed it. Compose
    the frames with `self.request`, whose edit region covers every frame rendered so far.
    """

    def __init__(
        self,
        request: EditRequest,
        callback: FrameCallback | None = None,
        shared_latents: Sequence[Tensor] | None = None,
    ) -> None:
        canvas = request.canvas
        self.request = request
        self.render_count = 0
        self._callback = callback
        self._crop_renderers = [
            _CropRenderer(request, crop, None if shared_latents is None else shared_latents[index])
            for index, crop in enumerate(canvas.crops)
        ]
        self._pack = canvas.atlas_layout.pack
        self.shared_latents = tuple(renderer.shared_latents for renderer in self._crop_renderers)
        self.source_image = self._pack([renderer.source_image for renderer in self._crop_renderers])
        self.vae_reconstruction = self._pack([renderer.vae_reconstruction for renderer in self._crop_renderers])
        self._set_edit_region(canvas.edit_region)

    def __call__(self, strength: float) -> Tensor:
        return self._finish_frame([renderer.render(strength) for renderer in self._crop_renderers])

    def render_full_edit(self) -> Tensor:
        """Render strength 1. With `auto_mask` and no mask, a local edit confines this and all later frames."""
        tiles = [renderer.render(1.0) for renderer in self._crop_renderers]
        if self.request.settings.auto_mask and self.request.canvas.mask is None:
            self._set_edit_region(detect_local_region(self.vae_reconstruction, tiles[0]))
        return self._finish_frame(tiles)

    def composite(self, frame: Tensor) -> Tensor:
        """Return `frame` as it shows in the result, at the working size."""
        return frame if self._visibility is None else self.source_image.lerp(frame, self._visibility)

    def _finish_frame(self, tiles: list[Tensor]) -> Tensor:
        if (region := self._edit_region) is not None:  # there is no mask, so there is one tile
            source = self.vae_reconstruction
            tiles = [Drift.estimate(tiles[0], source, 1 - region).correct(tiles[0], source)]
            if (grown_region := grow_region(region, source, tiles[0])) is not region:
                self._set_edit_region(grown_region)
        if self.request.settings.detail:
            tiles = [renderer.restore_detail(tile) for renderer, tile in zip(self._crop_renderers, tiles, strict=True)]
        frame = self._pack(tiles)
        self.render_count += 1
        if self._callback:
            self._callback(self.composite(frame)[0])
        return frame

    def _set_edit_region(self, region: Tensor | None) -> None:
        device = self.source_image.device
        self.request = self.request.with_edit_region(None if region is None else region.cpu())
        visibility = self.request.canvas.compute_visibility()
        self._edit_region = None if region is None else region.to(device)
        self._visibility = None if visibility is None else visibility.to(device)


class _CropRenderer:
    def __init__(self, request: EditRequest, crop: Crop, shared_latents: Tensor | None) -> None:
        axis = request.editor.axis
        context = request.prepare_sampling_context(crop)
        if shared_latents is None:
            shared_latents = denoise_shared_steps(axis, context)
        self.shared_latents = shared_latents.to(context.noise)
        self.source_image = context.source_image
        self.vae_reconstruction = context.vae_reconstruction
        self._settings = request.settings
        self._render_fn = axis.prepare_renderer(context, self.shared_latents)
        visibility = None if crop.visibility is None else crop.visibility.to(self.source_image.device)
        self._detail_restorer = DetailRestorer.create(self.vae_reconstruction, visibility)
        editable_mask = torch.ones_like(self.source_image[:, :1]) if context.mask is None else context.mask.float()
        self._editable_mask = resize(editable_mask, get_image_size(self.source_image), "bilinear")

    def render(self, strength: float) -> Tensor:
        """Sample and decode `strength`, and apply the `align` and `match_colour` settings."""
        frame = self._render_fn(strength)
        if not frame.sum().isfinite():
            raise UniSliderError(
                f"The model returned NaN at strength {strength:.2f}. Set precision to bf16 or fp32, "
                "or use another adapter."
            )
        frame = frame.clamp(0, 1)
        if self._settings.align:
            frame = align_image(frame, self.vae_reconstruction, self._editable_mask)
        if self._settings.match_colour:
            frame = match_colour(frame, self.vae_reconstruction, self._editable_mask)
        return frame.clamp_(0, 1)

    def restore_detail(self, frame: Tensor) -> Tensor:
        return self._detail_restorer.restore(frame, self.source_image - self.vae_reconstruction)
