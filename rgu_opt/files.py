"""Reading text, and writing files so that a failure leaves the old one whole."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from rgu_opt.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike, most_bytes: int, newline: str | None = None) -> Iterator[TextIO]:
    if "\0" in str(path):
        raise InputError(f"cannot read {str(path)!r}: no path holds a NUL. Check the path.")
    try:
        if (size := Path(path).stat().st_size) > most_bytes:
            raise InputError(f"{path} has {size:,} bytes, and the limit is {most_bytes:,}.")
        with open(path, encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)."
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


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
        scratch.write_text(text, encoding="utf-8")
