"""The exceptions that commands and nodes report to the user."""

OUT_OF_MEMORY_MESSAGES = ("out of memory", "DefaultCPUAllocator", "Invalid buffer size", "_ALLOC_FAILED")


class UniSliderError(Exception):
    """An error that the user can correct. Each argument is one line that names a cause."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class NoChangeError(UniSliderError):
    """The edit does not visibly differ from the source."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. torch's CPU and MPS allocators raise a plain `RuntimeError`."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in OUT_OF_MEMORY_MESSAGES)
