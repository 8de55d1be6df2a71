"""`keras.utils.get_file`: a cache of downloads, in which a file appears only once it is whole and checked."""

import hashlib
import http.client
import os
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path
from typing import Any

from stillflow.api.arguments import as_list
from stillflow.api.keras.progbar import Progbar
from stillflow.api.namespace import export
from stillflow.formats import atomic


def _fits(path: Any, file_hash: str | None, algorithm: str) -> bool:
    if file_hash is None:
        return True
    algorithm = algorithm if algorithm != "auto" else "sha256" if len(file_hash) == 64 else "md5"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == file_hash.lower()


def _download(origin: str, path: Path, file_hash: str | None, algorithm: str) -> None:
    print(f"Downloading data from {origin}")
    partial = Path(atomic.temporary_name(str(path)))
    try:
        with urllib.request.urlopen(origin, timeout=30) as response, partial.open("xb") as file:
            size = int(response.headers.get("Content-Length") or 0) or None
            bar = Progbar(size)
            while block := response.read(1 << 16):
                file.write(block)
                bar.update(file.tell())
            if size not in (None, file.tell()):
                raise OSError(f"only {file.tell()} of {size} bytes came")
        if not _fits(partial, file_hash, algorithm):
            raise OSError(f"its hash is not {file_hash}")
        partial.replace(path)
    except (OSError, http.client.HTTPException) as error:
        kept = f"; the file there now has a hash other than {file_hash}" * path.exists()
        raise OSError(f"could not download {origin}: {error}\nGet it another way and save it as {path}{kept}") from None
    finally:
        partial.unlink(missing_ok=True)


def _extract(path: Path, folder: Path, archive_format: Any) -> None:
    """Nothing lands outside the folder, and nothing at all from an archive that is damaged."""
    kinds = ["tar", "zip"] if archive_format == "auto" else as_list(archive_format)
    with tempfile.TemporaryDirectory(prefix=".extracting", dir=folder) as stage:
        try:
            if "tar" in kinds and tarfile.is_tarfile(path):
                with tarfile.open(path) as tar:
                    tar.extractall(stage, filter="data")
            elif "zip" in kinds and zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    archive.extractall(stage)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
            raise OSError(f"cannot extract {path}: {error}") from None
        for entry in list(Path(stage).iterdir()):
            if entry.is_dir() and (folder / entry.name).is_dir():
                shutil.copytree(entry, folder / entry.name, copy_function=os.replace, dirs_exist_ok=True)
            else:
                entry.replace(folder / entry.name)


@export("keras.utils.get_file")
def get_file(
    fname: Any,
    origin: str,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: Any = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: Any = "auto",
    cache_dir: Any = None,
) -> str:
    """The path of a file under `~/.keras`, which is downloaded if it is missing or has another hash.

    With `untar`, `fname` is the folder that `fname.tar.gz` holds. With `extract`, the archive is unpacked in place.
    """
    if file_hash is None and md5_hash is not None:
        file_hash, hash_algorithm = md5_hash, "md5"
    folder = Path(cache_dir or "~/.keras").expanduser() / cache_subdir
    result = folder / fname
    if untar and result.exists():
        return str(result)
    folder.mkdir(parents=True, exist_ok=True)
    path = Path(f"{result}.tar.gz") if untar else result
    if not (path.exists() and _fits(path, file_hash, hash_algorithm)):
        _download(origin, path, file_hash, hash_algorithm)
    if untar or extract:
        _extract(path, folder, "tar" if untar else archive_format)
    return str(result)
