"""Calls of a vectorised step in which the shapes of its answers show its structure.

The fields, and maybe the action, on which a draw's effect depends are the *core*. Their distinct
combinations lie along one axis, and the draws along another. Every other field has an axis of its
own, with just its distinct values. So what does not depend on it is computed once. An answer whose
shape shows a dependence that we had not assumed widens the core, and the call is repeated.
"""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.dynamics.laws import Law
from rgu_opt.dynamics.plain_numbers import PlainNumberCheck
from rgu_opt.dynamics.vectorised import VectorCall
from rgu_opt.model.checks import LARGEST_NUMBER
from rgu_opt.model.identity import label_of
from rgu_opt.model.state_space import NotStreamable, objects_of
from rgu_opt.model.structure import Structure, column_of, leaves_of, structure_of
from rgu_opt.reductions.draws import rising_order
from rgu_opt.support.arrays import EPSILON, Ints, distinct, offsets, runs, spread, widened
from rgu_opt.support.errors import InputError
from rgu_opt.support.hashing import word_of

NUMBERS_PER_CALL = 600_000  # about, so that a call's arrays stay in the cache
_MOST_AXES = 14
_LEAST_SAMPLE, _LINES_PER_SAMPLE = 24, 20_000

_log = logging.getLogger("rgu_opt")


class ValueColumns:
    """A list of actions or draws, as an array for each of their innermost fields."""

    def __init__(self, values: Sequence[Any], kind: str) -> None:
        self.values, self.structure = values, structure_of(values[0])
        if not self.structure.fits_all(values) and set(map(structure_of, values)) != {
            self.structure
        }:
            raise NotStreamable(f"the {kind} are not all of one form")
        self.columns = list(
            map(column_of, zip(*self.structure.leaves_of_each(values), strict=True))
        )
        self.words = np.array([word_of(label_of(value)) for value in values], dtype=np.uint64)


class DrawColumns(ValueColumns):
    """The draws of some laws, end to end. Numbers rise within each law."""

    def __init__(self, laws: Sequence[Law]) -> None:
        if any(law.formulas is not None for law in laws):
            raise NotStreamable("a law depends on a parameter")
        orders = [rising_order(law.draws) for law in laws]
        super().__init__(
            [law.draws[k] for law, order in zip(laws, orders, strict=True) for k in order], "draws"
        )
        self.start, self.order = offsets(np.array(list(map(len, orders)))), np.concatenate(orders)
        self.chances = np.concatenate([law.chances[k] for law, k in zip(laws, orders, strict=True)])
        self.words = self.words * (scrambled(self.chances) * np.uint64(2) + np.uint64(1))


def scrambled(values: Any) -> Any:
    """Return 64 bits for each value, in which any change shows in the lowest ones too."""
    if values.dtype.kind == "U":
        texts, place = np.unique(values, return_inverse=True)
        return np.array(list(map(word_of, texts.tolist())), np.uint64)[place].reshape(values.shape)
    bits = np.add(values, 0.0, dtype=float).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    return bits


class StateRows(NamedTuple):
    """Some states, as a column for each field, with each row's action and law."""

    columns: list[Any]
    start: Ints
    action: Ints
    law: Ints

    def take(self, states: Any) -> StateRows:
        counts = self.start[1:][states] - self.start[:-1][states]
        rows = runs(self.start[:-1][states], counts)
        columns = [column[states] for column in self.columns]
        return StateRows(columns, offsets(counts), self.action[rows], self.law[rows])


