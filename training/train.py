"""`python -m training.train`."""

from training.lora.arguments import parse_arguments
from unislider_core.cli.error_handling import run_command
from unislider_core.storage.files import check_file_exists


def train() -> None:
    arguments = parse_arguments()
    check_file_exists(arguments.data, "--data")
    from training.lora.run import run_training  # imports torch, which --help and an invalid argument do not wait for

    run_training(arguments)


if __name__ == "__main__":
    run_command(train, on_out_of_memory="use --precision fp8, or a lower --megapixels")
