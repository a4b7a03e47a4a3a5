"""Reading text, and writing files so that a failure leaves the old one whole."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from rgu_opt.support.errors import InputError

PathLike = str | os.PathLike[str]

MOST_UNZIPPED_BYTES = 2**30


_COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_DAMAGED = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError


def unzipped_name(path: PathLike) -> str:
    """Return the file's name without an ending such as .gz."""
    return re.sub(r"(?i)\.(gz|bz2|xz|zip)\Z", "", str(path))


def _compression(path: PathLike) -> str:
    return str(path)[len(unzipped_name(path)) :].lower()


def _only_member(file: BinaryIO) -> Any:
    archive = zipfile.ZipFile(file)
    # macOS adds a folder of its own to each archive.
    names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/\Z", name)]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names)} files, not one")
    return archive.open(names[0])


@contextmanager
def reading_bytes(path: PathLike, most_bytes: int) -> Iterator[BinaryIO]:
    """A file whose name ends in .gz, .bz2, .xz or .zip is unzipped first."""
    if "\0" in str(path):
        raise InputError(f"cannot read {str(path)!r}: no path holds a NUL. Check the path.")
    try:
        if (size := Path(path).stat().st_size) > most_bytes:
            raise InputError(f"{path} has {size:,} bytes, and the limit is {most_bytes:,}.")
        with open(path, "rb") as file:
            yield _unzipped(file, path, most_bytes) if _compression(path) else file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _unzipped(file: BinaryIO, path: PathLike, most_bytes: int) -> BinaryIO:
    most_bytes, content = min(most_bytes, MOST_UNZIPPED_BYTES), io.BytesIO()
    try:
        with _COMPRESSIONS.get(_compression(path), _only_member)(file) as zipped:
            while content.tell() <= most_bytes and content.write(zipped.read(2**22)):
                pass
    except _DAMAGED as error:
        raise InputError(f"{path} cannot be unzipped ({error}). Zip or copy it again.") from None
    if content.tell() > most_bytes:
        raise InputError(f"{path} unzips to more than the limit of {most_bytes:,} bytes.")
    content.seek(0)
    return (
        _untarred(content, path, most_bytes)
        if content.getbuffer()[257:262] == b"ustar"
        else content
    )


def _untarred(content: BinaryIO, path: PathLike, most_bytes: int) -> Any:
    """Storm compresses a tar archive of one file."""
    try:
        archive = tarfile.TarFile(fileobj=content)
        members = [member for member in archive if member.isfile()]
        if len(members) != 1 or members[0].size > most_bytes:
            raise tarfile.TarError(f"it must hold one file, of at most {most_bytes:,} bytes")
        return io.BytesIO(archive.extractfile(members[0]).read())  # type: ignore[union-attr]
    except (tarfile.TarError, ValueError) as error:
        raise InputError(f"{path} cannot be unzipped ({error}). Zip or copy it again.") from None


@contextmanager
def reading(
    path: PathLike, most_bytes: int, newline: str | None = None, encoding: str | None = None
) -> Iterator[TextIO]:
    """Open a text file, which may be zipped. One that cannot be decoded is refused."""
    try:
        with reading_bytes(path, most_bytes) as file:
            try:
                text = io.TextIOWrapper(file, encoding=encoding or "utf-8-sig", newline=newline)
            except (LookupError, TypeError, ValueError):
                raise InputError(
                    f"no encoding is named {encoding!r}. Try cp1252 or utf-16."
                ) from None
            yield text
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8 (in Excel: CSV UTF-8). "
            "Or, "
            "for a table, name its encoding: --encoding cp1252 for Excel's plain CSV, or utf-16 "
            "for its Unicode text."
        ) from None


def check_writable(path: PathLike) -> None:
    """Refuse a path that cannot be written, before any work is done for it."""
    target = Path(path)
    try:
        mode = stat.S_IFREG
        with suppress(FileNotFoundError):  # `Path.exists` would hide other errors too
            if stat.S_ISDIR(mode := target.stat().st_mode):
                raise _unwritable(path, "it is a folder")
            if not os.access(target, os.W_OK):
                raise _unwritable(path, "it is read-only")
        if stat.S_ISREG(mode):
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(target))).close()
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def check_ours(path: PathLike, ours: Callable[[], bool], cure: str) -> None:
    """Refuse to replace a file that the user did not name, unless `ours` says that we wrote it."""
    if os.path.lexists(path):
        with suppress(InputError, OSError):
            if ours():
                return
        raise InputError(f"{path} is in the way, and we did not write it. {cure}")


def opens_with(path: PathLike, text: str) -> bool:
    """Whether a text file begins so."""
    with reading(path, 2**62) as file:
        return file.read(len(text)) == text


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
    try:
        # The file has its own name from the start, since an archive records that.
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
            yield (scratch := Path(folder, Path(path).name))
            if target.is_file():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def write_text(path: PathLike, text: str) -> None:
    """Write text as UTF-8, and zip it if the file's name says so."""
    with replacing(path) as scratch:
        if _compression(path) == ".zip":
            with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(Path(unzipped_name(path)).name, text)
            return
        with _COMPRESSIONS.get(_compression(path), open)(scratch, "wt", encoding="utf-8") as file:
            file.write(text)
