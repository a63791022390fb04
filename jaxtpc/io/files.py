"""Opening files: failures become `InputError`, and a write lands whole or not at all."""

import bz2
import csv
import gzip
import lzma
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any, TextIO
from zipfile import BadZipFile

from charset_normalizer import from_bytes

from jaxtpc.errors import InputError, concerning

# Among all code pages, a short table with one minus sign is guessed wrong. Our names and numbers read right in these.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": partial(gzip.open, compresslevel=4),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
DAMAGE = OSError, ValueError, EOFError, BadZipFile, zlib.error, lzma.LZMAError, csv.Error, RuntimeError


def format_of(path: Path) -> str:
    """The extension, or for a compressed file the one before that.

    >>> format_of(Path("run.7.CSV.gz"))
    '.csv'
    """
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


@contextmanager
def reading(path: Path, may_be_folder: bool = False) -> Iterator[None]:
    """Report whatever goes wrong while `path` is read as an `InputError` that names it."""
    with concerning(path):
        if not (path.is_file() or (may_be_folder and path.is_dir())):
            raise InputError("is a folder; give one file" if path.is_dir() else "no such file; check the path")
        if path.is_file() and not path.stat().st_size:
            raise InputError("is empty; check that it was written whole")
        try:
            yield
        except InputError:
            raise
        except MemoryError as error:
            raise InputError("does not fit in this machine's memory; split it, or leave out some of it") from error
        except DAMAGE as error:
            kind = format_of(path) or "a table"
            raise InputError(
                f"cannot be read as {kind} ({str(error).strip()}); check that it is whole and in that format"
            ) from error


def open_bytes(path: Path, mode: str = "rb") -> IO[bytes]:
    """Through the compression that its extension names, if any."""
    return COMPRESSIONS.get(path.suffix.lower(), open)(path, mode)


def open_text(path: Path) -> TextIO:
    """A file of any size as text, in the first of the `ENCODINGS` that suits its start."""
    with open_bytes(path) as file:
        suited = [match.encoding for match in from_bytes(file.read(2**20), cp_isolation=ENCODINGS)]
    return TextIOWrapper(open_bytes(path), min(suited, key=ENCODINGS.index, default=ENCODINGS[0]), "replace")


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read().removeprefix("\ufeff")


def check_writable(path: Path, others: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace one of `others`."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give a file name")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: its folder does not exist or is not writable; choose another")
    if any(path.resolve() == other.resolve() for other in others):
        raise InputError(f"{path}: would replace another file of this run; choose another name")


def check_room(path: Path, size: float) -> None:
    """Refuse an output of about `size` bytes that would fill the disk."""
    if size > (free := shutil.disk_usage(path.resolve().parent).free):
        raise InputError(f"{path}: would take {size / 1e9:,.0f} GB or more, and its disk has {free / 1e9:,.0f} GB free")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be made a folder ({error.strerror}); choose another") from error


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Give a temporary path that replaces `path` once the block has succeeded."""
    target = path.resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}{path.suffix.lower()}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())  # a network disk may report only now that it is full
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error})") from error
    finally:
        temporary.unlink(missing_ok=True)
