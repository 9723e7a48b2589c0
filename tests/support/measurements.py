"""Measurements that the product does not make itself."""

from contextlib import contextmanager
from itertools import pairwise

import torch

from unislider_core.distances.colour import convert_srgb_to_lab
from unislider_core.distances.registry import load_distance


def compute_cielab_steps(frames):
    """Return mean differences at the frames' own size. Placement uses the RMS at a smaller one."""
    return convert_srgb_to_lab(torch.stack(list(frames))).diff(dim=0).norm(dim=1).mean((1, 2))


def compute_root_lpips_steps(frames, model_manager):
    lpips = load_distance("lpips", model_manager).to(model_manager.device)
    embeddings = (lpips.embed(frame[None].to(model_manager.device)) for frame in frames)
    return torch.cat([lpips.between(*pair).sqrt() for pair in pairwise(embeddings)]).cpu()


def compute_cv(steps):
    return float(steps.std(correction=0) / steps.mean())


@contextmanager
def record_passes(editor):
    """Yield a list that gains an item for each forward pass of the transformer."""
    passes = []
    with editor.backbone.transformer.register_forward_hook(lambda *_: passes.append(None)):
        yield passes
