"""Opening files: failures become `InputError`, and a write lands whole or not at all."""

import os
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO
from zipfile import BadZipFile

from charset_normalizer import from_bytes

from jaxtpc.errors import InputError, concerning

# Among all code pages, a short table with one minus sign is guessed wrong. Our names and numbers read right in these.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever goes wrong while `path` is read as an `InputError` that names it."""
    with concerning(path):
        if not path.is_file():
            raise InputError("is a folder; give one file" if path.is_dir() else "no such file; check the path")
        if not path.stat().st_size:
            raise InputError("is empty; check that it was written whole")
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError, EOFError, BadZipFile, zlib.error, NotImplementedError) as error:
            raise InputError(
                f"cannot be read as {path.suffix} ({str(error).strip()}); check that it is whole and in that format"
            ) from error


def open_text(path: Path) -> TextIO:
    """A file of any size as text, in the first of the `ENCODINGS` that suits its start."""
    with path.open("rb") as file:
        suited = [match.encoding for match in from_bytes(file.read(2**20), cp_isolation=ENCODINGS)]
    return path.open(encoding=min(suited, key=ENCODINGS.index, default=ENCODINGS[0]), errors="replace")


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
