"""Builds a model from a dense (S, A, S) or sparse (S*A, S) kernel."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.errors import InputError
from rgu_opt.model import checks
from rgu_opt.model.arrays import Bools, Floats, Ints, first_true, frozen, offsets, spread, sums
from rgu_opt.model.labels import Labels, as_label
from rgu_opt.model.mdp import Model, Signal
from rgu_opt.model.periods import with_horizon


def model_from_arrays(
    kernel: Any,
    signals: Mapping[str, Any],
    *,
    discount: float | None,
    horizon: int | None = None,
    initial: checks.Initial = None,
    terminal: Iterable[object] = (),
    states: Iterable[object] | None = None,
    actions: Iterable[object] | None = None,
    available: Any = None,
    bounds: tuple[Any, Any] | None = None,
    keep_zeros: bool = False,
    normalize: bool = False,
) -> Model:
    matrix = _as_matrix(kernel, "P")
    count = matrix.shape[1]
    width = matrix.shape[0] // count
    state_labels, action_labels = _labels("state", states, count), _labels("action", actions, width)
    ends = checks.terminal_mask(terminal, state_labels)
    kept = _available(available, (count, width), ends, state_labels)
    if bounds is not None and not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise InputError("bounds must be a pair, (lower, upper), each of the shape of P.")
    limits = [_as_matrix(b, "each bound", matrix.shape) for b in bounds or ()]
    listed = _listed(matrix, limits, keep_zeros)
    listed = _with_terminal_loops(listed, ends, width)
    rows = np.flatnonzero(kept)
    listed = listed if kept.all() else listed[rows]
    row_start = listed.indptr.astype(np.int64)

    def name_row(row: int) -> str:
        state, action = divmod(int(rows[row]), width)
        return f"state {state_labels[state]!r}, action {action_labels[action]!r}"

    def name_entry(entry: int) -> str:
        row = int(np.searchsorted(row_start, entry, side="right")) - 1
        return f"{name_row(row)}, next state {state_labels[listed.indices[entry]]!r}"

    if (empty := first_true(np.diff(row_start) == 0)) is not None:
        raise InputError(
            f"{name_row(empty)}: the probabilities sum to 0, not 1. Give it a successor, mark it "
            "False in available=, or list the state in terminal=."
        )
    checks.check_non_negative(listed.data, "P", name_entry)
    totals = sums(listed.data, row_start)
    checks.check_row_sums(totals, normalize, name_row)
    probability = spread(totals, row_start)
    np.divide(listed.data, probability, out=probability)
    model = Model(
        states=state_labels,
        actions=action_labels,
        state_start=offsets(kept.sum(axis=1)),
        row_start=row_start,
        row_action=rows % width,
        successor=listed.indices.astype(np.int32),
        probability=probability,
        signals={},
        discount=checks.checked_discount(discount, horizon),
        initial=checks.start_distribution(initial, state_labels, count),
        initial_stated=initial is not None,
        terminal=ends,
    )
    made = {str(key): _signal(str(key), signals[key], model, rows, name_entry) for key in signals}
    of_states = {
        str(key): np.array(given.toarray() if sparse.issparse(given) else given, dtype=float)
        for key, given in signals.items()
        if np.shape(given) == (count,)
    }
    model = replace(model, signals=made, of_states=of_states)
    return with_horizon(_with_bounds(model, limits, rows, name_entry) if limits else model, horizon)


def _as_matrix(array: Any, name: str, shape: tuple[int, int] | None = None) -> Any:
    if isinstance(array, list | tuple) and any(map(sparse.issparse, array)):
        raise InputError(f"{name} is a list of matrices. Give one, (S*A, S), with row s*A + a.")
    if not sparse.issparse(array):
        array = checks.float_array(array, name)
    if array.ndim == 3 and array.shape[0] == array.shape[2] and 0 not in array.shape:
        array = array.reshape((-1, array.shape[2]))
    if array.ndim != 2 or 0 in array.shape or array.shape[0] % array.shape[1]:
        raise InputError(
            f"{name} has shape {array.shape}. Give (S, A, S), or (S*A, S) with row s*A + a. "
            "An (A, S, S) array needs .transpose(1, 0, 2)."
        )
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have the shape of P.")
    matrix = sparse.csr_array(array, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _labels(kind: str, names: Iterable[object] | None, count: int) -> Labels:
    if names is not None and (isinstance(names, set | frozenset) or not hasattr(names, "__iter__")):
        raise InputError(f"{kind}s= must name them in the order of P. Give a list.")
    labels = Labels(kind, count if names is None else names)
    if len(labels) != count:
        raise InputError(f"P has {count} {kind}s, but {kind}s= names {len(labels)}. Name each.")
    return labels


def _available(available: Any, shape: tuple[int, int], ends: Bools, states: Labels) -> Bools:
    given = np.ones(shape) if available is None else checks.float_array(available, "available")
    if given.shape != shape or not np.isin(given, (0, 1)).all():
        raise InputError(f"available must hold True or False, in the shape (S, A) = {shape}.")
    kept = given == 1
    kept[ends] = np.arange(shape[1]) == 0
    if (stuck := first_true(kept.sum(axis=1) == 0)) is not None:
        raise InputError(f"state {states[stuck]!r} has no action. List it in terminal=.")
    return kept


def _listed(matrix: Any, limits: list[Any], keep_zeros: bool) -> Any:
    """`matrix`, with explicit zeros at the other successors that count as listed."""
    if not keep_zeros and not limits:
        return matrix
    pattern = np.ones(matrix.shape) if keep_zeros else abs(matrix) + abs(limits[1])
    row, column = sparse.coo_array(pattern).coords
    return sparse.csr_array((matrix[row, column], (row, column)), shape=matrix.shape)


def _with_terminal_loops(matrix: Any, ends: Bools, width: int) -> Any:
    if not ends.any():
        return matrix
    entries, loops = matrix.tocoo(), np.flatnonzero(ends)
    live = ~ends[entries.row // width]
    rows, columns = np.r_[entries.row[live], loops * width], np.r_[entries.col[live], loops]
    data = np.r_[entries.data[live], np.ones(len(loops))]
    return sparse.csr_array((data, (rows, columns)), shape=matrix.shape)


def _at_entries(matrix: Any, model: Model, rows: Ints, at_terminal: float) -> Floats:
    values = np.array(matrix[spread(rows, model.row_start), model.successor], dtype=np.float64)
    values[model.entry_start[:-1][model.terminal]] = at_terminal
    return values


def _signal(name: str, given: Any, model: Model, rows: Ints, where: checks.Namer) -> Signal:
    count, width = model.state_count, len(model.actions)
    title = f"signal {name!r}"
    _check_order(given, title, model)
    array: Any = given if sparse.issparse(given) else checks.float_array(given, title)
    if sparse.issparse(array) and (array.ndim == 1 or array.shape == (count, width)):
        array = array.toarray()
    if array.shape == (count,):
        array = np.repeat(array, width)
    if array.shape in ((count, width), (count * width,)):
        table = np.reshape(array, (count, width))
        at_terminal = {int(s): float(table[s].sum()) for s in np.flatnonzero(model.terminal)}
        values = np.where(model.terminal[model.row_state], 0.0, table.ravel()[rows])
        checks.check_finite(values, title, model.name_row)
        return Signal(frozen(values), False, at_terminal)
    if array.shape not in ((count, width, count), (count * width, count)):
        raise InputError(
            f"{title} has shape {array.shape}. Give (S,), (S, A), (S, A, S) or (S*A, S), "
            f"with S = {count} and A = {width}."
        )
    matrix = _as_matrix(array, title)
    values = _at_entries(matrix, model, rows, 0.0)
    checks.check_finite(values, title, where)
    # Variation among the unlisted successors counts too: full support must not overlook it.
    varies = (matrix.max(axis=1) - matrix.min(axis=1)).count_nonzero() > 0
    if varies:
        return Signal(frozen(values), True, {})
    return Signal.from_entries(values, model.row_start, {})


def _check_order(given: Any, title: str, model: Model) -> None:
    """Arrays are read by position, which would misread pandas data in another order."""
    for axis, labels in zip(
        getattr(given, "axes", ()), (model.states, model.actions), strict=False
    ):
        names = [as_label(name) for name in axis]
        if names != list(labels) and set(names) == set(labels):
            raise InputError(
                f"{title} has the {labels.kind}s in another order than P. Reorder it with .reindex."
            )


def _with_bounds(model: Model, limits: list[Any], rows: Ints, where: checks.Namer) -> Model:
    lower, upper = (_at_entries(limit, model, rows, 1.0) for limit in limits)
    checks.check_non_negative(lower, "the lower bound", where)
    checks.check_non_negative(upper - lower, "upper - lower", where)
    lower, upper = checks.checked_bounds(lower, upper, model.row_start, model.name_row)
    return replace(model, lower=lower, upper=upper)
