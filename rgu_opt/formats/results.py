"""A result file: JSON, or a numpy archive that holds the long lists of numbers as arrays.

The archive's array `result` is the JSON text, in which a mark with its name stands for each.
"""

import gc
import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rgu_opt.checker.fields import Field
from rgu_opt.policies.texts import policy_json
from rgu_opt.support.arrays import narrowed
from rgu_opt.support.errors import InputError
from rgu_opt.support.files import (
    PathLike,
    reading,
    reading_bytes,
    replacing,
    unzipped_name,
    write_text,
)

MOST_BYTES = 2**30
MOST_ARRAY_BYTES = 2**32  # unzipped
_SHORTEST_ARRAY, _LONGEST_LIST = 256, 100_000
_MARK = "\0array"  # no label can be this, so a policy's state cannot pass for an array

_encoded = json.JSONEncoder(
    allow_nan=False, ensure_ascii=False, check_circular=False, default=np.ndarray.tolist
).encode


def _is_archive(path: PathLike) -> bool:
    return str(path).lower().endswith(".npz")


def is_result_file(path: PathLike) -> bool:
    """Say whether a file's name is that of a result."""
    return _is_archive(path) or unzipped_name(path).lower().endswith(".json")


def result_text(record: dict[str, Any]) -> str:
    """Write a result's plain data as JSON, with a line for each key."""
    lines = (
        f"{_encoded(key)}: {policy_json(value) if key == 'policy' else _encoded(value)}"
        for key, value in record.items()
    )
    return "{\n " + ",\n ".join(lines) + "\n}\n"


def with_lists(data: Any) -> Any:
    """Return a record with a list in the place of each array."""
    if isinstance(data, dict):
        return {key: value if key == "policy" else with_lists(value) for key, value in data.items()}
    if isinstance(data, list) and data and isinstance(data[0], dict):
        return list(map(with_lists, data))
    return data.tolist() if isinstance(data, np.ndarray) else data


def write_result(path: PathLike, record: dict[str, Any], text: str | None = None) -> None:
    """Write a result file in the form that its name asks for. `text` is its JSON, if known."""
    if not _is_archive(path):
        return write_text(path, text or result_text(record))
    arrays: dict[str, Any] = {}

    def without_arrays(data: Any) -> Any:
        if isinstance(data, dict):
            return {
                key: value if key == "policy" else without_arrays(value)
                for key, value in data.items()
            }
        if not isinstance(data, list | np.ndarray):
            return data
        kinds = {float} if isinstance(data, np.ndarray) else set(map(type, data))
        if len(data) < _SHORTEST_ARRAY or kinds not in ({int}, {float}):
            return list(map(without_arrays, data)) if kinds & {dict, list} else data
        arrays[name := f"a{len(arrays)}"] = narrowed(np.asarray(data))
        return {_MARK: name}

    skeleton = np.frombuffer(result_text(without_arrays(record)).encode(), np.uint8)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, result=skeleton, **arrays)
    return None


def _from_archive(path: PathLike) -> Any:
    with reading_bytes(path, MOST_ARRAY_BYTES) as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                members: Any = archive.zip
                if sum(member.file_size for member in members.infolist()) > MOST_ARRAY_BYTES:
                    raise ValueError(f"it unzips to over {MOST_ARRAY_BYTES // 2**30} GiB")
                unread = set(archive.files)

                def filled(data: dict[str, Any]) -> Any:
                    if list(data) != [_MARK]:
                        return data
                    unread.remove(data[_MARK])  # so that a small file cannot repeat a large array
                    array = np.asarray(archive[data[_MARK]])
                    if array.ndim != 1 or array.dtype.kind not in "if":
                        raise ValueError("an array is no list of numbers")
                    return array if len(array) > _LONGEST_LIST else array.tolist()

                return json.loads(bytes(archive["result"]), object_hook=filled)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            MemoryError,
            RuntimeError,
            OSError,
            LookupError,
            TypeError,
            ValueError,
            SyntaxError,
            tokenize.TokenError,
        ) as error:
            raise InputError(
                f"{path} is not a whole result of rgu-opt: {error}. Write it again, with save."
            ) from None


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A policy is millions of small objects, which the collector would scan again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_result(path: PathLike) -> Any:
    """Return the plain data of a result file. Only its longest lists stay arrays."""
    if _is_archive(path):
        return _from_archive(path)
    with reading(path, MOST_BYTES) as file:
        text = file.read()
    try:
        with _without_collecting():
            return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a whole JSON file: {error}. It may have been cut short. "
            "Write it again with --json."
        ) from None


def stored_data(source: Any) -> Any:
    """Return a result's plain data, from its file, its text or that data itself."""
    if not (isinstance(source, str) and source.lstrip().startswith("{")):
        return read_result(source) if isinstance(source, str | os.PathLike) else source
    try:
        return json.loads(source)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the text is not whole JSON: {error}. Give all of to_json().") from None


def recorded_overrides(data: Any) -> dict[str, Any]:
    """Return the settings that overrode the model file in the run that gave the result."""
    field = Field(data)["settings"]["overrides"]
    if not isinstance(field.data, dict) or "path" in field.data:
        field.malformed("an object of a model file's keys")
    return field.data


def recorded_policy(path: PathLike) -> dict[str, Any]:
    """Return the policy of a result file, and refuse one that has none."""
    data = read_result(path)
    if not isinstance(data, dict) or not isinstance(data.get("policy"), dict):
        raise InputError(f"{path} holds no policy. Give a result that has one, or a table.")
    return data["policy"]
