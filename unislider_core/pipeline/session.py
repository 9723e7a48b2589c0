"""The model's work on one request: it renders frames, caches them, and measures them."""

import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property, partial, reduce

import torch
from torch import Tensor

from ..canvas.drift import Drift
from ..canvas.edit_region import detect_local_region, grow_region
from ..distances.registry import load_distance
from ..errors import NoChangeError
from ..morph.path import KeyframePath
from ..placement.curve import SOURCE_POSITION, Points
from ..placement.path_length import interpolate_value
from .editor import Editor
from .metric import NO_CHANGE_MESSAGE, PathMetric
from .renderer import CropRenderer, FrameCallback
from .request import EditRequest


class RenderSession:
    """Frames are sRGB atlases that are not pasted through the mask yet, by the positions of `placement.curve`.

    The edit region is decided once, from the full edit. Each frame extends it over what that frame alone changes, so
    no frame depends on the order of the renders. `frames` and `shared_latents` are results of an earlier session,
    whose edit region is the canvas's.
    """

    def __init__(
        self,
        editor: Editor,
        request: EditRequest,
        callback: FrameCallback | None = None,
        frames: Mapping[float, Tensor] | None = None,
        shared_latents: Sequence[Tensor] = (),
    ) -> None:
        self.render_count = 0
        self._request = request
        self._model_manager = editor.backbone.model_manager
        self._callback = callback
        self._canvas = request.canvas
        self._renderers = [
            CropRenderer(editor, request, crop, shared_latents[index] if shared_latents else None)
            for index, crop in enumerate(self._canvas.crops)
        ]
        self._pack = self._canvas.atlas_layout.pack
        self._source_image = self._pack([renderer.source_image for renderer in self._renderers])
        self._reconstruction = self._pack([renderer.vae_reconstruction for renderer in self._renderers])
        self._frames = {**(frames or {}), SOURCE_POSITION: self._source_image.half()}
        self._grown_regions: dict[float, Tensor] = {}

    @property
    def shared_latents(self) -> tuple[Tensor, ...]:
        return tuple(renderer.shared_latents.cpu() for renderer in self._renderers)

    @cached_property
    def metric(self) -> PathMetric:
        distance = load_distance(self._request.settings.distance, self._model_manager)
        # A reference cycle would keep the model, and this session's GPU memory, until a garbage collection.
        get_image = partial(RenderSession._get_measured_image, weakref.proxy(self))
        return PathMetric(get_image, SOURCE_POSITION, distance, self._model_manager)

    def render_full_edit(self) -> None:
        """Render strength 1, and decide the edit region.

        Raises:
            NoChangeError: The edit has no region, and is within the VAE's own error, in pixels and by the distance.
        """
        settings = self._request.settings
        tiles = [renderer.render(1.0) for renderer in self._renderers]
        if settings.auto_mask and self._canvas.mask is None:
            region = detect_local_region(self._reconstruction, tiles[0])
            self._canvas = self._canvas.with_edit_region(None if region is None else region.cpu())
        self._finish_frame(1.0, tiles)
        reconstruction = self._composite(self._reconstruction, 1.0)
        edit_error = self._composite(self._frames[1.0], 1.0).dist(self._source_image)
        if self._canvas.edit_region is None and edit_error <= 1.5 * reconstruction.dist(self._source_image):
            margin = 1 if settings.detail else 1.5  # without detail, the edit has the VAE's error too
            reconstruction = self._canvas.metric_box.crop(reconstruction)
            if self.metric.edit_distance <= margin * self.metric.compute_distance_from_source(reconstruction):
                raise NoChangeError(NO_CHANGE_MESSAGE)

    def get_frame(self, position: float) -> Tensor:
        """Return the frame in half precision, as a slider stores it. Below 0 it is a morph, and takes no render."""
        if position in self._frames:
            return self._frames[position]
        if position < 0:
            return self._canvas.convert_to_srgb(self._pack(self._first_segment.blend_tiles(1 + position))).half()
        self._finish_frame(position, [renderer.render(position) for renderer in self._renderers])
        return self._frames[position]

    def make_path(self, positions: Sequence[float]) -> KeyframePath:
        """Return the path from the source through the frames at `positions`. Its edit region covers them all."""
        positions = sorted({SOURCE_POSITION, *positions})
        canvas = self._canvas
        keyframes = [canvas.convert_to_native(self.get_frame(position)) for position in positions[1:]]
        if canvas.edit_region is not None:
            regions = [self._grown_regions.get(max(0.0, position), canvas.edit_region) for position in positions[1:]]
            canvas = canvas.with_edit_region(reduce(torch.maximum, regions, canvas.edit_region))
        keyframes = [frame.half() for frame in (canvas.native_atlas, *keyframes)]
        return KeyframePath(canvas, tuple(positions), tuple(keyframes), is_morph=False)

    def measure_value(self, stop_values: Points, position: float) -> float:
        """Return the value of the frame at `position`, on a slider whose stops have `stop_values` by position."""
        if self._request.settings.spacing == "progress":
            return self.metric.compute_progress(position)
        return interpolate_value(self.metric.compute_step_length, stop_values, position)

    def discard(self, position: float) -> None:
        """Free what is cached for `position`."""
        self._frames.pop(position, None)
        self._grown_regions.pop(position, None)
        self.metric.discard(position)

    @cached_property
    def _first_segment(self) -> KeyframePath:
        keyframes = self.make_path([0.0]).keyframes
        return KeyframePath(self._canvas, (0.0, 1.0), keyframes, is_morph=False)

    def _finish_frame(self, position: float, tiles: list[Tensor]) -> None:
        if self._canvas.edit_region is not None:  # there is no mask, so there is one tile
            source = self._reconstruction
            region = self._canvas.edit_region.to(source.device)
            tiles = [Drift.estimate(tiles[0], source, 1 - region).correct(tiles[0], source)]
            if (grown_region := grow_region(region, source, tiles[0])) is not region:
                self._grown_regions[position] = grown_region.cpu()
        tiles = [renderer.restore_detail(tile) for renderer, tile in zip(self._renderers, tiles, strict=True)]
        self._frames[position] = self._pack(tiles).half()
        self.render_count += 1
        if self._callback:
            self._callback(self._composite(self._frames[position], position)[0])

    def _composite(self, frame: Tensor, position: float) -> Tensor:
        """Return `frame` as it shows in the result at `position`, at the working size."""
        region = self._grown_regions.get(max(0.0, position), self._canvas.edit_region)
        visibility = self._canvas.with_edit_region(region).compute_visibility()
        frame = frame.to(self._source_image)
        return frame if visibility is None else self._source_image.lerp(frame, visibility.to(frame.device))

    def _get_measured_image(self, position: float) -> Tensor:
        is_source = position == SOURCE_POSITION
        image = self._source_image if is_source else self._composite(self.get_frame(position), position)
        return self._canvas.metric_box.crop(image)
