"""The checkpoint and the adapter files of a training run."""

import itertools
import json
from pathlib import Path

from torch import Tensor, nn, optim

from unislider_core.adapters.adapter import AdapterMetadata, LoraWeights
from unislider_core.adapters.serialization import read_adapter, write_adapter
from unislider_core.errors import UniSliderError
from unislider_core.storage.files import check_format_version, write_bytes_atomic
from unislider_core.storage.safetensors_io import open_tensors, read_tensors, write_tensors

FORMAT_VERSION = 1
OPTIMIZER_STATE_NAMES = ("step", "exp_avg", "exp_avg_sq")


class CheckpointManager:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.checkpoint_path = directory / "checkpoint.safetensors"
        self.adapter_path = directory / "adapter.safetensors"
        self.model_fingerprint: str | None = None  # known once the model is loaded

    def get_saved_step(self) -> int:
        if not self.checkpoint_path.exists():
            return 0
        try:
            with open_tensors(self.checkpoint_path) as file:
                state = json.loads(file.metadata()["unislider_checkpoint"])
            version = int(state["format_version"])
            step = int(state["step"])
        except (UniSliderError, KeyError, TypeError, ValueError) as error:
            raise self._make_invalid_checkpoint_error(f"cannot read its header: {error}") from error
        check_format_version(self.checkpoint_path, version, FORMAT_VERSION)
        return step

    def check_resumable(self) -> None:
        """Raise if the checkpoint is damaged, or if training from it would replace a more advanced adapter."""
        if (adapter_step := self.get_adapter_step()) > (saved_step := self.get_saved_step()):
            raise UniSliderError(
                f"{self.adapter_path} is at step {adapter_step}, but {self.checkpoint_path.name} is "
                f"{f'at step {saved_step}' if saved_step else 'missing'}, so the run cannot continue: "
                "restore the checkpoint, or choose a new --out."
            )

    def get_adapter_step(self) -> int:
        return (read_adapter(self.adapter_path).metadata.trained_steps or 0) if self.adapter_path.exists() else 0

    def save_checkpoint(self, step: int, parameters: dict[str, nn.Parameter], optimizer: optim.Optimizer) -> None:
        tensors: dict[str, Tensor] = {f"weight/{name}": parameter for name, parameter in parameters.items()}
        for name, parameter in parameters.items():
            tensors |= {f"{kind}/{name}": value for kind, value in optimizer.state[parameter].items()}
        state = {"format_version": FORMAT_VERSION, "step": step, "model_fingerprint": self.model_fingerprint}
        write_tensors(self.checkpoint_path, tensors, {"unislider_checkpoint": json.dumps(state)})

    def load_checkpoint(self, parameters: dict[str, nn.Parameter], optimizer: optim.Optimizer) -> None:
        tensors, header = read_tensors(self.checkpoint_path)
        if json.loads(header["unislider_checkpoint"]).get("model_fingerprint") not in (None, self.model_fingerprint):
            raise UniSliderError(
                f"{self.checkpoint_path} was trained on other weights than --model now has: "
                "restore the model's files, or choose a new --out."
            )
        expected_shapes = {
            f"{kind}/{name}": () if kind == "step" else parameter.shape
            for name, parameter in parameters.items()
            for kind in ("weight", *OPTIMIZER_STATE_NAMES)
        }
        finite_shapes = {key: tensor.shape for key, tensor in tensors.items() if tensor.isfinite().all()}
        if differences := expected_shapes.items() ^ finite_shapes.items():
            raise self._make_invalid_checkpoint_error(f"{min(differences)[0]} is missing, NaN, or of another LoRA")
        for name, parameter in parameters.items():
            parameter.data.copy_(tensors[f"weight/{name}"])
        states = ({kind: tensors[f"{kind}/{name}"] for kind in OPTIMIZER_STATE_NAMES} for name in parameters)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(enumerate(states))})

    def export_adapter(self, layers: dict[str, LoraWeights], metadata: AdapterMetadata) -> None:
        """Write the adapter. An existing one is backed up as `adapter-<its step>.safetensors`."""
        if self.adapter_path.exists():
            backup_path = self.directory / f"adapter-{self.get_adapter_step()}.safetensors"
            write_bytes_atomic(backup_path, self.adapter_path.read_bytes())
        write_adapter(self.adapter_path, layers, metadata)

    def copy_adapter_to(self, directory: Path) -> Path:
        """Copy the adapter into `directory` under an unused name, and return its path."""
        suffixes = itertools.chain([""], (f"-{index}" for index in itertools.count(2)))
        paths = (directory / f"unislider-{self.directory.resolve().name}{suffix}.safetensors" for suffix in suffixes)
        unused_path = next(path for path in paths if not path.exists())
        write_bytes_atomic(unused_path, self.adapter_path.read_bytes())
        return unused_path

    def _make_invalid_checkpoint_error(self, cause: str) -> UniSliderError:
        return UniSliderError(
            f"Invalid checkpoint {self.checkpoint_path} ({cause}): restore it, or choose a new --out."
        )
