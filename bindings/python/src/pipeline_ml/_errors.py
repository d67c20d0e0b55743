"""The exceptions, which carry the program's messages."""


class PipelineError(RuntimeError):
    """A failure for which the program exits with status 1, such as a bad record."""

    __module__ = "pipeline_ml"

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        """The place and the cause."""
        self.hint = hint
        """What to do about it. It may be empty."""

    def __str__(self) -> str:
        return f"{self.message}\n  {self.hint}" if self.hint else self.message


class UsageError(PipelineError, ValueError):
    """A mistake in the config or the arguments, for which the program exits with status 2."""

    __module__ = "pipeline_ml"
