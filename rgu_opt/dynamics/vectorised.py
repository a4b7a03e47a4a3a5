"""A `step` that takes arrays: many states, actions and draws in one call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from rgu_opt.dynamics.calls import FORM, Answers, Block, failure, number_of
from rgu_opt.model.formula import numbers_or_formulas
from rgu_opt.model.identity import Numbering
from rgu_opt.model.structure import Structure, column_of, leaves_of, structure_of
from rgu_opt.support.arrays import Floats, Ints
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError


class VectorCall:
    """The lines whose states, actions and draws each have one structure, as one call of `step`."""

    def __init__(
        self, values: Sequence[Sequence[Any]], structures: Sequence[Structure], places: list[Ints]
    ) -> None:
        """Each has three parts. `places` has each line's position in `values`."""
        self.returns_its_type = True  # then a plain tuple that it returns is named as the state is
        self._values, self._structures, self._places = values, structures, places
        self.size = len(places[0])
        self._columns = [
            list(map(column_of, zip(*structure.leaves_of_each(value), strict=True)))
            for value, structure in zip(values, structures, strict=True)
        ]

    def arguments(self, line: int) -> tuple[Any, ...]:
        """The state, the action and the draw of one line, as the user's own values."""
        return tuple(value[at[line]] for value, at in zip(self._values, self._places, strict=True))

    def arrays(self, lines: Any = slice(None), kind: type = np.ndarray) -> list[Any]:
        """The three arguments, with an array of that `kind` in each field."""
        parts = zip(self._structures, self._columns, self._places, strict=True)
        return [
            structure.filled(iter([column.take(at[lines]).view(kind) for column in columns]))
            for structure, columns, at in parts
        ]

    def extreme_lines(self) -> Ints:
        """The lines in which each argument has a field at its least or its greatest."""
        extreme = np.ones(self.size, dtype=bool)
        for columns, values, at in zip(self._columns, self._values, self._places, strict=True):
            ends = np.zeros(len(values), dtype=bool)
            ends[[0, -1]] = True
            for numeric in (column for column in columns if column.dtype.kind in "biuf"):
                ends[[numeric.argmin(), numeric.argmax()]] = True
            extreme &= ends[at]
        return np.flatnonzero(extreme)

    def run(self, step: Callable[..., Any]) -> VectorAnswer:
        try:
            answer = step(*self.arrays())
        except Exception as error:
            culprit = self.arguments(self._failing_line(step))
            raise failure("the vectorised step", culprit, error) from error
        try:
            return self.read(answer)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"step returned something else than arrays like its own ({error}). {FORM}."
            ) from None

    def read(self, answer: Any) -> VectorAnswer:
        state, signals = answer
        structure = structure_of(state)
        if self.returns_its_type:
            structure = structure.named_like(self._structures[0])
        if isinstance(state, list):  # numpy would take its fields for lines
            raise ValueError("the next state is a list")
        columns = [np.broadcast_to(leaf, self.size) for leaf in leaves_of(state)]
        paid = {
            name: numbers_or_formulas(np.broadcast_to(signal, self.size))
            for name, signal in signals.items()
        }
        return VectorAnswer(structure, columns, paid)

    def _failing_line(self, step: Callable[..., Any]) -> int:
        def fails(first: int, last: int) -> bool:
            try:
                step(*self.arrays(slice(first, last)))
            except Exception:
                return True
            return False

        first, last = 0, self.size
        while last - first > 2:  # one line alone would hide that `step` cannot take arrays
            middle = (first + last) // 2
            first, last = (first, middle) if fails(first, middle) else (middle, last)
        return last - 1 if fails(last - 1, last) else first


class VectorAnswer:
    """The next states, with a column for each of their innermost fields, and the signals."""

    def __init__(
        self, structure: Structure, columns: list[Any], signals: dict[str, Floats]
    ) -> None:
        self.structure, self.columns, self.signals = structure, columns, signals

    def states(self, lines: Any) -> list[Any]:
        """The next states of these lines, as Python's values."""
        return self.structure.each_filled(
            [column[lines].tolist() for column in self.columns], len(lines)
        )

    def numbers(self, code: Numbering, size: int) -> Ints:
        """Each line's next state, by number. Each different one is made only once."""
        key = np.zeros(size, dtype=np.int64)
        for column in self.columns:
            key = _refined(key, column)
        key = key if key.max() < 8 * size else pd.factorize(key)[0]
        example = np.full(key.max() + 1, -1, dtype=np.int32)  # per key: a line that has it
        example[key] = np.arange(size, dtype=np.int32)
        used, known = np.flatnonzero(example >= 0), code.by_type
        example[used] = [known[type(state)][state] for state in self.states(example[used])]
        return example.take(key)


