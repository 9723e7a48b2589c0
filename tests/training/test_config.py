import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY_ROOT
from training.lora.arguments import load_config, parse_arguments
from training.lora.config import TrainingConfig
from unislider_core import UniSliderError


def test_defaults_match_paper():
    expected = {"steps": 2000, "rank": 32, "learning_rate": 1e-4, "clip": 1, "accumulation": 1, "distance": "dreamsim"}
    extensions = {"shared_steps": 0, "warm_steps": 0, "pull": 0, "relative": False, "decay": False}
    assert asdict(load_config(None, None)).items() >= (expected | extensions).items()


@pytest.mark.parametrize("model", ["klein-9b", "black-forest-labs/FLUX.2-klein-9B"])
def test_9b_preset_has_rank_16(model):
    assert load_config(None, model).rank == 16


def test_9b_directory_gets_9b_preset(tmp_path):
    shutil.copy(REPOSITORY_ROOT / "tests/data/klein/4b/model_index.json", tmp_path)
    shutil.copytree(REPOSITORY_ROOT / "tests/data/klein/9b/transformer", tmp_path / "transformer")
    assert load_config(None, str(tmp_path)).rank == 16


@pytest.mark.parametrize("name", ["firered", "qwen-edit", "klein-9b"])
def test_bundled_config_selects_model(name):
    assert load_config(Path(name), None).model == name


def test_settings_precedence_is_flag_file_preset_default(tmp_path):
    (tmp_path / "a.toml").write_text('model = "miniature"\nrank = 4\nsteps = 7\n', "utf-8-sig")
    flags = ["--data", "d", "--out", str(tmp_path / "run"), "--config", str(tmp_path / "a.toml"), "--steps", "9"]
    config = parse_arguments(flags).settings
    assert config.steps == 9
    assert config.rank == 4
    assert config.megapixels == 0.094
    assert config.save_every == TrainingConfig.save_every


@pytest.mark.parametrize(
    ("line", "message"),
    [("rnak = 4", "setting rnak"), ("rank = 0", "rank.*512"), ('rank = "x"', "rank"), ("=", "TOML")],
)
def test_invalid_setting_is_named(tmp_path, line, message):
    (tmp_path / "a.toml").write_text(line)
    with pytest.raises(UniSliderError, match=message):
        load_config(tmp_path / "a.toml", None)
