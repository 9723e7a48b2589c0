"""A run that is interrupted, killed or distributed ends with the weights of an uninterrupted one."""

import signal
import socket
import time

import pytest
import torch
from safetensors.torch import load_file

from tests.support.commands import run_module
from tests.support.forks import run_short_prompt_command, wait_for_exit_code
from tests.support.trainers import make_train_command
from training.lora.checkpoint import CheckpointManager
from training.lora.trainer import Trainer


@pytest.fixture(scope="module")
def make_command(dataset_directory):
    """A function from an output directory and an accumulation to a command. Bit equality needs one thread."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    flags = ["--steps", 4, "--save-every", 1, "--shared-steps", 2]
    yield lambda directory, accumulation=2: make_train_command(
        dataset_directory, directory, *flags, "--accumulation", accumulation
    )
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="module")
def expected_weights(make_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_module(*make_command(directory))
    return load_file(directory / "adapter.safetensors")


def assert_weights_equal(directory, expected):
    torch.testing.assert_close(load_file(directory / "adapter.safetensors"), expected, rtol=0, atol=0)


def test_interrupted_run_resumes_to_same_weights(make_command, expected_weights, tmp_path, monkeypatch):
    train_step = Trainer.train_step

    def interrupt_third_step(trainer):
        if trainer.step == 2:
            signal.raise_signal(signal.SIGINT)
        return train_step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", interrupt_third_step)
        run_module(*make_command(tmp_path))
    assert CheckpointManager(tmp_path).get_saved_step() == 3
    assert not (tmp_path / "adapter.safetensors").exists()
    run_module(*make_command(tmp_path))
    assert_weights_equal(tmp_path, expected_weights)


def test_killed_run_resumes_to_same_weights(make_command, expected_weights, start_fork, tmp_path):
    process = start_fork(run_short_prompt_command, make_command(tmp_path), {})
    while CheckpointManager(tmp_path).get_saved_step() < 1:
        assert process.is_alive()
        time.sleep(0.02)
    process.kill()
    assert wait_for_exit_code(process) == -signal.SIGKILL
    run_module(*make_command(tmp_path))
    assert_weights_equal(tmp_path, expected_weights)


def test_two_processes_equal_double_accumulation(make_command, expected_weights, start_fork, tmp_path):
    """The environment is the one that `accelerate launch` and torchrun set."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(listener.getsockname()[1])}
    environment |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    command = make_command(tmp_path, accumulation=1)
    processes = [
        start_fork(run_short_prompt_command, command, environment | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"
    ]
    assert list(map(wait_for_exit_code, processes)) == [0, 0]
    assert_weights_equal(tmp_path, expected_weights)
