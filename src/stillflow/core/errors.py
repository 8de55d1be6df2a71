"""TensorFlow's run-time exceptions, and the one for what stillflow lacks."""

from typing import Any, ClassVar


class UnsupportedError(NotImplementedError):
    """TensorFlow accepts this call and stillflow does not."""


class OperatorNotAllowedInGraphError(TypeError):
    """Python needed the value of a tensor that has none yet."""


class OpError(Exception):
    """An op failed while a session ran it."""

    code: ClassVar[int] = 2

    def __init__(self, node_def: Any, op: Any, message: str, error_code: int | None = None) -> None:
        super().__init__(message)
        self.node_def = node_def
        self.op = op
        self.message = message
        self.error_code = self.code if error_code is None else error_code

    def __reduce__(self) -> tuple[Any, ...]:
        # Worker processes send their errors home by pickle, and the op would drag its graph along.
        return type(self), (None, None, self.message, self.error_code)


class CancelledError(OpError):
    """The step was cancelled."""

    code = 1


class UnknownError(OpError):
    """The cause fits no other class."""


class InvalidArgumentError(OpError):
    """An op received a value or shape that it cannot take."""

    code = 3


class DeadlineExceededError(OpError):
    """The step ran out of time."""

    code = 4


class NotFoundError(OpError):
    """A file or other entity is missing."""

    code = 5


class AlreadyExistsError(OpError):
    """A file or other entity is in the way."""

    code = 6


class PermissionDeniedError(OpError):
    """Access was refused."""

    code = 7


class ResourceExhaustedError(OpError):
    """Memory or disk space ran out."""

    code = 8


class FailedPreconditionError(OpError):
    """State was used before it was ready, most often a variable before its initializer."""

    code = 9


class AbortedError(OpError):
    """A concurrent action ended the step."""

    code = 10


class OutOfRangeError(OpError):
    """An input has no more elements."""

    code = 11


class UnimplementedError(OpError):
    """The op has no kernel for these operands."""

    code = 12


class InternalError(OpError):
    """An invariant of the runtime broke."""

    code = 13


class UnavailableError(OpError):
    """The runtime cannot be reached."""

    code = 14


class DataLossError(OpError):
    """Stored data is truncated or corrupt."""

    code = 15


class UnauthenticatedError(OpError):
    """Credentials are missing or wrong."""

    code = 16


class InaccessibleTensorError(ValueError):
    """A tensor was asked for outside the loop or branch that it exists in."""
