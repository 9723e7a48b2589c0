from random import Random

import pytest
import torch

from training.lora.losses import compute_uniformity_loss


def compute_loss_with_random_weights(trainer, strength):
    torch.manual_seed(1)
    for parameter in trainer.lora_model.parameters.values():
        parameter.data.normal_(0, 0.02)
    return trainer.objective.compute_uniformity_loss(trainer.dataset[trainer.sampler.train_pairs[0]], strength)


def compute_gradient(trainer):
    compute_loss_with_random_weights(trainer, 0.4).backward()
    return torch.cat([p.grad.flatten() for p in trainer.lora_model.parameters.values() if p.grad is not None])


def test_uniformity_loss_matches_equation_4():
    loss = compute_uniformity_loss(*torch.tensor([0.3, 0.9, 0.8]), strength=0.25)
    assert loss.item() == pytest.approx((0.3 - 0.2) ** 2 + (0.9 - 0.6) ** 2)


@pytest.mark.parametrize(
    "overrides", [{"distance": "dinov2"}, {"precision": "fp8", "mixed_precision": True, "shared_steps": 2, "pull": 1.0}]
)
def test_loss_is_zero_only_at_full_strength(make_tiny_trainer, overrides):
    trainer = make_tiny_trainer(**overrides)
    assert compute_loss_with_random_weights(trainer, 1.0) < 1e-12
    assert compute_loss_with_random_weights(trainer, 0.4) > 1e-7


def test_checkpointing_preserves_gradient(make_tiny_trainer):
    expected = compute_gradient(make_tiny_trainer(checkpointing=False))
    actual = compute_gradient(make_tiny_trainer(checkpointing=True))
    assert (actual - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("overrides", [{}, {"warm_steps": 99}, {"objective": "endpoint"}, {"objective": "slideredit"}])
def test_training_lowers_loss(make_tiny_trainer, overrides):
    trainer = make_tiny_trainer(learning_rate=2e-3, checkpointing=False, shared_steps=3, **overrides)

    @torch.no_grad()
    def compute_total_loss():
        return sum(trainer.objective(trainer.dataset[pair], 0, Random(0)) for pair in trainer.sampler.train_pairs)

    initial_loss = compute_total_loss()
    for _ in trainer.sampler.train_pairs:
        trainer.train_step()
    assert compute_total_loss() < initial_loss
