"""Reading text, and writing files so that a failure leaves the old one whole."""

import gzip
import io
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from rgu_opt.errors import InputError

PathLike = str | os.PathLike[str]

MOST_UNZIPPED_BYTES = 2**30


def unzipped_name(path: PathLike) -> str:
    return re.sub(r"(?i)\.gz\Z", "", str(path))


@contextmanager
def reading_bytes(path: PathLike, most_bytes: int) -> Iterator[BinaryIO]:
    """A file whose name ends in .gz is unzipped first."""
    if "\0" in str(path):
        raise InputError(f"cannot read {str(path)!r}: no path holds a NUL. Check the path.")
    try:
        if (size := Path(path).stat().st_size) > most_bytes:
            raise InputError(f"{path} has {size:,} bytes, and the limit is {most_bytes:,}.")
        if unzipped_name(path) == str(path):
            with open(path, "rb") as file:
                yield file
            return
        most_bytes = min(most_bytes, MOST_UNZIPPED_BYTES)
        with gzip.open(path) as zipped:
            if len(content := zipped.read(most_bytes + 1)) > most_bytes:
                raise InputError(f"{path} unzips to more than the limit of {most_bytes:,} bytes.")
        yield io.BytesIO(content)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be unzipped ({error}). Zip or copy it again.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


@contextmanager
def reading(path: PathLike, most_bytes: int, newline: str | None = None) -> Iterator[TextIO]:
    try:
        with reading_bytes(path, most_bytes) as file:
            yield io.TextIOWrapper(file, encoding="utf-8-sig", newline=newline)
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)."
        ) from None


def check_writable(path: PathLike) -> None:
    target = Path(path)
    try:
        if target.is_dir():
            raise _unwritable(path, "it is a folder")
        if target.exists() and not os.access(target, os.W_OK):
            raise _unwritable(path, "it is read-only")
        if target.is_file() or not target.exists():
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(target))).close()
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def _unwritable(path: PathLike, reason: str | None) -> InputError:
    return InputError(f"cannot write {path}: {reason}. Name a file in a folder open to writing.")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path, whose file takes the place of `path` if all goes well."""
    check_writable(path)
    target = Path(path)
    if target.exists() and not target.is_file():
        try:
            yield target  # a pipe or a device cannot be replaced
        except OSError as error:
            raise _unwritable(path, error.strerror) from None
        return
    target = target.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        opener: Any = open if unzipped_name(path) == str(path) else gzip.open
        with opener(scratch, "wt", encoding="utf-8") as file:
            file.write(text)
