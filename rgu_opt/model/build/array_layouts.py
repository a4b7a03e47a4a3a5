"""Kernels and signals as other tools hold them, brought to one row per state and action.

The standard form is a sparse (S*A, S) matrix with row s*A + a. Whatever has labels is put in order
by them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model import checks
from rgu_opt.model.frames import as_pandas
from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import Labels
from rgu_opt.support.arrays import Bools, Floats, Ints
from rgu_opt.support.errors import InputError, listing, located, warn

STATE_FIRST, ACTION_FIRST, ACTION_LAST = LAYOUTS = "state-first", "action-first", "action-last"


def in_usual_types(given: Any) -> Any:
    """Turn sparse matrices into CSR or COO, and other frames into pandas', at any depth."""
    if sparse.issparse(given):
        if given.format in ("csr", "coo") or given.ndim != 2:
            return sparse.coo_array(given) if given.format == "dok" else given
        matrix = sparse.csr_array(given)
        if given.format in ("bsr", "dia"):  # their zeros only fill blocks and diagonals
            matrix.eliminate_zeros()
        return matrix
    if isinstance(given, Mapping):
        return {key: in_usual_types(value) for key, value in given.items()}
    listed = isinstance(given, list | tuple) or (
        isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1
    )
    if listed and not all(isinstance(value, Real) for value in given):
        return list(map(in_usual_types, given))
    return as_pandas(given)


def _numbers(given: Any, name: str) -> Any:
    if isinstance(given[0] if isinstance(given, list) and given else given, Mapping):
        raise InputError(f"{name} is a dict of dicts. Make the inner ones Series or DataFrames.")
    return given if sparse.issparse(given) else checks.float_array(given, name)


def _has_pairs(given: Any) -> bool:
    """Whether it is a Series or DataFrame whose index has two levels."""
    return getattr(getattr(given, "index", None), "nlevels", 1) == 2


def _state_first(given: Any, states: Iterable[object]) -> Any:
    """With the states in the first level of its index, if the labels show them in the second."""
    known = set(map(label_of, states))
    fit = [set(map(label_of, given.index.unique(level))) <= known for level in (0, 1)]
    return given.swaplevel() if fit == [False, True] else given


def _by_action(given: Any) -> bool:
    """Whether it is a collection of matrices that can only be one for each action."""
    listed = isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object)
    return isinstance(given, Mapping) or (
        listed and any(sparse.issparse(value) or hasattr(value, "columns") for value in given)
    )


def _labels(kind: str, names: Iterable[object] | None, count: int) -> Labels:
    if names is not None and (isinstance(names, set | frozenset) or not hasattr(names, "__iter__")):
        raise InputError(f"{kind}s= must name them in the order of P. Give a list.")
    labels = Labels(kind, count if names is None else names)
    if len(labels) != count:
        raise InputError(f"P has {count} {kind}s, but {kind}s= names {len(labels)}. Name each.")
    return labels


