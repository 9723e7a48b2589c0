"""The exceptions that commands and nodes report to the user."""


class UniSliderError(Exception):
    """An error that the user can correct. Each argument is one line that names a cause."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class NoChangeError(UniSliderError):
    """The edit does not visibly differ from the source."""
