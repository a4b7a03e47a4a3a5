"""Builds a model from one line per transition, in any order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rgu_opt.model import checks
from rgu_opt.model.formula import are_formulas, nominal_values
from rgu_opt.model.formulas import Formulas, formula_keys, summed
from rgu_opt.model.grouping import group, outcomes
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Signal
from rgu_opt.model.noise import NO_DRAW, Noise, NoiseLaw, noise_of_lines
from rgu_opt.model.scenarios import ScenarioKernels
from rgu_opt.support.arrays import Bools, Floats, Ints, first_true, offsets
from rgu_opt.support.errors import InputError, warn

STAY = "(stay)"  # the action of a terminal state
ONLY_ACTION = "(go)"  # of a Markov chain
END = "(end)"  # the state after a move that ends the process


@dataclass(frozen=True)
class Lines:
    """Columns of equal length. Terminal states have no lines, and all others have some.

    A probability or a signal with formulas is an array of objects.
    """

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
    laws: tuple[NoiseLaw, ...] = ()  # of a noise that rows share
    draw: Ints | None = None  # each line's. None: each row has one line for each draw, in order
    counts: Floats | None = None
    law_chances: Floats | None = None  # per draw, if a function gave the laws
    substep: Ints | None = None  # per state, as in a `Model`
    share: Floats | None = None  # of its draw's chance, beside `law_chances`


def model_parts(lines: Lines, normalize: bool) -> dict[str, Any]:
    """The fields of a `Model` that follow from its transitions."""
    stated, keys = lines, formula_keys(lines.signals)
    given = [(name, nominal_values(mass)) for name, mass in lines.masses.items()]
    lines = replace(
        lines, signals={n: nominal_values(signal) for n, signal in lines.signals.items()}
    )
    lines = replace(
        lines, masses={n: checks.checked_masses(masses, n, lines.where) for n, masses in given}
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
    row, row_line, entry, entry_line, row_start = outcomes(
        state, action, successor, signals | {name: extended(key, 0) for name, key in keys.items()}
    )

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
        kernels = ScenarioKernels.from_lines(
            lines.scenario_names, state, scenario, entry, shares, row_start
        )
        parts |= _scenario_parts(kernels, state[entry_line], state[row_line])
    elif "probability" in masses:
        totals = np.bincount(row, masses["probability"])
        _check_given_once(row, masses["probability"], totals, normalize, name_line)
        checks.check_row_sums(totals, normalize, name_row)
        shares = totals.take(row)
        parts["probability"] = np.bincount(entry, np.divide(masses["probability"], shares, shares))
    varying = [name for name, signal in stated.signals.items() if are_formulas(signal).any()]
    if varying or any(are_formulas(mass).any() for mass in stated.masses.values()):
        if not parts["nominal_stated"] or "lower" in masses:
            raise InputError("parameters do not combine with bounds or scenarios. Keep one kind.")
        chance = extended(stated.masses["probability"].astype(object), 1.0)
        chance = chance / summed(chance, row, totals.copy)[row] if normalize else chance
        parts["formulas"] = Formulas(
            summed(chance, entry, parts["probability"].copy),
            {name: extended(stated.signals[name], 0.0)[entry_line] for name in varying},
        )
        parts["formulas"].check(row_start, lambda place: name_line(int(entry_line[place])))
    if lines.substep is not None:
        parts["substep"] = lines.substep
    if lines.counts is not None:
        parts["counts"] = np.bincount(entry, extended(lines.counts, 0))
    if lines.laws:
        given_lines = slice(len(lines.state))
        parts["noise"] = _noise(lines, row[given_lines], entry[given_lines], name_line)
    return parts


def _check_given_once(
    row: Ints, masses: Floats, totals: Floats, normalize: bool, where: checks.Namer
) -> None:
    """Among rows that sum to 1, one that holds two whole blocks of lines is no rounding error."""
    if np.mean(np.abs(totals - 1) <= checks.SUM_TOLERANCE) < 0.5 and normalize:
        return  # these are counts or weights
    if (bad := first_true((totals > 1.5) & (np.abs(totals - totals.round()) < 1e-5))) is None:
        return
    bad_lines = np.flatnonzero(row == bad)
    if (
        last := first_true(np.abs(masses[bad_lines].cumsum() - 1) <= checks.SUM_TOLERANCE)
    ) is not None:
        twice = (
            f"{where(bad_lines[0])} is given twice, as its probabilities sum to {totals[bad]:.9g}. "
            f"The second block begins at {where(bad_lines[last + 1])}. Delete one, or correct its "
            "labels"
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


def _scenario_parts(kernels: ScenarioKernels, state: Ints, row_state: Ints) -> dict[str, Any]:
    """`state` is each entry's. States may name different scenarios."""
    counts = np.zeros(row_state[-1] + 1, dtype=np.int64)
    np.maximum.at(counts, state[kernels.entry], kernels.place + 1)
    return {
        "probability": kernels.mean(),
        "scenarios": kernels,
        "partial_scenario_row": first_true(kernels.counts() < counts[row_state]),
    }


def _noise(lines: Lines, row: Ints, entry: Ints, where: checks.Namer) -> Noise:
    if lines.draw is not None and lines.law_chances is not None:
        chances, drawn = {"probability": lines.law_chances}, lines.draw != NO_DRAW
        entry = entry[drawn].astype(np.int32)
        share = None if lines.share is None else lines.share[drawn]
        return Noise(lines.laws, chances, lines.draw[drawn], entry, share, from_function=True)
    if lines.draw is not None:
        masses = dict(lines.masses)
        if "probability" in masses:
            masses["probability"] = (
                masses["probability"] / np.bincount(row, masses["probability"])[row]
            )
        return noise_of_lines(lines.laws, lines.draw, row, entry, masses, where)
    count = len(lines.laws[0].draws)
    law = lines.masses["probability"][:count]
    draw = np.tile(np.arange(count, dtype=np.int32), len(row) // count)
    return Noise(lines.laws, {"probability": law / law.sum()}, draw, entry.astype(np.int32))
