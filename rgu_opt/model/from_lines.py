"""Builds a model from one line per transition, in any order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rgu_opt.errors import InputError, warn
from rgu_opt.model import checks
from rgu_opt.model.arrays import Bools, Floats, Ints, first_true, offsets, spread, sums
from rgu_opt.model.grouping import group, outcomes
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Noise, Signal

STAY = "(stay)"  # the action of a terminal state
ONLY_ACTION = "(go)"  # of a Markov chain
END = "(end)"  # the state after a move that ends the process
MOST_SCENARIO_NUMBERS = 200_000_000


@dataclass(frozen=True)
class Lines:
    """Columns of equal length. Terminal states have no lines, and all others have some."""

    states: Labels
    actions: Labels
    terminal: Bools
    state: Ints
    action: Ints
    successor: Ints
    masses: Mapping[str, Floats]  # probability, lower and upper, as far as given
    signals: Mapping[str, Floats]
    at_terminal: Mapping[str, Mapping[int, float]]
    scenario: Ints | None
    scenario_names: Labels
    where: checks.Namer
    draws: Labels | None = None  # if each row has one line for each of these, in order


def model_parts(lines: Lines, normalize: bool) -> dict[str, Any]:
    """The fields of a `Model` that follow from its transitions."""
    given = lines.masses.items()
    lines = replace(
        lines, masses={n: checks.checked_masses(own, n, lines.where) for n, own in given}
    )
    _check_order_of_bounds(lines)
    loops = np.flatnonzero(lines.terminal)
    actions = lines.actions
    if len(loops) and actions.find(STAY) is None:
        actions = actions.extended([STAY])

    def extended(values: NDArray[Any], fill: Any) -> NDArray[Any]:
        if not len(loops):
            return values
        return np.concatenate((values, np.broadcast_to(fill, len(loops)).astype(values.dtype)))

    state, successor = extended(lines.state, loops), extended(lines.successor, loops)
    action = extended(lines.action, actions.find(STAY) or 0)
    signals = {name: extended(values, 0) for name, values in lines.signals.items()}
    row, row_line, entry, entry_line, row_start = outcomes(state, action, successor, signals)

    def name_line(line: int) -> str:
        labels = f"state {lines.states[state[line]]!r}, action {actions[action[line]]!r}"
        return f"{lines.where(line)}: {labels}"

    def name_row(index: int) -> str:
        return name_line(row_line[index])

    parts: dict[str, Any] = {
        "states": lines.states,
        "actions": actions,
        "terminal": lines.terminal,
        "state_start": offsets(np.bincount(state[row_line])),
        "row_start": row_start,
        "row_action": action[row_line],
        "successor": successor.take(entry_line).astype(np.int32, copy=False),
        "signals": {
            name: Signal.from_entries(values.take(entry_line), row_start, lines.at_terminal[name])
            for name, values in signals.items()
        },
        "nominal_stated": "probability" in lines.masses and lines.scenario is None,
    }
    if lines.draws is not None:
        by_draw = entry[: len(lines.state)].reshape(-1, len(lines.draws))
        parts["noise"] = Noise(lines.draws, by_draw.astype(np.int32))
    masses = {name: extended(values, 1) for name, values in lines.masses.items()}
    if "lower" in masses:
        merged = np.bincount(entry, masses["lower"]), np.bincount(entry, masses["upper"])
        parts["lower"], parts["upper"] = checks.checked_bounds(*merged, row_start, name_row)
        parts["probability"] = checks.between_bounds(parts["lower"], parts["upper"], row_start)
    if lines.scenario is not None:
        scenario = extended(lines.scenario, 0)
        variant, variant_line = group(row, scenario)
        totals = np.bincount(variant, masses["probability"])

        def name_variant(index: int) -> str:
            line = variant_line[index]
            return f"{name_line(line)}, scenario {lines.scenario_names[scenario[line]]!r}"

        checks.check_row_sums(totals, normalize, name_variant)
        shares = masses["probability"] / totals[variant]
        parts |= _scenario_parts(state, scenario, entry, shares, state[row_line], row_start)
    elif "probability" in masses:
        totals = np.bincount(row, masses["probability"])
        _check_given_once(row, masses["probability"], totals, normalize, name_line)
        checks.check_row_sums(totals, normalize, name_row)
        shares = totals.take(row)
        parts["probability"] = np.bincount(entry, np.divide(masses["probability"], shares, shares))
    return parts


def _check_given_once(
    row: Ints, masses: Floats, totals: Floats, normalize: bool, where: checks.Namer
) -> None:
    """Among rows that sum to 1, one that holds two whole blocks of lines is no rounding error."""
    if np.mean(np.abs(totals - 1) <= checks.SUM_TOLERANCE) < 0.5 and normalize:
        return  # these are counts or weights
    if (bad := first_true((totals > 1.5) & (np.abs(totals - totals.round()) < 1e-5))) is None:
        return
    own = np.flatnonzero(row == bad)
    if (last := first_true(np.abs(masses[own].cumsum() - 1) <= checks.SUM_TOLERANCE)) is not None:
        twice = (
            f"{where(own[0])} is given twice, as its probabilities sum to {totals[bad]:.9g}. The "
            f"second block begins at {where(own[last + 1])}. Delete one, or correct its labels"
        )
        if not normalize:
            raise InputError(f"{twice}.")
        warn(f"{twice}; normalize takes their mean.")


def _check_order_of_bounds(lines: Lines) -> None:
    if "lower" not in lines.masses:
        return
    lower, upper = lines.masses["lower"], lines.masses["upper"]
    if (bad := first_true(lower > upper)) is not None:
        raise InputError(
            f"{lines.where(bad)}: the interval set is empty, as lower ({lower[bad]:g}) is above "
            f"upper ({upper[bad]:g}). Swap or correct them."
        )


def _scenario_parts(
    state: Ints, scenario: Ints, entry: Ints, shares: Floats, row_state: Ints, row_start: Ints
) -> dict[str, Any]:
    """Scenarios are numbered within each state, so that states may name different ones."""
    pair, pair_line = group(state, scenario)
    counts = np.bincount(state[pair_line])
    shape = int(counts.max()), int(row_start[-1])
    if shape[0] * shape[1] > MOST_SCENARIO_NUMBERS:
        raise InputError(
            f"{shape[0]:,} scenarios of {shape[1]:,} transitions exceed the limit of "
            f"{MOST_SCENARIO_NUMBERS:,} numbers. Use fewer scenarios."
        )
    kernels = np.zeros(shape)
    np.add.at(kernels, (pair - offsets(counts)[state], entry), shares)
    listed = sums(kernels, row_start) > 0
    mean = kernels.sum(axis=0) / spread(listed.sum(axis=0), row_start)
    filler = kernels[spread(listed.argmax(axis=0), row_start), np.arange(shape[1])]
    return {
        "probability": mean,
        "scenarios": np.where(spread(listed, row_start), kernels, filler),
        "partial_scenario_row": first_true(listed.sum(axis=0) < counts[row_state]),
    }
