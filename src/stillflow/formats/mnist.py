"""MNIST's four files: finding them, downloading them, and reading their IDX format."""

import gzip
import hashlib
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np

from stillflow.core.spec import Array

SOURCE_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"

# Of the unpacked contents, which are the same on every mirror however it compressed them.
CHECKSUMS = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
_UNSIGNED_BYTES = b"\0\0\x08"


def load(directory: str | os.PathLike[str], source_url: str | None = None) -> list[Array]:
    """The training images and labels, then the test ones.

    Files that are already there are used whatever they hold, since other data sets share their names.
    """
    directory = Path(directory)
    missing = [name for name in CHECKSUMS if _find(directory, name) is None]
    while missing:
        _download(directory, missing, source_url or SOURCE_URL)
        del missing[0]
    return [_parse(_find(directory, name) or directory, rank=3 if "images" in name else 1) for name in CHECKSUMS]


def _find(directory: Path, name: str) -> Path | None:
    """Browsers and archive tools unpack the files, and some write a dot for the dash."""
    spellings = (f"{name}.gz", name, name.replace("-idx", ".idx"))
    return next((path for spelling in spellings if (path := directory / spelling).is_file()), None)


def _unpack(path: Path) -> bytes:
    stored = path.read_bytes()
    try:
        return stored if stored.startswith(_UNSIGNED_BYTES) else gzip.decompress(stored)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to have it downloaded again") from None


def _parse(path: Path, rank: int) -> Array:
    data, start = _unpack(path), 4 + 4 * rank
    if len(data) >= start and data.startswith(_UNSIGNED_BYTES + bytes([rank])):
        shape = struct.unpack_from(f">{rank}I", data, 4)
        if len(data) == start + math.prod(shape):
            return np.frombuffer(data, np.uint8, offset=start).reshape(shape).copy()
    kind = "images" if rank == 3 else "labels"
    raise ValueError(f"{path} is not a whole IDX file of {kind}; delete it to have it downloaded again")


def _download(directory: Path, missing: list[str], source_url: str) -> None:
    """Fetches the first missing file. It gets its name only once it is whole and checked."""
    import pooch

    name = missing[0]
    url = f"{source_url.rstrip('/')}/{name}.gz"
    directory.mkdir(parents=True, exist_ok=True)
    partial = directory / f"{name}.{os.getpid()}.part"
    try:
        pooch.HTTPDownloader(progressbar=True, timeout=30)(url, str(partial), None)
        # Another source may well serve another data set, such as Fashion-MNIST.
        if source_url == SOURCE_URL and hashlib.sha256(_unpack(partial)).hexdigest() != CHECKSUMS[name]:
            raise ValueError("its checksum is wrong")
        _parse(partial, rank=3 if "images" in name else 1)
        partial.replace(directory / f"{name}.gz")
    except (OSError, ValueError) as error:
        wanted = "".join(f"\n  {name}.gz" for name in missing)
        advice = f"Get these files from {source_url} or a mirror, and put them in {directory.resolve()}:{wanted}"
        raise OSError(f"could not download {url}: {error}\n{advice}") from None
    finally:
        partial.unlink(missing_ok=True)