class ArrayLayout:
    """How P is laid out. The signals and bounds follow it."""

    def __init__(
        self, kernel: Any, states: Any, actions: Any, layout: str | None, pairs: tuple[Any, Any]
    ) -> None:
        if layout is not None:
            checks.check_choice("layout", layout, LAYOUTS)
        self._pairs: Ints | None = None  # the standard row of each given one
        self._layout, self._action_last = layout, layout == ACTION_LAST
        self._action_first = layout == ACTION_FIRST or _by_action(kernel)
        self._was_ambiguous = False
        first = (
            _state_first(kernel, kernel.columns)
            if _has_pairs(kernel) and kernel.ndim == 2
            else kernel
        )
        if _by_action(kernel):
            actions = list(kernel) if actions is None and isinstance(kernel, Mapping) else actions
            first = next(iter(kernel.values() if isinstance(kernel, Mapping) else kernel), [])
            count, width = (0, *np.shape(_numbers(first, "P")))[-1], len(kernel)
            if not count:
                raise InputError("P has no matrix. Give one for each action.")
        elif any(pair is not None for pair in pairs):
            count, width = self._read_pairs(np.shape(_numbers(kernel, "P")), *pairs)
        else:
            array = _numbers(kernel, "P")
            self._action_last |= layout is None and _is_action_last(array)
            count, width = self._sizes(np.shape(array), layout)
            if layout is None and not self._action_first and not hasattr(kernel, "columns"):
                self._was_ambiguous = _warn_if_ambiguous(array, count, width, self._action_last)
        if states is None and hasattr(first, "columns") and first.index.nlevels == 1:
            states = list(first.index) if len(first) == count else None
        if hasattr(first, "columns") and first.index.nlevels == 2:
            states = list(first.columns) if states is None else states
            actions = list(first.index.unique(1)) if actions is None else actions
        self.states, self.actions = (
            _labels("state", states, count),
            _labels("action", actions, width),
        )

    def _sizes(self, shape: tuple[int, ...], layout: str | None) -> tuple[int, int]:
        count = shape[-1] if shape else 0
        if self._action_last and len(shape) != 2:
            if len(shape) in (3, 4) and 0 not in shape and shape[-3] == shape[-2]:
                return shape[-2], shape[-1]
            raise InputError(f"P has shape {shape}, which is not {layout}. Give (S, S, A).")
        if len(shape) in (3, 4) and 0 not in shape:
            self._action_first |= layout is None and shape[-3] != count
            if shape[-3 + self._action_first] == count:
                return count, shape[-2 - self._action_first]
        if len(shape) == 2 and 0 not in shape and shape[0] % count == 0:
            return count, shape[0] // count
        if layout is not None and len(shape) in (3, 4) and len(set(shape[-3:])) < 3:
            raise InputError(f"P has shape {shape}, which is not {layout}. Leave layout out.")
        raise InputError(
            f"P has shape {shape}. Give (S, A, S), (A, S, S), (S, S, A) or (S*A, S). For a row per "
            "pair of a state and an action, give s_indices and a_indices too."
        )

    def _read_pairs(self, shape: tuple[int, ...], states: Any, actions: Any) -> tuple[int, int]:
        both = [np.asarray(indices) for indices in (states, actions)]
        whole = all(
            indices.dtype.kind in "iu" and indices.shape == shape[:1] and indices.size
            for indices in both
        )
        if len(shape) != 2 or not whole or min(map(np.min, both)) < 0 or both[0].max() >= shape[1]:
            raise InputError(
                "s_indices and a_indices must each have a position from 0 for each row of P, "
                "whose "
                f"shape is {shape}."
            )
        width = int(both[1].max()) + 1
        self._pairs = both[0].astype(np.int64) * width + both[1]
        if len(np.unique(self._pairs)) < shape[0]:
            state, action = divmod(int(np.bincount(self._pairs).argmax()), width)
            raise InputError(f"state {state} and action {action} are paired twice. Keep one row.")
        return shape[1], width

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @property
    def table_shapes(self) -> list[tuple[int, ...]]:
        """Those of an array by state, or by state and action."""
        count, width = self.shape
        rows = count * width if self._pairs is None else len(self._pairs)
        return [(count,), (rows,), self.shape, *[(width, count)] * self._action_first]

    @property
    def offered(self) -> Bools:
        offered = np.full(self.shape, self._pairs is None)
        offered.flat[[] if self._pairs is None else self._pairs] = True
        return offered

    def stack(self, kernel: Any) -> list[Any]:
        """One matrix for each model in P."""
        several = not _by_action(kernel) and np.ndim(kernel) == 4
        return [self.matrix(layer, "P") for layer in (kernel if several else [kernel])]

    def matrix(self, given: Any, name: str) -> Any:
        """Of a number per transition, in the standard form."""
        (count, width), action_first = self.shape, self._action_first
        if _by_action(given):
            parts = (
                self._in_order(given, self.actions, name) if isinstance(given, Mapping) else given
            )
            parts = [_numbers(self._by_label(part, name, self.states), name) for part in parts]
            if len(parts) != width or any(part.shape != (count, count) for part in parts):
                raise InputError(
                    f"{name} must have one {count} x {count} matrix for each of {width} actions."
                )
            array, action_first = sparse.vstack([sparse.csr_array(part) for part in parts]), True
        elif hasattr(given, "columns") and given.index.nlevels == 2:
            given = _state_first(given, self.states)
            places = [self.states.index(s) * width + self.actions.index(a) for s, a in given.index]
            ordered = self._by_label(given.T, name, None).T
            return _scattered(_numbers(ordered, name), np.array(places), count * width)
        else:
            array = _numbers(self._by_label(given, name, self.states), name)
            if self._action_last and array.shape == (count, count, width):
                array = array.transpose((0, 2, 1))
            elif self._action_last and array.ndim == 3:
                raise InputError(f"{name} has shape {array.shape}. Give that of P, (S, S, A).")
        cube = (width, count, count) if action_first else (count, width, count)
        rows = count * width if self._pairs is None else len(self._pairs)
        if array.shape not in ((rows, count), *[cube] * (self._pairs is None)):
            raise InputError(
                f"{name} has shape {array.shape}. Give (S,), (S, A), or the shape of P, with "
                f"S = {count} and A = {width}."
            )
        matrix = sparse.csr_array(array.reshape((rows, count)), dtype=np.float64)
        if self._pairs is not None:
            matrix = _scattered(matrix, self._pairs, count * width)
        elif action_first and width > 1:
            matrix = matrix[np.arange(rows).reshape(width, count).T.ravel()]
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix

    def table(self, given: Any, name: str) -> Floats | None:
        """Shape (S,) or (S, A). None if it has a number per transition."""
        count, width = self.shape
        if isinstance(given, Mapping):
            by_state = (
                all(self.states.find(key) is not None for key in given)
                and np.ndim(next(iter(given.values()), 0)) == 0
            )
            parts = self._in_order(given, self.states if by_state else self.actions, name)
            if any(sparse.issparse(part) or np.ndim(part) > 1 for part in parts):
                return None
            return _numbers([self._by_label(part, name, None) for part in parts], name).T
        if _by_action(given):
            return None
        if _has_pairs(given) and given.ndim == 1:
            pairs = _state_first(given, self.states)
            levels = enumerate((self.states, self.actions))
            if all(
                known.find(label) is not None
                for k, known in levels
                for label in pairs.index.unique(k)
            ):
                return self._by_pair(pairs, name)
            warn(f"{name} is read by position, as P has other labels. Label them alike.")
        square = hasattr(given, "columns") and given.shape == (count, count) and width != count
        array = _numbers(self._by_label(given, name, self.states if square else self.actions), name)
        if sparse.issparse(array) and (array.ndim == 1 or array.shape == self.shape):
            array = array.toarray()
        if self._pairs is not None and array.shape == self._pairs.shape:
            return np.bincount(self._pairs, array, count * width).reshape(self.shape)
        if array.shape == (count,):
            return array
        by_action = self._action_first and self._layout in (None, ACTION_FIRST)
        if array.shape == (count * width,):
            if min(width, count) > 1 and self._layout is None and self._action_first:
                warn(f"{name} is read action by action, as P is. Confirm that with layout=.")
            return array.reshape(width, count).T if by_action else array.reshape(self.shape)
        if array.shape == self.shape == (width, count) and not hasattr(given, "columns"):
            return self._square_table(array, name)
        if array.shape == self.shape:
            return array
        return array.T if self._action_first and array.shape == (width, count) else None

    def _square_table(self, array: Floats, name: str) -> Floats:
        """With as many actions as states, `layout` says which comes first.

        pymdptoolbox puts the action first in P, and the state first in its rewards.
        """
        told = self._was_ambiguous or (self._layout is not None and not self._action_first)
        if told or np.array_equal(array, array.T, equal_nan=True):
            return array
        if self._layout == ACTION_FIRST:
            warn(
                f"{name} is square, and is read as [action, state], as layout says. If it is "
                "[state, action], transpose it. A dict by action leaves no doubt."
            )
            return array.T
        if self._layout is None:
            warn(
                f"{name} is square, so its layout is ambiguous. It is read as [state, action]. "
                'Confirm that with layout="state-first", or write "action-first".'
            )
        return array

    def _by_pair(self, given: Any, name: str) -> Floats:
        """From a Series by state and action. A pair that it lacks is NaN."""
        table = np.full(self.shape, np.nan)
        with located(name):
            if given.index.has_duplicates:
                raise InputError(
                    f"{given.index[given.index.duplicated()][0]} is given twice. Keep one."
                )
            for (state, action), value in zip(given.index, _numbers(given, name), strict=True):
                table[self.states.index(state), self.actions.index(action)] = value
        return table

    def _in_order(self, given: Mapping[Any, Any], labels: Labels, name: str) -> list[Any]:
        found = {label_of(key): value for key, value in given.items()}
        if odd := set(found) ^ set(labels):
            raise InputError(
                f"{name} and P differ in the {labels.kind} {listing(sorted(odd))}. Give one "
                f"entry for each {labels.kind}."
            )
        return [found[label] for label in labels]

    def _by_label(self, given: Any, name: str, columns: Labels | None) -> Any:
        """A Series or DataFrame, with its rows in the order of the states."""
        for axis, (names, labels) in enumerate(
            zip(getattr(given, "axes", ()), (self.states, columns), strict=False)
        ):
            if labels is None or len(names) != len(labels):
                continue
            places = {label_of(name): place for place, name in enumerate(names)}
            if set(places) == set(labels):
                given = given.take([places[label] for label in labels], axis=axis)
            elif list(places) != list(map(str, range(len(names)))) != list(labels):
                odd = listing(place for place in places if labels.find(place) is None)
                warn(
                    f"{name} is read by position, as P has no {labels.kind} {odd}. Label them "
                    "alike."
                )
        return given


