import pytest

from tests.support.references import build_meta_transformer
from training.lora.config import DEFAULT_TARGET_MODULES
from training.lora.model import add_lora


@pytest.mark.parametrize(
    ("size", "rank", "layer_count", "parameter_count"), [("4b", 32, 40, 7_864_320), ("9b", 16, 64, 8_388_608)]
)
def test_default_targets_match_paper(size, rank, layer_count, parameter_count):
    transformer = build_meta_transformer(size)
    layers = add_lora(transformer, rank, DEFAULT_TARGET_MODULES)
    assert len(layers) == layer_count
    assert sum(p.numel() for p in transformer.parameters() if p.requires_grad) == parameter_count
