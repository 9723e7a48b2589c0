"""Trainers and training commands on the miniature, at a very small size."""

from accelerate.state import AcceleratorState

from training.data.pairs import read_pairs
from training.data.sampler import PairSampler
from training.lora.checkpoint import CheckpointManager
from training.lora.config import TrainingConfig
from training.lora.run import create_accelerator
from training.lora.trainer import Trainer
from unislider_core.config.model_registry import get_model_info

TINY_CONFIG = TrainingConfig(
    model="miniature", megapixels=0.004, distance="rmse", rank=4, mixed_precision=False, held_out=1
)
TINY_FLAGS = "--model miniature --megapixels 0.004 --distance rmse --rank 16 --held-out 1 --warm-steps 2"


def make_trainer(config, data_path, output_directory, cache_directory=None):
    AcceleratorState._reset_state(reset_partial_state=True)
    sampler = PairSampler(read_pairs(data_path, get_model_info(config.model)), config.held_out, config.seed)
    checkpoint_manager = CheckpointManager(output_directory)
    cache_directory = cache_directory or output_directory / "cache"
    return Trainer(config, sampler, checkpoint_manager, cache_directory, create_accelerator(config))


def make_train_command(data_path, output_directory, *flags):
    arguments = ["--data", data_path, "--out", output_directory, "--shared-steps", 3, *flags]
    return ["training.train", *TINY_FLAGS.split(), *map(str, arguments)]
