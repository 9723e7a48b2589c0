"""Allocation of large images on the CPU."""

import math

import numpy as np
import torch
from torch import Tensor


def allocate_images(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return an empty tensor of `shape` [..., C, H, W] whose channels are interleaved, as in files and ComfyUI."""
    *batch_shape, channel_count, height, width = shape
    # NumPy requests huge pages on Linux. Without them, page faults take longer than filling the image.
    data = torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8))
    return data.view(dtype).view(*batch_shape, height, width, channel_count).movedim(-1, -3)
