"""The hash of plain data. It walks every field, so a new field is covered without being listed."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

# The metadata of a dataclass field that no answer depends on.
NOT_HASHED = {"hashed": False}


def digest_of(data: Any) -> str:
    digest = hashlib.sha256()
    for chunk in _chunks(data):
        digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


def _chunks(data: Any) -> Iterator[Any]:
    """Each piece states its kind and length first, so that no two structures run together."""
    if data is None or isinstance(data, str | int | float | np.generic):
        yield json.dumps([data.item() if isinstance(data, np.generic) else data]).encode()
    elif isinstance(data, np.ndarray):
        kind = "<f8" if data.dtype.kind == "f" else "<i8"
        yield f"{kind}{data.shape}".encode()
        flat = data.reshape(-1)
        for first in range(0, len(flat), 2**20):
            yield np.ascontiguousarray(flat[first : first + 2**20], kind).data
    elif sparse.issparse(data):
        rows = sparse.csr_array(data)
        yield from _chunks([rows.shape, rows.indptr, rows.indices, rows.data])
    elif hasattr(data, "hashed_as"):
        yield from _chunks(data.hashed_as())
    elif dataclasses.is_dataclass(data):
        yield from _chunks(dict(_stated_fields(data)))
    elif isinstance(data, Mapping):
        yield from _chunks(sorted(data.items(), key=lambda item: item[0]))
    elif set(map(type, items := list(data))) <= {str}:  # what cannot be listed is a TypeError
        yield json.dumps(items).encode()
    else:
        yield f"list{len(items)}".encode()
        for item in items:
            yield from _chunks(item)


def _stated_fields(data: Any) -> Iterator[tuple[str, Any]]:
    """A field at its default is left out, so that adding one changes no released hash."""
    for field in dataclasses.fields(data):
        value = getattr(data, field.name)
        at_default = type(value) is type(field.default) and value == field.default
        if field.metadata != NOT_HASHED and not at_default:
            yield field.name, value
