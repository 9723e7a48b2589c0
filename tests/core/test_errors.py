"""Failed allocations, as a command reports them."""

import pytest
import torch

from unislider_core.cli.error_handling import run_command


def raise_error(error):
    raise error


@pytest.mark.parametrize(
    "command",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: raise_error(MemoryError()),
        lambda: raise_error(torch.OutOfMemoryError("Tried to allocate 2.00 GiB")),
        lambda: raise_error(RuntimeError("MPS backend out of memory (MPS allocated: 17.9 GB, max allowed: 18.1 GB)")),
        lambda: raise_error(RuntimeError("Invalid buffer size: 13.55 GB")),
        lambda: raise_error(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")),
    ],
    ids=["cpu", "python", "cuda", "mps", "mps buffer", "cublas"],
)
def test_failed_allocation_is_one_line_with_the_remedy(command):
    with pytest.raises(SystemExit, match=r"^error: Out of memory: lower --megapixels"):
        run_command(command)


def test_other_runtime_error_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="size"):
        run_command(lambda: torch.ones(2) + torch.ones(3))
