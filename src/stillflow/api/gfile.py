"""`tf.gfile` and `tf.io.gfile`, on local paths."""

import contextlib
import os
import shutil
import stat
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, Self

from stillflow.api.compat import as_bytes
from stillflow.api.namespace import export, named
from stillflow.core import errors, releases
from stillflow.formats import atomic, files
from stillflow.formats.files import local
from stillflow.formats.os_errors import reporting

_FILE_IO = "python.lib.io.file_io."


def _gfile(*names: str) -> list[str]:
    return [f"{package}.{name}" for name in names for package in ("gfile", "python.platform.gfile")]


@export(*_gfile("GFile", "FastGFile", "Open"), "io.gfile.GFile", _FILE_IO + "FileIO")
class GFile:
    """A file that opens on first use. Text is UTF-8, sizes count bytes, and lines lose their carriage returns."""

    def __init__(self, name: Any, mode: str = "r") -> None:
        self.name, self.mode, self._path, self._access = name, mode, local(name), mode.replace("b", "")
        if self._access not in ("r", "w", "a", "r+", "w+", "a+"):
            message = f"the mode must be r, w, a, r+, w+ or a+, with or without b, but is {mode!r}"
            raise errors.InvalidArgumentError(None, None, message)
        self._source: BinaryIO | None = None
        self._sink: files.Sink | None = None

    def _reader(self) -> BinaryIO:
        if self._source is None:
            if self._access in ("w", "a"):
                raise errors.PermissionDeniedError(None, None, f"{self._path} is not open for reading")
            with reporting(self._path):
                self._source = open(self._path, "rb")  # noqa: SIM115
            self._close_source = weakref.finalize(self, self._source.close)
            self._close_source.atexit = False
        return self._source

    def _writer(self) -> files.Sink:
        if self._sink is None:
            if self._access == "r":
                raise errors.PermissionDeniedError(None, None, f"{self._path} is not open for writing")
            self._sink = files.Sink(self, self._path, "a" if "a" in self._access else "w")
        return self._sink

    def read(self, n: int = -1) -> Any:
        """The next `n` bytes, or all the rest. Before 2.0, a whole file that is not text comes as bytes."""
        data = self._reader().read(n)
        if "b" in self.mode or releases.FILES_READ_BYTES:
            return data
        try:
            return data.decode()
        except UnicodeDecodeError:
            if n != -1 or releases.VERSION_2:
                raise
            return data

    def readline(self) -> Any:
        line = self._reader().readline().replace(b"\r", b"")
        return line if "b" in self.mode and not releases.FILES_READ_BYTES else line.decode()

    def readlines(self) -> list[Any]:
        return list(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

    def write(self, file_content: Any) -> None:
        data = as_bytes(file_content)
        self._writer().write(data)

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> None:
        """Moves the place of reading."""
        if (offset is None) == (position is None):
            raise TypeError("give either offset or its older spelling position")
        reader = self._reader()
        if whence not in (0, 1, 2):
            raise errors.InvalidArgumentError(None, None, f"whence must be 0, 1 or 2, but is {whence!r}")
        size = os.fstat(reader.fileno()).st_size
        place = (0, reader.tell(), size)[whence] + (offset or position or 0)
        if not 0 <= place <= size:
            kind = errors.InvalidArgumentError if place < 0 else errors.OutOfRangeError
            raise kind(None, None, f"{self._path} has {size} bytes, so {place} is no place in it")
        reader.seek(place)

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._writer().tell() if self._access in ("w", "a") else self._reader().tell()

    def size(self) -> int:
        return int(Stat(self._path).length)

    def flush(self) -> None:
        if self._sink is not None:
            self._sink.flush()

    def close(self) -> None:
        if self._source is not None:
            self._close_source()
        sink, self._source, self._sink = self._sink, None, None
        if sink is not None:
            sink.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class FileStatistics(NamedTuple):
    """What `Stat` tells of a path."""

    length: int
    mtime_nsec: int
    is_directory: bool


def _of_one_path(old: str, new: str, inner: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Publishes a function of one path, and its `io.gfile` form, which calls the argument `path`."""

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        named(lambda path: function(path), function.__doc__ or "", f"io.gfile.{new}", f"{_FILE_IO}{inner}_v2")
        return export(*_gfile(old), _FILE_IO + inner)(function)

    return declare


@_of_one_path("Exists", "exists", "file_exists")
def Exists(filename: Any) -> bool:
    """Whether there is a file or folder of this name."""
    return os.path.exists(local(filename))


@_of_one_path("IsDirectory", "isdir", "is_directory")
def IsDirectory(dirname: Any) -> bool:
    """Whether there is a folder of this name."""
    return os.path.isdir(local(dirname))


@_of_one_path("Stat", "stat", "stat")
def Stat(filename: Any) -> FileStatistics:
    """The size, time of change and kind of a file or folder."""
    with reporting(path := local(filename)):
        found = os.stat(path)
    return FileStatistics(found.st_size, int(found.st_mtime) * 10**9, stat.S_ISDIR(found.st_mode))


@_of_one_path("ListDirectory", "listdir", "list_directory")
def ListDirectory(dirname: Any) -> list[str]:
    """The names in a folder, sorted."""
    if not os.path.isdir(path := local(dirname)):
        raise errors.NotFoundError(None, None, f"Could not find directory {path}")
    with reporting(path):
        return sorted(os.listdir(path))


@_of_one_path("MkDir", "mkdir", "create_dir")
def MkDir(dirname: Any) -> None:
    """Makes a folder, unless the name is taken."""
    with reporting(path := local(dirname)), contextlib.suppress(FileExistsError):
        os.mkdir(path)


@_of_one_path("MakeDirs", "makedirs", "recursive_create_dir")
def MakeDirs(dirname: Any) -> None:
    """Makes a folder and those above it, unless the name is taken."""
    with reporting(path := local(dirname)), contextlib.suppress(FileExistsError):
        os.makedirs(path or ".")


@_of_one_path("Remove", "remove", "delete_file")
def Remove(filename: Any) -> None:
    """Deletes a file."""
    with reporting(path := local(filename)):
        os.remove(path)


@_of_one_path("DeleteRecursively", "rmtree", "delete_recursively")
def DeleteRecursively(dirname: Any) -> None:
    """Deletes a folder and all that it holds. It follows no link."""
    with reporting(path := local(dirname)):
        if os.path.islink(path.rstrip("/")):
            raise errors.FailedPreconditionError(None, None, f"{path} is a link, not a folder")
        shutil.rmtree(path)


@export(*_gfile("Glob"), _FILE_IO + "get_matching_files")
def Glob(filename: Any) -> list[str]:
    """The paths that match a pattern, or each of a list of patterns."""
    patterns = [filename] if isinstance(filename, str | bytes | os.PathLike) else filename
    return [path for pattern in patterns for path in files.matching(pattern)]


@export("io.gfile.glob", _FILE_IO + "get_matching_files_v2")
def glob(pattern: Any) -> list[str]:
    """The paths that match a pattern, or each of a list of patterns."""
    return Glob(pattern)


def _transfer(how: Callable[[str, str], object], src: Any, dst: Any, overwrite: bool) -> None:
    source, target = local(src), local(dst)
    if not overwrite and os.path.exists(target):
        raise errors.AlreadyExistsError(None, None, f"{target} already exists")
    Stat(source)
    with reporting(f"{source} to {target}"), contextlib.suppress(shutil.SameFileError):
        how(source, target)


@export("io.gfile.copy", _FILE_IO + "copy_v2")
def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Copies a file."""
    _transfer(shutil.copyfile, src, dst, overwrite)


@export(*_gfile("Copy"), _FILE_IO + "copy")
def Copy(oldpath: Any, newpath: Any, overwrite: bool = False) -> None:
    """Copies a file."""
    copy(oldpath, newpath, overwrite)


@export("io.gfile.rename", _FILE_IO + "rename_v2")
def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Moves a file or folder."""
    _transfer(os.replace, src, dst, overwrite)


@export(*_gfile("Rename"), _FILE_IO + "rename")
def Rename(oldname: Any, newname: Any, overwrite: bool = False) -> None:
    """Moves a file or folder."""
    rename(oldname, newname, overwrite)


Walking = Iterator[tuple[str, list[str], list[str]]]


@export("io.gfile.walk", _FILE_IO + "walk_v2")
def walk(top: Any, topdown: bool = True, onerror: Callable[[errors.OpError], object] | None = None) -> Walking:
    """Each folder from `top` down, with the names of its folders and of its files. It follows links."""
    try:
        names = ListDirectory(top := local(top))
    except errors.NotFoundError as error:
        if onerror:
            onerror(error)
        return
    inner = {name for name in names if os.path.isdir(os.path.join(top, name))}
    here = top, sorted(inner), [name for name in names if name not in inner]
    if topdown:
        yield here
    for name in here[1]:
        yield from walk(os.path.join(top, name), topdown, onerror)
    if not topdown:
        yield here


@export(*_gfile("Walk"), _FILE_IO + "walk")
def Walk(top: Any, in_order: bool = True) -> Walking:
    """Each folder from `top` down, with the names of its folders and of its files."""
    return walk(top, in_order)


@export(_FILE_IO + "read_file_to_string")
def read_file_to_string(filename: Any, binary_mode: bool = False) -> Any:
    """All of a file."""
    with GFile(filename, "rb" if binary_mode else "r") as file:
        return file.read()


@export(_FILE_IO + "write_string_to_file")
def write_string_to_file(filename: Any, file_content: Any) -> None:
    """Writes a whole file."""
    with GFile(filename, "w") as file:
        file.write(file_content)


@export(_FILE_IO + "atomic_write_string_to_file")
def atomic_write_string_to_file(filename: Any, contents: Any, overwrite: bool = True) -> None:
    """Writes a file whole or not at all."""
    if not overwrite and Exists(filename):
        raise errors.AlreadyExistsError(None, None, f"{local(filename)} already exists")
    atomic.write(local(filename), as_bytes(contents))
