"""Rendering of one crop at the working size, with drift correction and detail restoration."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..axes.base import denoise_shared_steps
from ..canvas.crop import Crop
from ..canvas.detail import DetailRestorer
from ..canvas.drift import Drift
from ..errors import UniSliderError
from ..images.geometry import get_image_size, resize
from .editor import Editor
from .request import EditRequest

type FrameCallback = Callable[[Tensor], object]  # called with each rendered frame, [3, h, w]


class CropRenderer:
    """`shared_latents` is the result of the axis's shared steps, if an earlier renderer computed it."""

    def __init__(self, editor: Editor, request: EditRequest, crop: Crop, shared_latents: Tensor | None) -> None:
        context = request.prepare_sampling_context(editor.backbone, crop)
        if shared_latents is None:
            shared_latents = denoise_shared_steps(editor.axis, context)
        self.shared_latents = shared_latents.to(context.noise)
        self.source_image = context.source_image
        self.vae_reconstruction = context.vae_reconstruction
        self._settings = request.settings
        self._render_fn = editor.axis.prepare_renderer(context, self.shared_latents)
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
        if self._settings.align or self._settings.match_colour:
            drift = Drift.estimate(frame, self.vae_reconstruction, self._editable_mask)
            drift = drift.select(motion=self._settings.align, tint=self._settings.match_colour)
            return frame.lerp(drift.undo(frame), self._editable_mask)
        return frame

    def restore_detail(self, frame: Tensor) -> Tensor:
        """Add what the VAE loses of the source."""
        if not self._settings.detail:
            return frame
        return self._detail_restorer.restore(frame, self.source_image - self.vae_reconstruction)
