"""Builds a model from arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model import checks
from rgu_opt.model.build.array_layouts import ArrayLayout, in_usual_types
from rgu_opt.model.mdp import Model, Signal
from rgu_opt.model.periods import with_horizon
from rgu_opt.model.scenarios import ScenarioKernels
from rgu_opt.support.arrays import Bools, Floats, Ints, first_true, frozen, offsets, spread, sums
from rgu_opt.support.errors import InputError, located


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
    bounds: Any = None,
    keep_zeros: bool = False,
    normalize: bool = False,
    layout: str | None = None,
    pairs: tuple[Any, Any] = (None, None),
) -> Model:
    """Check arrays and build their model. `MDP.from_arrays` describes the arguments."""
    kernel, signals, available, bounds = map(in_usual_types, (kernel, signals, available, bounds))
    form = ArrayLayout(kernel, states, actions, layout, pairs)
    (count, width), state_labels, action_labels = form.shape, form.states, form.actions
    stack = form.stack(kernel)
    matrix = stack[0] if len(stack) == 1 else sum(stack) / len(stack)
    tables = {str(key): form.table(given, f"signal {str(key)!r}") for key, given in signals.items()}
    ends = checks.terminal_mask(terminal, state_labels)
    kept = _available(available, form, tables, ends)
    if bounds is not None and not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise InputError("bounds must be a pair, (lower, upper), each of the shape of P.")
    limits = [form.matrix(bound, "each bound") for bound in bounds or ()]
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
    masses = checks.checked_masses(listed.data, "P", name_entry)
    totals = sums(masses, row_start)
    if not normalize:
        _check_not_transposed(matrix, width, totals)
    checks.check_row_sums(totals, normalize, name_row)
    probability = spread(totals, row_start)
    np.divide(masses, probability, out=probability)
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
    made = {
        name: _signal(name, table, model)
        if table is not None
        else _move_signal(name, form.matrix(given, f"signal {name!r}"), model, rows, name_entry)
        for (name, table), given in zip(tables.items(), signals.values(), strict=True)
    }
    of_states = {
        name: table.copy()
        for name, table in tables.items()
        if table is not None and table.ndim == 1
    }
    if len(stack) > 1:
        if limits:
            raise InputError("P is a stack of models, and has bounds too. Keep one kind of set.")
        model = _with_scenarios(model, stack, rows, normalize, name_entry)
    model = replace(model, signals=made, of_states=of_states)
    return with_horizon(_with_bounds(model, limits, rows, name_entry) if limits else model, horizon)


def _check_not_transposed(matrix: Any, width: int, totals: Floats) -> None:
    if np.abs(totals - 1).max() > checks.SUM_TOLERANCE and all(
        np.allclose(matrix[action::width].sum(axis=0), 1) for action in range(width)
    ):
        raise InputError(
            "the columns of P sum to 1, and its rows do not. Transpose it, so that a row holds the "
            "moves from one state."
        )


def _available(
    available: Any, form: ArrayLayout, tables: Mapping[str, Floats | None], ends: Bools
) -> Bools:
    """An action is also ruled out by an infinite cost, or by minus infinity in another signal."""
    shape, states = form.shape, form.states
    given = np.ones(shape) if available is None else form.table(available, "available")
    if given is None or given.shape != shape or not np.isin(given, (0, 1)).all():
        raise InputError(f"available must hold True or False, in the shape (S, A) = {shape}.")
    kept = (given == 1) & form.offered
    for name, table in tables.items():
        if table is not None and table.ndim == 2:
            kept &= table != (np.inf if "cost" in name.lower() else -np.inf)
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


def _signal(name: str, table: Floats, model: Model) -> Signal:
    """From a number per state, or per state and action."""
    table = np.broadcast_to(table.T, (len(model.actions), model.state_count)).T
    totals = np.nan_to_num(table[model.terminal], posinf=0, neginf=0).sum(axis=1)
    at_terminal = dict(zip(np.flatnonzero(model.terminal).tolist(), totals.tolist(), strict=True))
    values = np.where(
        model.terminal[model.row_state], 0.0, table[model.row_state, model.row_action]
    )
    checks.check_finite(values, f"signal {name!r}", model.name_row)
    return Signal(frozen(values), False, at_terminal)


def _move_signal(name: str, matrix: Any, model: Model, rows: Ints, where: checks.Namer) -> Signal:
    title = f"signal {name!r}"
    values = _at_entries(matrix, model, rows, 0.0)
    checks.check_finite(values, title, where)
    # Variation among the unlisted successors counts too: full support must not overlook it.
    varies = (matrix.max(axis=1) - matrix.min(axis=1)).count_nonzero() > 0
    if varies:
        return Signal(frozen(values), True, {})
    return Signal.from_entries(values, model.row_start, {})


def _with_scenarios(
    model: Model, stack: list[Any], rows: Ints, normalize: bool, where: checks.Namer
) -> Model:
    kernels = []
    for place, matrix in enumerate(stack):
        with located(f"model {place}"):
            masses = checks.checked_masses(_at_entries(matrix, model, rows, 1.0), "P", where)
            checks.check_row_sums(
                totals := sums(masses, model.row_start), normalize, model.name_row
            )
        kernels.append(masses / spread(totals, model.row_start))
    scenarios = ScenarioKernels.from_stack(np.array(kernels), model.row_start)
    return replace(model, scenarios=scenarios, probability=scenarios.mean(), nominal_stated=False)


def _with_bounds(model: Model, limits: list[Any], rows: Ints, where: checks.Namer) -> Model:
    lower, upper = (_at_entries(limit, model, rows, 1.0) for limit in limits)
    lower = checks.checked_masses(lower, "the lower bound", where)
    checks.check_non_negative(upper - lower, "upper - lower", where)
    lower, upper = checks.checked_bounds(lower, upper, model.row_start, model.name_row)
    return replace(model, lower=lower, upper=upper)