class SplitAnswer(NamedTuple):
    """What a step returned. Fields go by their place, and signals by their name."""

    structure: Structure
    row_pattern: Ints
    pattern_law: Ints
    pattern_start: Ints
    by_line: dict[Any, Any]  # per line of the patterns
    by_row: dict[Any, Any]
    fingerprints: Any  # per state, if they were asked for

    def fields(self) -> tuple[dict[int, Any], dict[int, Any]]:
        """Those that are known by line, and those by row."""
        return _of_kind(self.by_line, int), _of_kind(self.by_row, int)

    def signals(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return _of_kind(self.by_line, str), _of_kind(self.by_row, str)


def _of_kind(parts: dict[Any, Any], kind: type) -> dict[Any, Any]:
    return {key: part for key, part in parts.items() if type(key) is kind}


class _WiderCore(Exception):
    """A draw's effect depends on these axes too."""


class _CallAxes:
    """The axes of one call: one for each field outside the core, the patterns, and the draws.

    The action counts as one more field.
    """

    def __init__(self, rows: StateRows, draws: DrawColumns, core: frozenset[int]) -> None:
        self.rows, self._draws, self._action = rows, draws, len(rows.columns)
        self.free = [axis for axis in range(self._action + 1) if axis not in core]
        given = [*rows.columns, rows.action]
        self._values = {axis: distinct(given[axis]) for axis in self.free}
        key = np.zeros(len(rows.start) - 1, dtype=np.int64)
        for axis in sorted(core - {self._action}):
            values, place = distinct(given[axis])
            key = distinct(key * len(values) + place)[1]
        key = spread(key, rows.start)
        for per_row in [rows.action] * (self._action in core) + [rows.law] * (len(draws.start) > 2):
            key = distinct(key * (int(per_row.max()) + 1) + per_row)[1]
        self.row_pattern, self._example = key, np.empty(int(key.max()) + 1, dtype=np.int64)
        self._example[key] = np.arange(len(key))
        self.pattern_law = rows.law[self._example]
        lengths = np.diff(draws.start)[self.pattern_law]
        self.pattern_start, self.width = offsets(lengths), max(int(lengths.max()), 2)
        # Short laws repeat their last draw, and so do axes of one value, to show a dependence.
        one_law = slice(1 if self.pattern_law.min() == self.pattern_law.max() else None)
        steps, last = np.arange(self.width), lengths[one_law, None] - 1
        self.draw = draws.start[self.pattern_law[one_law], None] + np.minimum(steps, last)
        self.is_real = steps <= last
        sizes = (max(len(self._values[axis][0]), 2) for axis in self.free)
        self.shape = (*sizes, len(self._example), self.width)

    def size(self, axes: frozenset[int]) -> int:
        """Of an answer that depends on the draw, the core and these axes."""
        lengths = (n for axis, n in zip(self.free, self.shape, strict=False) if axis in axes)
        return math.prod(lengths) * math.prod(self.shape[-2:])

    def _along(self, values: Any, dimension: int) -> Any:
        shape = [1] * len(self.shape)
        shape[dimension] = self.shape[dimension]
        return np.resize(widened(values), shape)

    def arguments(self, structure: Structure, actions: ValueColumns) -> list[Any]:
        state = np.searchsorted(self.rows.start, self._example, "right") - 1
        given = [*(column[state] for column in self.rows.columns), self.rows.action[self._example]]
        *fields, action = (
            self._along(self._values[axis][0], self.free.index(axis))
            if axis in self._values
            else self._along(field, -2)
            for axis, field in enumerate(given)
        )
        draw = self.draw.reshape((1,) * len(self.free) + self.draw.shape)
        return [
            structure.filled(iter(fields)),
            actions.structure.filled(column[action] for column in actions.columns),
            self._draws.structure.filled(column[draw] for column in self._draws.columns),
        ]

    def fitted(self, answer: Any) -> Any:
        """Raise unless the answer is an array over these axes."""
        answer = np.asarray(answer)
        answer = answer.reshape((1,) * len(self.shape)) if answer.ndim == 0 else answer
        if (
            answer.ndim != len(self.shape)
            or np.broadcast_shapes(answer.shape, self.shape) != self.shape
        ):
            raise ValueError(f"an answer has the shape {answer.shape}")
        return answer

    def free_axes_of(self, array: Any) -> frozenset[int]:
        return frozenset(axis for axis, n in zip(self.free, array.shape, strict=False) if n > 1)

    def by_line(self, array: Any) -> Any:
        whole = np.broadcast_to(array.reshape(array.shape[-2:]), self.shape[-2:])
        return (
            whole.ravel()
            if self.is_real.all()
            else whole[np.broadcast_to(self.is_real, whole.shape)]
        )

    @cached_property
    def _row_places(self) -> dict[tuple[int, ...], Ints]:
        return {}

    def by_row(self, array: Any) -> Any:
        """Of an array that does not depend on the draw."""
        if (shape := array.shape) not in self._row_places:
            strides = [math.prod(shape[k + 1 :]) * (n > 1) for k, n in enumerate(shape)]
            pairs = dict(zip(self.free, strides, strict=False))
            of_action, place = pairs.pop(self._action, 0), np.zeros(len(self.rows.start) - 1, int)
            for axis, stride in pairs.items():
                place += stride * self._values[axis][1]
            place = spread(place, self.rows.start)
            if of_action:
                place += of_action * self._values[self._action][1]
            if strides[-2]:
                place += self.row_pattern
            self._row_places[shape] = place
        return array.ravel().take(self._row_places[shape])


class StructuredStep:
    """One step of a period. It learns the core from its calls, and checks samples of each."""

    def __init__(self, function: Callable[..., Any], structure: Structure, place: str) -> None:
        self._function, self.structure, self._place = function, structure, place or "step"
        self.named_like: Structure | None = None  # the type that a plain tuple stands for
        self.core: frozenset[int] = frozenset()
        # For each signal: the free axes on which it depends beside the draw, as a sum.
        self._added: dict[str, frozenset[int]] = {}
        self._is_flat, self._check, self._calls = False, PlainNumberCheck(), 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_check"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _check=PlainNumberCheck())

    def chunks(self, rows: StateRows, draws: DrawColumns) -> list[Ints]:
        """Divide the states among calls, so that those with the same core lie together."""
        action, count = len(rows.columns), len(rows.start) - 1
        key = np.zeros(count, dtype=np.int64)
        for axis in sorted(self.core - {action}):
            values, place = distinct(rows.columns[axis])
            key = distinct(key * len(values) + place)[1]
        order, actions = np.argsort(key, kind="stable"), np.diff(rows.start)
        lengths = np.maximum.reduceat(np.diff(draws.start)[rows.law], rows.start[:-1])
        laws = rows.law.min() < rows.law.max()
        by_action = laws or any(action in actions for actions in (self.core, *self._added.values()))
        opens = np.diff(key[order], prepend=-1) > 0
        numbers = np.cumsum(2 * actions[order] + opens * (lengths * actions**by_action)[order])
        ends = np.searchsorted(
            numbers, np.arange(1, numbers[-1] // NUMBERS_PER_CALL + 1) * NUMBERS_PER_CALL
        )
        return [group for group in np.split(order, ends) if len(group)]

    def answers(
        self, rows: StateRows, actions: ValueColumns, draws: DrawColumns, fingerprints: bool
    ) -> Iterator[tuple[slice, SplitAnswer]]:
        """Call the step for the rows. Yield each call's states, and its answer."""
        every, first = frozenset(range(len(rows.columns) + 1)), 0
        if len(every) > _MOST_AXES:
            self.core |= every - {len(rows.columns)}
        pending = [rows]
        while pending:
            chunk = pending.pop()
            count, layout = (
                len(chunk.start) - 1,
                _CallAxes(chunk, draws, every if self._is_flat else self.core),
            )
            lines = int(np.diff(layout.pattern_start)[layout.row_pattern].sum())
            # Where few of the combinations are rows, it is less work to list those.
            wasteful = [a for a in self._added.values() if layout.size(a) > 4 * lines + 2**16]
            if wasteful:
                layout = _CallAxes(chunk, draws, self.core.union(*wasteful))
            largest = max(map(layout.size, (frozenset(), *self._added.values())))
            if count > 1 and (largest > 4 * NUMBERS_PER_CALL or (not self._calls and count > 2)):
                half = count // 2 if self._calls else 1
                pending += chunk.take(slice(half, None)), chunk.take(slice(half))
                continue
            try:
                answer = self._answer(layout, actions, draws, fingerprints)
                self._compare(chunk, answer, actions, draws, lines)
            except _WiderCore as wider:
                self.core |= wider.args[0]
            except NotStreamable:
                raise
            except Exception as error:
                self._stop_broadcasting(chunk, actions, draws, error)
            else:
                yield slice(first, first := first + count), answer
                continue
            pending.append(chunk)

    def _stop_broadcasting(
        self, rows: StateRows, actions: ValueColumns, draws: DrawColumns, error: Exception
    ) -> None:
        if self._is_flat:
            if not isinstance(error, InputError):  # a call for each line names the one at fault
                self._flat_call(rows, actions, draws, slice(None))[0].run(self._function)
                raise InputError(f"{self._place}: {error}.") from error
            raise error
        _log.info(
            "%s does not broadcast (%s: %s), so each transition is computed by itself, which is "
            "slower",
            self._place,
            type(error).__name__,
            error,
        )
        self._is_flat, self.core = True, frozenset(range(len(rows.columns) + 1))

    def _answer(
        self, layout: _CallAxes, actions: ValueColumns, draws: DrawColumns, fingerprints: bool
    ) -> SplitAnswer:
        given = layout.arguments(self.structure, actions)
        if self._is_flat:
            given = [_flattened(argument, layout.shape) for argument in given]
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # some combinations are no rows
            state, signals = self._function(*given)
        structure, size = structure_of(state), math.prod(layout.shape)
        parts = dict(enumerate(leaves_of(state))) | {
            str(k): signal for k, signal in signals.items()
        }
        by_line, by_row = {}, {}
        for key, column in parts.items():
            column = (
                np.broadcast_to(column, size).reshape(layout.shape) if self._is_flat else column
            )
            parts[key] = column = layout.fitted(column)
            if column.dtype.kind not in "biufU":
                raise NotStreamable("a step returns values that are neither numbers nor texts")
            if not (axes := layout.free_axes_of(column)):
                by_line[key] = layout.by_line(column)
            elif column.shape[-1] == 1:
                by_row[key] = layout.by_row(column)
            elif isinstance(key, int):
                raise _WiderCore(axes)
            else:
                of_draw, rest = _as_a_sum(layout, column)
                by_line[key], by_row[key] = layout.by_line(of_draw), layout.by_row(rest)
                self._added[key] = self._added.get(key, frozenset()) | axes
        for key, column in (*by_line.items(), *by_row.items()):
            if (
                isinstance(key, str)
                and not max(column.max(), -float(column.min())) <= LARGEST_NUMBER
            ):
                raise ValueError(
                    f"{key} is {column[~(np.abs(column) <= LARGEST_NUMBER)][0]}. Return a finite "
                    "number"
                )
        self._calls += 1
        return SplitAnswer(
            structure if self.named_like is None else structure.named_like(self.named_like),
            layout.row_pattern,
            layout.pattern_law,
            layout.pattern_start,
            by_line,
            by_row,
            _fingerprints(layout, parts, actions, draws) if fingerprints else None,
        )

    def _flat_call(
        self, rows: StateRows, actions: ValueColumns, draws: DrawColumns, chosen: Any
    ) -> tuple[VectorCall, Ints, Ints]:
        """An ordinary call for some lines, with each one's row and its place in that."""
        start = offsets(np.diff(draws.start)[rows.law])
        lines = np.arange(start[-1]) if isinstance(chosen, slice) else chosen
        row = np.searchsorted(start, lines, "right") - 1
        states, state = distinct(np.searchsorted(rows.start, row, "right") - 1)
        values = [objects_of(self.structure, [column[states] for column in rows.columns])]
        places = [state]
        for listed, at in (
            (actions, rows.action[row]),
            (draws, draws.start[rows.law[row]] + lines - start[row]),
        ):
            used, place = distinct(at)
            values.append([listed.values[k] for k in used.tolist()])
            places.append(place)
        call = VectorCall(values, [self.structure, actions.structure, draws.structure], places)
        call.returns_its_type = self.named_like is not None
        return call, row, lines - start[row]

    def _compare(
        self,
        rows: StateRows,
        answer: SplitAnswer,
        actions: ValueColumns,
        draws: DrawColumns,
        lines: int,
    ) -> None:
        """Raise unless a flat call agrees on a sample, and agrees with plain numbers too."""
        if lines < _LINES_PER_SAMPLE and self._calls.bit_count() > 1:
            return
        count = _LEAST_SAMPLE + lines // _LINES_PER_SAMPLE
        sample = np.r_[0, lines - 1, np.random.default_rng(self._calls).integers(lines, size=count)]
        for chosen in sample, slice(None):
            call, row, place = self._flat_call(rows, actions, draws, chosen)
            self._check(self._function, call, flat := call.run(self._function))
            line = answer.pattern_start[answer.row_pattern[row]] + place
            for key, wanted in (dict(enumerate(flat.columns)) | flat.signals).items():
                key = key if isinstance(key, int) else str(key)
                found = [
                    p[key][at]
                    for p, at in ((answer.by_line, line), (answer.by_row, row))
                    if key in p
                ]
                total = found[0] if len(found) == 1 else found[0] + 1.0 * found[1]
                close = isinstance(key, str) and np.allclose(
                    total, wanted, 1e-9, 1e-9 * np.abs(1.0 * found[0]).max()
                )
                if not (close or np.array_equal(total, wanted)):
                    raise InputError(
                        f"{self._place} gave two different answers for the same arguments. All "
                        "chance belongs in the draw, and each line must depend on its own "
                        "arguments alone."
                    )
            if not self._check.needs_every_line:
                return


def _flattened(value: Any, shape: tuple[int, ...]) -> Any:
    leaves = (np.broadcast_to(leaf, shape).flatten() for leaf in leaves_of(value))
    return structure_of(value).filled(leaves)


def _as_a_sum(layout: _CallAxes, signal: Any) -> tuple[Any, Any]:
    """Split a signal into a part that no free axis changes, and one that no draw does."""
    signal = signal if signal.dtype.kind in "if" else signal.astype(np.int64)
    table = signal.reshape(-1, *signal.shape[-2:])
    # A huge cost of one action must not take the digits of the others.
    of_draw = table[np.abs(table[..., 0]).sum(axis=1).argmin()]
    rest = table[..., :1] - of_draw[:, :1]
    error = table - of_draw - rest
    if error.any():
        tolerance = 4 * EPSILON * (np.abs(of_draw) + np.abs(rest) + np.abs(of_draw[:, :1]))
        if not (np.abs(error) <= tolerance).all():
            change = signal - signal[..., :1]
            scale = 4 * EPSILON * np.abs(signal).max()
            apart = (not (np.ptp(change, axis=k) <= scale).all() for k in range(len(layout.free)))
            axes = frozenset(
                axis for axis, is_apart in zip(layout.free, apart, strict=True) if is_apart
            )
            raise _WiderCore(axes or layout.free_axes_of(signal))
    return of_draw, rest.reshape(*signal.shape[:-1], 1)


def _fingerprints(
    layout: _CallAxes, parts: dict[Any, Any], actions: ValueColumns, draws: DrawColumns
) -> Any:
    """For each state, a sum over all its lines and answers, modulo 2^64. It is the same however
    the call was laid out, and any change to one line changes it.
    """
    weights, by_shape = draws.words[layout.draw] * layout.is_real, dict[tuple[int, ...], Any]()
    for key, part in parts.items():
        bits = scrambled(part)
        bits = bits * weights if part.shape[-1] > 1 else bits * weights.sum(axis=1, keepdims=True)
        total = bits.sum(axis=-1, keepdims=True) * np.uint64(word_of(repr(key)))
        by_shape[total.shape] = by_shape.get(total.shape, np.uint64(0)) + total
    per_row = sum(map(layout.by_row, by_shape.values())) * actions.words[layout.rows.action]
    return np.add.reduceat(per_row, layout.rows.start[:-1])
