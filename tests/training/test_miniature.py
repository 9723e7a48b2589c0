from tests.support.small_models import MINIATURE_MODEL_DIRECTORY
from training.miniature.edits import EDITS
from unislider_core.config.model_registry import MODELS


def test_registry_lists_trained_instructions():
    assert tuple(EDITS) == MODELS["miniature"].instructions


def test_miniature_is_below_15_megabytes():
    assert sum(path.stat().st_size for path in MINIATURE_MODEL_DIRECTORY.parent.rglob("*")) < 15e6