Check = Callable[[Callable[..., Any], VectorCall, VectorAnswer], None]


def with_arrays(
    step: Callable[..., Any],
    blocks: Sequence[Block],
    code: Numbering,
    check: Check | None = None,
    returns_its_type: bool = True,
) -> Answers:
    """Calls `step` once for each combination of structures, which is once in most models."""
    parts = []
    for lines, call in _calls(blocks):
        call.returns_its_type = returns_its_type
        answer = call.run(step)
        if check is not None:
            check(step, call, answer)
        try:
            parts.append((lines, answer.numbers(code, call.size), answer.signals))
        except InputError as error:
            for line in range(call.size):
                number_of(code, call.arguments(line), answer.states([line])[0])
            raise error
    if len(parts) == 1:
        return Answers(*parts[0][1:])
    size = sum(len(numbers) for _, numbers, _ in parts)
    successor, signals = np.empty(size, dtype=np.int32), dict[str, Floats]()
    for lines, numbers, paid in parts:
        successor[lines] = numbers
        for name, values in paid.items():
            whole = signals.get(name, np.ma.masked_all(size))
            signals[name] = whole = whole.astype(np.result_type(whole, values), copy=False)
            whole[lines] = values
    return Answers(successor, signals)


def _calls(blocks: Sequence[Block]) -> Iterator[tuple[Any, VectorCall]]:
    """Each with the positions of its lines among those of the blocks."""
    values: list[list[Any]] = [[], [], []]
    places: list[list[Ints]] = [[], [], []]
    firsts: dict[int, int] = {}  # where each list of states, actions or draws begins in `values`
    grids: dict[tuple[int, ...], Ints] = {}
    for states, actions, law in blocks:
        assert law is not None
        parts = states, actions, law.draws
        if (shape := tuple(map(len, parts))) not in grids:
            grids[shape] = np.indices(shape, dtype=np.intp).reshape(3, -1)
        for part, listed, placed, axis in zip(parts, values, places, grids[shape], strict=True):
            if (first := firsts.setdefault(id(part), len(listed))) == len(listed):
                listed += part
            placed.append(axis + first if first else axis)
    lines = [np.concatenate(place) for place in places]
    groups = list(map(_by_structure, values))
    if all(len(group) == 1 for group in groups):
        yield slice(None), VectorCall(values, [next(iter(group)) for group in groups], lines)
        return
    for chosen in product(*(group.items() for group in groups)):
        structures, members = zip(*chosen, strict=True)
        kept = np.flatnonzero(np.logical_and.reduce(list(map(np.isin, lines, members))))
        if len(kept):
            subsets = [
                [value[k] for k in some] for value, some in zip(values, members, strict=True)
            ]
            at = [
                np.searchsorted(some, line[kept]) for line, some in zip(lines, members, strict=True)
            ]
            yield kept, VectorCall(subsets, structures, at)


def _by_structure(values: Sequence[Any]) -> dict[Structure, Sequence[int]]:
    if (first := structure_of(values[0])).fits_all(values):
        return {first: range(len(values))}
    groups: dict[Structure, Any] = {}
    for place, value in enumerate(values):
        groups.setdefault(structure_of(value), []).append(place)
    return groups


def _refined(key: Ints, column: Any) -> Ints:
    """A number per line that tells apart all that `key` does, and the column's values."""
    if column.dtype.kind in "iu" and (width := int(column.max()) - int(column.min()) + 1) < 2**24:
        codes = np.subtract(column, column.min(), dtype=np.int64, casting="unsafe")
    elif column.dtype == object:
        codes = np.fromiter(map(found := Numbering(), column), np.int64, len(column))
        width = len(found)
    else:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        width = len(distinct)
    return (pd.factorize(key)[0] if key.max() >= 2**36 else key) * width + codes
