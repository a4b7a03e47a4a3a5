"""Linear constraints on each state's probabilities, by label."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.model.checks import SUM_TOLERANCE, check_choice, number
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.identity import is_mapping, label_of
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.nature import Nature
from rgu_opt.sets.base import ConstrainedSet, Support
from rgu_opt.sets.entries import Entries, Key
from rgu_opt.support.errors import InputError, located, warn

SENSES = {"<=": "<=", ">=": ">=", "==": "==", "=": "==", "≤": "<=", "≥": ">="}
_EXAMPLE = '({("hot", "worn"): 1, ("cool", "worn"): -1}, ">=", 0)'


class Row(NamedTuple):
    """A tuple among the keys is a probability, and a text is an auxiliary variable."""

    coefficients: dict[Key | str, float]
    sense: str
    limit: float
    place: str = ""  # for messages


def checked_row(given: Any, place: str) -> Row:
    if isinstance(given, Row):
        return given
    if not (isinstance(given, tuple | list) and len(given) == 3 and is_mapping(given[0])):
        raise InputError(f"{place} must be (coefficients, sense, limit), as in {_EXAMPLE}.")
    with located(place):
        check_choice("the sense", given[1], tuple(SENSES))
        coefficients: dict[Key | str, float] = {}
        for key, value in given[0].items():
            name = tuple(map(label_of, key)) if isinstance(key, tuple) else label_of(key)
            size = number(value, f"the coefficient of {key!r}")
            coefficients[name] = coefficients.get(name, 0.0) + size
        return Row(coefficients, SENSES[given[1]], number(given[2], "the limit"), place)


class LinearRows(ConstrainedSet):
    """The set whose kernels meet a list of linear constraints in each state."""

    def __init__(self, rows: Mapping[Any, Iterable[Any]], support: Support = "listed") -> None:
        if not isinstance(rows, Mapping) or not all(isinstance(r, Iterable) for r in rows.values()):
            raise InputError(f'give a list of rows per state, as in {{"new": [{_EXAMPLE}]}}.')
        check_choice("support", support, ("listed", "all"))
        self._support = support
        self._rows: dict[str, list[Row]] = {}
        for state, given in rows.items():
            name = label_of(state)
            found = (checked_row(r, f"state {name!r}, row {k}") for k, r in enumerate(given, 1))
            self._rows.setdefault(name, []).extend(found)

    def _follows_support(self) -> bool:
        return True

    def _settings(self) -> dict[str, Any]:
        count = sum(map(len, self._rows.values()))
        return {"set": "polyhedron", "rows": count, "rectangular": "s", "support": self._support}

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        by_state = {}
        for label, rows in self._rows.items():
            with located(rows[0].place if rows else ""):
                by_state[model.states.index(label)] = rows
            _warn_of_bare_labels(rows, model)
        return lambda state: form_of(by_state.get(state, []), Entries(model, state))

    def _nature(self, model: Model) -> Nature:
        nature = super()._nature(model)
        for row in np.flatnonzero(np.diff(model.row_start) > 1):
            if model.states[model.row_state[row]] not in self._rows:
                warn(
                    f"the polyhedron has no rows for state {model.states[model.row_state[row]]!r}, "
                    "so nature may choose any probabilities there. Intersect it with another set, "
                    "or use PerState to keep such states nominal."
                )
                break
        return nature

    def __repr__(self) -> str:
        return f"Polyhedron({self._settings()['rows']:,} rows in {len(self._rows):,} states)"


def _warn_of_bare_labels(rows: list[Row], model: Model) -> None:
    """A state's name alone is an auxiliary variable, and binds nothing unless a row links it."""
    mixed = (row for row in rows if any(isinstance(key, tuple) for key in row.coefficients))
    linked = {key for row in mixed for key in row.coefficients}
    for row in rows:
        for key in row.coefficients.keys() - linked:
            if isinstance(key, str) and (model.states.find(key), model.actions.find(key)) != (
                None,
                None,
            ):
                warn(
                    f"{row.place}: {key!r} is read as an auxiliary variable. For a probability, "
                    "write (action, next_state)."
                )
                return


