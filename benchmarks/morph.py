"""The morph beside a cross-fade and OpenCV's DIS flow, for quality and for time. No editing model runs."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.evenness import compute_root_lpips_steps
from benchmarks.inputs import PHOTOS_DIRECTORY
from tests.support.known_motion import compute_psnr, make_moving_pair, make_relit_pair, render_morph, warp_image
from tests.support.synthetic_edits import add_drift
from unislider_core import Settings, make_morph_slider, pick, read_photo, to_image
from unislider_core.errors import NoChangeError
from unislider_core.images.formats import list_image_files
from unislider_core.images.geometry import box_blur, get_image_size, limit_size_to_area, resize
from unislider_core.placement.steps import compute_coefficient_of_variation

# The correspondence was tuned on the other photos.
HELD_OUT_PHOTOS = ("aitzgorri", "friends", "life", "picture_0b", "seeding", "sunset", "wine")
PHOTO_PIXELS = 768 * 512
LPIPS_PIXELS = 512 * 384
WEIGHT_SETTINGS = Settings(frames=2, placement="uniform", distance="cielab")  # a value is then the morph's weight


def run_benchmark(pairs_directory: Path | None) -> Iterator[str]:
    """`pairs_directory` has a subdirectory for each real pair, with the photo and then its edit by name."""
    yield from _compare_middle_frames()
    yield from _measure_detail()
    if pairs_directory:
        yield from _measure_evenness(pairs_directory)


def _render_with_unislider(first: Tensor, second: Tensor) -> Tensor:
    return pick(make_morph_slider(first[0], second[0], WEIGHT_SETTINGS), 0.5).picture()[None]


def _render_with_dis_flow(first: Tensor, second: Tensor) -> Tensor:
    """Average the flows of both directions into one halfway field, and warp as the product does."""
    import cv2

    grey = [np.array(to_image(image[0]).convert("L")) for image in (first, second)]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    scale = 1 / torch.tensor(get_image_size(first)[::-1]).view(1, 2, 1, 1)
    forward, backward = (
        torch.from_numpy(estimator.calc(*pair, None)).permute(2, 0, 1)[None] * scale for pair in (grey, grey[::-1])
    )
    size = limit_size_to_area(get_image_size(first), 256 * 256)
    forward, backward = (resize(flow, size, "bilinear") for flow in (forward, backward))
    return render_morph(first, second, (_move_halfway(forward) - _move_halfway(backward)) / 2)


def _move_halfway(half_flow: Tensor) -> Tensor:
    """Move `half_flow` from the first image's pixels to where they are halfway."""
    moved = half_flow
    for _ in range(8):
        moved = warp_image(half_flow, -moved, "bilinear")
    return moved


METHODS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross-fade": lambda first, second: first.lerp(second, 0.5),
    "DIS flow": _render_with_dis_flow,
    "morph": _render_with_unislider,
}


def _compare_middle_frames() -> Iterator[str]:
    psnrs = defaultdict(list)
    seconds = defaultdict(list)
    for seed, name in enumerate(HELD_OUT_PHOTOS, 100):
        photo = read_photo(PHOTOS_DIRECTORY / f"{name}.jpg")[None]
        photo = resize(photo, limit_size_to_area(get_image_size(photo), PHOTO_PIXELS)).clamp(0, 1)
        for case, make_pair in {"motion and tone": make_moving_pair, "light alone": make_relit_pair}.items():
            pair = make_pair(photo, seed)
            for method, render in METHODS.items():
                start = time.process_time()
                frame = render(pair.first, pair.second)
                seconds[method].append(time.process_time() - start)
                psnrs[case, method].append(compute_psnr(frame, pair.middle))
    yield f"The middle frame against the true one, on {len(HELD_OUT_PHOTOS)} held-out photos of 0.4 megapixels:"
    for (case, method), values in psnrs.items():
        yield f"  {case}, {method}: {np.mean(values):.1f} dB, at worst {min(values):.1f}"
    yield "  CPU seconds: " + ", ".join(f"{method} {np.median(values):.3f}" for method, values in seconds.items())


def _measure_detail() -> Iterator[str]:
    """The photo is a mosaic of photos at their own size, as an enlarged one would have no fine detail."""
    tiles = [
        read_photo(PHOTOS_DIRECTORY / f"{name}.jpg")[:, :1000, :1000]
        for name in ("aitzgorri", "friends", "life", "wine")
    ]
    photo = torch.cat([torch.cat(tiles[row:] + tiles[:row], 2) for row in range(3)], 1)
    edited = add_drift(resize(photo[None], (864, 1152))[0].clamp(0, 1), 11.52, 1, 6)
    slider = make_morph_slider(photo, edited)

    def measure_finest_detail(image: Tensor) -> float:
        return float((image - box_blur(image[None])[0]).square().mean().sqrt())

    shares = {value: measure_finest_detail(pick(slider, value).picture()) for value in (0.1, 0.3, 0.5, 0.7, 1)}
    yield "Finest detail kept of 12 megapixels, with an edit of one that is shifted by 1% and tinted:"
    yield "  " + ", ".join(f"{share / measure_finest_detail(photo):.0%} at {value}" for value, share in shares.items())


def _measure_evenness(directory: Path) -> Iterator[str]:
    yield "CV of the steps in root LPIPS, which placement does not use:"
    cvs = []
    for pair_directory in sorted(directory.iterdir()):
        source, *edits = map(read_photo, list_image_files(pair_directory))
        try:
            slider = make_morph_slider(source, edits)
        except NoChangeError:
            continue
        frames = slider.compose_frames(limit_size_to_area(slider.path.canvas.size, LPIPS_PIXELS))
        cvs.append(compute_coefficient_of_variation(compute_root_lpips_steps(frames)))
        yield f"  {pair_directory.name}: {cvs[-1]:.3f}"
    yield f"  mean {np.mean(cvs):.3f}, at worst {max(cvs):.3f}, {len(cvs)} pairs"
