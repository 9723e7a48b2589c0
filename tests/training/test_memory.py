"""What a training step keeps for its backward pass."""

import pytest
import torch
from diffusers import AutoencoderKLQwenImage

from training.lora.model import enable_decoder_checkpointing


def measure_saved_bytes(compute_loss):
    """Return the loss, and the size of the distinct storages that autograd saved for it."""
    storages = {}

    def record_storage(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        loss = compute_loss()
    return loss, sum(storage.nbytes() for storage in storages.values())


def test_fp8_without_checkpointing_saves_no_dequantised_weights(make_tiny_trainer):
    def measure_step(precision):
        trainer = make_tiny_trainer(precision=precision, checkpointing=False, shared_steps=3)
        example = trainer.dataset[trainer.sampler.train_pairs[0]]
        return measure_saved_bytes(lambda: trainer.objective.compute_uniformity_loss(example, 0.5))[1]

    assert measure_step("fp8") < measure_step("fp32")  # the miniature computes in fp32 under both


@pytest.fixture(scope="module")
def qwen_decoder_results():
    """The gradient and the saved bytes of a decode, without checkpointing and with it."""
    torch.manual_seed(0)
    vae = AutoencoderKLQwenImage(base_dim=8).requires_grad_(False)
    latents = torch.randn(1, 16, 1, 8, 8, requires_grad=True)

    def measure_decode():
        loss, saved_bytes = measure_saved_bytes(lambda: vae.decode(latents).sample.square().sum())
        return {"gradient": torch.autograd.grad(loss, latents)[0], "saved_bytes": saved_bytes}

    plain = measure_decode()
    enable_decoder_checkpointing(vae.decoder)
    return plain, measure_decode()


def test_qwen_decoder_checkpointing_preserves_gradient(qwen_decoder_results):
    plain, checkpointed = qwen_decoder_results
    torch.testing.assert_close(checkpointed["gradient"], plain["gradient"])


def test_qwen_decoder_checkpointing_saves_memory(qwen_decoder_results):
    plain, checkpointed = qwen_decoder_results
    assert checkpointed["saved_bytes"] < plain["saved_bytes"] / 3
