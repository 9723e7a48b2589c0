"""How even the miniature's sliders are on held-out photos, by measures that placement does not optimise."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import tyro
from torch import Tensor

from training.data.pairs import Pair, read_pairs
from unislider_core import Editor, Settings, Slider, animate, eased, edit, load_editor, make_slider, pick, read_photo
from unislider_core.distances.colour import convert_srgb_to_lab
from unislider_core.distances.registry import load_distance
from unislider_core.images.geometry import get_image_size
from unislider_core.model_manager import get_default_model_manager
from unislider_core.placement.steps import compute_coefficient_of_variation

type Metrics = Iterator[tuple[str, float]]

METHODS = {
    "no remapping": Settings(placement="uniform", distance="cielab"),
    "paper": Settings(placement="bisect", spacing="progress", distance="dinov2"),
    "default": Settings(),
}
ANIMATION_FRAME_COUNT = 24


def compute_cielab_difference(first: Tensor, second: Tensor) -> float:
    """Return the mean CIELAB difference at the images' own size. Placement uses the RMS at a smaller one."""
    first_lab, second_lab = convert_srgb_to_lab(torch.stack([first[:3], second[:3]]))
    return float((first_lab - second_lab).norm(dim=0).mean())


def compute_root_lpips_steps(frames: Iterable[Tensor]) -> list[float]:
    manager = get_default_model_manager()
    lpips = load_distance("lpips", manager).to(manager.device)
    embeddings = (lpips.embed(frame[None, :3].to(manager.device)) for frame in frames)
    return [float(lpips.between(*pair)) ** 0.5 for pair in pairwise(embeddings)]


def measure_slider(slider: Slider) -> Metrics:
    frames = list(slider.compose_frames())
    cielab_steps = [compute_cielab_difference(*pair) for pair in pairwise(frames)]
    yield "CV in root LPIPS", compute_coefficient_of_variation(compute_root_lpips_steps(frames))
    yield "CV in CIELAB", compute_coefficient_of_variation(cielab_steps)
    yield "largest CIELAB step", max(cielab_steps) / sum(cielab_steps)
    yield "morphed stops", float(np.mean([stop.blended for stop in slider.stops]))
    yield "renders", slider.render_count


def measure_single_values(editor: Editor, source: Tensor, instruction: str, slider: Slider) -> Metrics:
    """Compare by the share of the way in CIELAB."""
    edit_difference = compute_cielab_difference(source, pick(slider, 1).picture())
    for value in (0.6,) if editor.adapter else (0.2, 0.6, 0.8):
        edited = edit(editor, source, instruction, value)
        share = compute_cielab_difference(source, edited.picture()) / edit_difference
        picked_share = compute_cielab_difference(source, pick(slider, value, exact=True).picture()) / edit_difference
        yield f"Edit against Pick at {value}", abs(share - picked_share)
        if value == 0.6:
            yield "Edit at 0.6, share of the way", share
            yield "Edit at 0.6, renders", edited.render_count


def measure_animation(slider: Slider) -> Metrics:
    frames = animate(slider, eased(ANIMATION_FRAME_COUNT), get_image_size(slider.stops[0].frame))
    cielab_steps = [compute_cielab_difference(*pair) for pair in pairwise(frames)]
    for name, steps in {"CIELAB": cielab_steps, "root LPIPS": compute_root_lpips_steps(frames)}.items():
        ratios = (2 * steps[index] / (steps[index - 1] + steps[index + 1]) for index in range(1, len(steps) - 1))
        yield f"animation, largest step over its neighbours in {name}", max(ratios)
        yield f"animation, rank of the first step in {name}", 1 + sum(step < steps[0] for step in steps)


def measure_case(editor: Editor, pair: Pair, with_costly: bool) -> Metrics:
    source = read_photo(pair.image_path)
    sliders = {name: make_slider(editor, source, pair.instruction, settings) for name, settings in METHODS.items()}
    for name, slider in sliders.items():
        yield from ((f"{name}, {metric}", value) for metric, value in measure_slider(slider))
    if with_costly:
        yield from measure_single_values(editor, source, pair.instruction, sliders["default"])
        yield from measure_animation(sliders["default"])


@torch.no_grad()
def main(
    every: int = 1, costly_every: int = 1, adapter: Path | None = None, axes: tuple[str, ...] = ("adapter", "velocity")
) -> None:
    """Print each case of miniature.jsonl as it ends, then each metric's mean and range by axis and category.

    Args:
        every: Measure every n-th case only.
        costly_every: Measure single values and the animation on every n-th of those only.
        adapter: An adapter for the miniature, instead of its own.
        axes: The axes to measure.
    """
    adapter_editor = load_editor("miniature", adapter)
    editors = {"adapter": adapter_editor, **{axis: adapter_editor.with_axis(axis) for axis in ("velocity", "morph")}}
    pairs = read_pairs(Path(__file__).with_name("miniature.jsonl"), adapter_editor.backbone.info)
    results = defaultdict(list)
    for axis in axes:
        for index, pair in enumerate(pairs[::every]):
            metrics = dict(measure_case(editors[axis], pair, index % costly_every == 0))
            print(axis, pair.row["id"], json.dumps(metrics), file=sys.stderr)
            for name, value in metrics.items():
                results[f"{axis}, {pair.row['category']}, {name}"].append(value)
    for name, values in results.items():
        print(f"{name}: mean {np.mean(values):.3f}, {min(values):.3f} to {max(values):.3f}, {len(values)} cases")


if __name__ == "__main__":
    tyro.cli(main)
