"""The system's errors as TensorFlow's."""

import contextlib
import errno
from collections.abc import Iterator

from stillflow.core import errors

_ERRORS: dict[int | None, type[errors.OpError]] = {
    **dict.fromkeys([errno.ENOENT, errno.ENODEV, errno.ENXIO], errors.NotFoundError),
    errno.EEXIST: errors.AlreadyExistsError,
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], errors.PermissionDeniedError),
    **dict.fromkeys([errno.EINVAL, errno.ENAMETOOLONG, errno.ESPIPE], errors.InvalidArgumentError),
    **dict.fromkeys(
        [errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY, errno.EBADF, errno.EBUSY, errno.EPIPE],
        errors.FailedPreconditionError,
    ),
    **dict.fromkeys(
        [errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM], errors.ResourceExhaustedError
    ),
    errno.EFBIG: errors.OutOfRangeError,
    errno.EXDEV: errors.UnimplementedError,
}


@contextlib.contextmanager
def reporting(path: str) -> Iterator[None]:
    """Raises an OSError of the block as TensorFlow's class for its cause, naming `path`."""
    try:
        yield
    except OSError as error:
        raise _ERRORS.get(error.errno, errors.UnknownError)(None, None, f"{path}; {error.strerror or error}") from None
