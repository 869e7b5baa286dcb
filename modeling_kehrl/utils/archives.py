"""Zip and tar archives that contain one data file."""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO

from .errors import InputError

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
_METADATA = re.compile(r"(^|/)(__MACOSX/|\._[^/]*$|(\.DS_Store|Thumbs\.db|desktop\.ini)$)")
_MAX_LISTED_MEMBERS = 10


def find_data_member(path: Path) -> str:
    """Returns the name of the archive's only file, ignoring directories and operating system metadata."""
    stat = path.stat()
    names = _list_data_members(path.absolute(), (stat.st_ino, stat.st_size, stat.st_ctime_ns))
    if not names:
        raise InputError(f"{path}: the archive contains no data file")
    if len(names) > 1:
        listed = ", ".join(map(repr, names[:_MAX_LISTED_MEMBERS])) + ", …" * (len(names) > _MAX_LISTED_MEMBERS)
        raise InputError(f"{path} contains {len(names)} files ({listed}): extract it, and pass the one to read")
    return names[0]


@lru_cache(maxsize=64)
def _list_data_members(path: Path, version: tuple[int, ...]) -> list[str]:
    """Cached by `version`, because listing a tar archive decompresses all of it."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zip_archive:
            names = [member.filename for member in zip_archive.infolist() if not member.is_dir()]
    else:
        with tarfile.open(path) as tar_archive:
            names = [member.name for member in tar_archive if member.isfile()]
    return [name for name in names if not _METADATA.search(str(PurePosixPath(name)))]


@contextmanager
def open_member(path: Path, name: str) -> Iterator[IO[bytes]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zip_archive:
            try:
                member = zip_archive.open(name)
            except RuntimeError as error:  # encrypted, or compressed with an unsupported method
                raise InputError(f"{path}: cannot read {name!r}; extract it first ({type(error).__name__})") from None
            with member:
                yield member
    else:
        with tarfile.open(path) as tar_archive:
            file = tar_archive.extractfile(next(member for member in tar_archive if member.name == name))
            assert file is not None
            yield file
