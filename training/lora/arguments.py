"""The arguments of `training.train`, merged from flags, TOML files and a stored run."""

import argparse
import ast
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import tyro

from training.lora.config import TrainingConfig
from training.output_directory import OutputDirectory
from unislider_core.config.model_registry import MODELS
from unislider_core.errors import UniSliderError
from unislider_core.storage.resume_record import make_invalid_record_error

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"


@dataclass(frozen=True)
class TrainingArguments:
    """Train a UniSlider adapter from photos and instructions. The same command resumes a run."""

    data: Path
    """Directory of photos with .txt files of the same name, or a JSONL or CSV table."""
    out: Path
    """Output directory. The result is its adapter.safetensors."""
    settings: TrainingConfig
    config: Path | None = None
    """TOML file of settings, or the name of one in training/configs. Flags override it."""
    cache: Path | None = None
    """Directory of encoded pairs, which runs can share. Default: `cache` in the output directory."""
    instruction: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """Instruction for every photo in the --data directory, in place of .txt files. May be repeated."""
    starter_instructions: bool = False
    """Assign three general instructions to each photo that has none."""
    dry_run: bool = False
    """Validate the data, and estimate time and memory, without loading a model."""


def get_output_directory(path: Path) -> OutputDirectory:
    return OutputDirectory(path, required_key="batch", result_names=("checkpoint.safetensors", "adapter.safetensors"))


def parse_arguments(arguments: Sequence[str] | None = None) -> TrainingArguments:
    """Parse the flags. They override --config, then a resumed run's run.json, then the model's preset."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--model")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--out", type=Path)
    flags = parser.parse_known_args(arguments)[0]
    stored = _read_stored_settings(get_output_directory(flags.out)) if flags.out else {}
    config = load_config(flags.config, flags.model, stored)
    default = TrainingArguments(tyro.MISSING, tyro.MISSING, config)
    return tyro.cli(TrainingArguments, args=arguments, default=default, config=(tyro.conf.OmitArgPrefixes,))


def load_config(path: Path | None, model: str | None, stored: Mapping[str, Any] | None = None) -> TrainingConfig:
    """Merge, in rising priority, the model's preset, the `stored` settings of a run, and the file at `path`."""
    stored = stored or {}
    files = _read_config_chain(path if path.exists() else CONFIG_DIRECTORY / f"{path}.toml") if path else {}
    # A model's preset may change between releases, so `stored` overrides it even when --config names or extends it.
    explicit_keys = {key for file, values in files.items() if not _is_preset(file) for key in values}
    from_files = {key: value for values in files.values() for key, value in values.items()}
    model = model or from_files.get("model") or stored.get("model", TrainingConfig.model)
    inherited = {key: value for key, value in stored.items() if key not in explicit_keys}
    settings: dict[str, Any] = _read_preset(model) | from_files | inherited | {"model": model}
    try:
        return TrainingConfig(**settings)
    except UniSliderError as error:
        raise UniSliderError(f"Invalid setting in {path or 'run.json'}: {error}") from error


def _is_preset(path: Path) -> bool:
    return path.parent == CONFIG_DIRECTORY and path.stem in MODELS


def _read_preset(model: str) -> dict[str, Any]:
    """Return the settings for the model that `model` names, or that its files contain."""
    name = model
    if model not in MODELS:
        from unislider_core.backbones.identification import resolve_model_info  # imports torch

        name = resolve_model_info(model).name
    path = CONFIG_DIRECTORY / f"{name}.toml"
    return _read_config_chain(path)[path] if path.exists() else {}


def _read_stored_settings(output_directory: OutputDirectory) -> dict[str, Any]:
    """Convert run.json's values, which are `str` of each setting, to what pydantic can validate."""
    if not (record := output_directory.read_resumable_record()):
        return {}
    settings = {spec.name: record[spec.name] for spec in fields(TrainingConfig) if spec.name in record}
    settings = {name: None if value == "None" else value for name, value in settings.items()}
    try:
        settings["targets"] = ast.literal_eval(record["targets"])
        settings["accumulation"] = max(1, record["batch"] // int(os.environ.get("WORLD_SIZE", "1")))
    except (KeyError, SyntaxError, TypeError, ValueError) as error:
        raise make_invalid_record_error(output_directory.record_path, f"targets or batch: {error!r}") from error
    return settings


def _read_config_chain(path: Path) -> dict[Path, dict[str, Any]]:
    """Return the settings in `path` and in the files that it extends, by file, in rising priority."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UniSliderError(f"Cannot read TOML file {path}: {error}") from error
    values = {key.replace("-", "_"): value for key, value in values.items()}
    base_name = values.pop("extends", None)
    if unknown_keys := values.keys() - {spec.name for spec in fields(TrainingConfig)}:
        raise UniSliderError(f"Unknown setting {min(unknown_keys)} in {path}: --help lists the settings.")
    return (_read_config_chain(CONFIG_DIRECTORY / f"{base_name}.toml") if base_name else {}) | {path: values}