def form_of(rows: list[Row], entries: Entries) -> ConeForm:
    """Turn one state's linear constraints into a `ConeForm`."""
    columns: dict[str, int] = {}
    cells: list[tuple[float, int, int]] = []
    rows = sorted(rows, key=lambda row: row.sense != "==")
    signs = np.array([-1.0 if row.sense == ">=" else 1.0 for row in rows])
    for line, row in enumerate(rows):
        for key, value in row.coefficients.items():
            if isinstance(key, str):
                places = [columns.setdefault(key, entries.size + len(columns))]
            else:
                with located(row.place):
                    places = entries.find(key)
            cells += [(signs[line] * value, line, place) for place in places]
    data, lines, picked = zip(*cells, strict=True) if cells else ((), (), ())
    shape = len(rows), entries.size + len(columns)
    matrix = sparse.csr_array((data, (lines, picked)), shape=shape, dtype=float)
    limits, equal = signs * [row.limit for row in rows], sum(row.sense == "==" for row in rows)
    return ConeForm.stack(
        [
            ConeForm.single(entries.size, "zero", matrix[:equal], limits[:equal]),
            ConeForm.single(entries.size, "nonnegative", matrix[equal:], limits[equal:]),
        ]
    )


def rows_of(form: ConeForm, entries: Entries) -> Iterator[Row]:
    """The inverse of `form_of`."""
    names: list[Key | str] = [*entries.keys(), *(f"w{k + 1}" for k in range(form.auxiliaries))]
    matrix = sparse.csr_array(form.matrix)
    for line, (equal, limit) in enumerate(
        zip(form.equalities, form.constant.tolist(), strict=True)
    ):
        span = slice(*matrix.indptr[line : line + 2])
        cells = zip(matrix.indices[span].tolist(), matrix.data[span].tolist(), strict=True)
        if coefficients := {names[column]: value for column, value in cells if value}:
            yield Row(coefficients, "==" if equal else "<=", limit + 0.0)


def closing_rows(entries: Entries, state_count: int) -> list[Row]:
    """Return constraints that keep each action to its listed successors, under full support."""
    listed: dict[str, dict[Key | str, float]] = {}
    for pair in entries.places:
        listed.setdefault(pair[0], {})[pair] = 1.0
    return [Row(terms, "==", 1.0) for terms in listed.values() if len(terms) < state_count]


def hull_rows(state: str, vertices: Any) -> list[Row]:
    """The probabilities are a mixture of the vertices."""
    listed = vertices.to_dict("records") if hasattr(vertices, "columns") else vertices
    if not isinstance(listed, list | tuple) or not listed:
        raise InputError(f"state {state!r} has no list of vertices. Give it one or more.")
    points = [_vertex(v, f"state {state!r}, vertex {k}") for k, v in enumerate(listed, 1)]
    if len({frozenset(key[0] for key in point) for point in points}) > 1:
        raise InputError(f"the vertices of state {state!r} name different actions. Give each all.")
    weights, place = [f"weight{k + 1}" for k in range(len(points))], f"state {state!r}"
    rows = [Row(dict.fromkeys(weights, 1.0), "==", 1.0, place)]
    rows += [Row({weight: 1.0}, ">=", 0.0, place) for weight in weights]
    for key in dict.fromkeys(key for point in points for key in point):
        mixed: dict[Key | str, float] = {
            w: -point[key] for w, point in zip(weights, points, strict=True) if point.get(key)
        }
        rows.append(Row({key: 1.0, **mixed}, "==", 0.0, place))
    return rows


def _vertex(given: Any, place: str) -> dict[Key, float]:
    if not is_mapping(given):
        raise InputError(f"{place} must map (action, next_state) to a probability.")
    point: dict[Key, float] = {}
    for key, value in given.items():
        for full, mass in (
            (((key, t), p) for t, p in value.items()) if is_mapping(value) else [(key, value)]
        ):
            if not isinstance(full, tuple) or number(mass, f"{place}: {full!r}") < 0:
                raise InputError(f"{place} must map (action, next_state) to a probability.")
            point[tuple(label for label in map(label_of, full) if label)] = float(mass)
    totals = {
        action: sum(p for key, p in point.items() if key[0] == action) for action, *_ in point
    }
    for action, total in totals.items():
        if abs(total - 1) > SUM_TOLERANCE:
            raise InputError(f"{place}: action {action!r} sums to {total:.9g}. Make it sum to 1.")
    return {key: mass / totals[key[0]] for key, mass in point.items()}