def _scattered(matrix: Any, rows: Ints, count: int) -> Any:
    entries = sparse.coo_array(matrix)
    shape = count, entries.shape[1]
    return sparse.csr_array((entries.data, (rows[entries.row], entries.col)), shape, np.float64)


def _sums_to_one(array: Any, axis: int) -> bool:
    """A row of zeros counts too, as that of a terminal state or of a missing action may be."""
    if sparse.issparse(array):  # scipy 1.15 sums no sparse array of three axes
        others = [k for k in range(array.ndim) if k != axis]
        rows = np.ravel_multi_index([array.coords[k] for k in others], np.take(array.shape, others))
        sums = np.bincount(np.unique(rows, return_inverse=True)[1], array.data)
    else:
        sums = np.asarray(array.sum(axis=axis))
    return bool(np.all((np.abs(sums - 1) <= 1e-3) | (sums == 0)))


def _is_action_last(array: Any) -> bool:
    """Whether the shape, or else the sums, allow only MATLAB's P[state, next_state, action]."""
    if array.ndim not in (3, 4) or array.shape[-3] != array.shape[-2]:
        return False
    if array.shape[-1] != array.shape[-2]:
        return True
    return _sums_to_one(array, array.ndim - 2) and not _sums_to_one(array, array.ndim - 1)


