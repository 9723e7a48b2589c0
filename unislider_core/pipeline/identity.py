"""What makes two editors the same, for sliders, batches and nodes alike."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Self

import torch
from torch import Tensor

from ..axes.base import Axis
from ..backbones.base import Backbone

DIGEST_LENGTH = 24


@dataclass(frozen=True, kw_only=True)
class EditorIdentity:
    """With the inputs and the settings, this determines a result. The fields are keys of the stored records.

    A field of the backbone is None if it is unknown, as in a record of an earlier format.
    """

    model: str | None  # None for a user's own images
    model_fingerprint: str | None = None
    precision: str | None = None
    num_inference_steps: int | None = None
    patches_digest: str | None = None
    axis: str
    lora_scale: float | None = None
    adapter: str | None = None  # its file name, which does not matter to the result
    adapter_digest: str | None = None

    @classmethod
    def create(cls, backbone: Backbone, axis: Axis) -> Self:
        adapter = axis.adapter
        tensors = [tensor for name in sorted(adapter.layers) for tensor in adapter.layers[name]] if adapter else []
        return cls(
            model=backbone.info.name,
            axis=axis.name,
            lora_scale=axis.lora_scale,
            adapter=PureWindowsPath(adapter.name).name if adapter else None,
            adapter_digest=compute_tensor_digest(tensors) if adapter else None,
            **backbone.get_identity(),  # type: ignore[arg-type]
        )

    def describe_difference(self, actual: "EditorIdentity") -> str | None:
        """Return the end of the sentence "It was made with ...", or None if `actual` gives the same results."""
        if self.model != actual.model:
            return f"model {self.model}, got {actual.model}"
        if self.adapter_digest != actual.adapter_digest:
            suffix = " with other weights" if actual.adapter == self.adapter else ""
            return f"adapter {self.adapter or 'none'}, got {actual.adapter or 'none'}{suffix}"
        for name in ("axis", "lora_scale", "model_fingerprint", "patches_digest", "precision", "num_inference_steps"):
            expected_value, actual_value = getattr(self, name), getattr(actual, name)
            if None not in (expected_value, actual_value) and expected_value != actual_value:
                is_digest = name in ("model_fingerprint", "patches_digest")
                return f"other weights of {self.model}" if is_digest else f"{name} {expected_value}, got {actual_value}"
        return None


def compute_tensor_digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()[:DIGEST_LENGTH]