def _reads_alike(cube: Floats) -> bool:
    """Whether every layout that gives a kernel gives the same one."""
    last = not _sums_to_one(cube, -2) or np.array_equal(cube, np.swapaxes(cube, -2, -1))
    return last and np.array_equal(cube, np.swapaxes(cube, -3, -2))


def _warn_if_ambiguous(array: Any, count: int, width: int, action_last: bool) -> bool:
    """Returns whether it has warned."""
    if min(count, width) == 1 or (array.ndim > 2 and count != width):
        return False
    if array.ndim == 2:
        warn(
            f"P is read with row s*A + a for state s and action a, where A = {width}. Confirm that "
            'with layout="state-first". For matrices stacked by action, write "action-first"; and '
            "for pairs as in QuantEcon, give s_indices and a_indices."
        )
        return True
    reading, layout = "state, action, next_state", STATE_FIRST
    if action_last:
        reading, layout = "state, next_state, action", ACTION_LAST
    elif not sparse.issparse(array) and _reads_alike(array):
        return False
    warn(
        f"P has as many actions as states, so its layout is ambiguous. It is read as P[{reading}]. "
        f'Confirm that with layout="{layout}". A matrix per action is "action-first", and '
        'MATLAB\'s (S, S, A) is "action-last".'
    )
    return True
