"""A total for ever under one kernel, solved and proved one strong component after another.

Gauss-Seidel sweeps from 0 estimate a component's values, with each self-loop solved exactly. An
action changes only for a strict gain, so the policy does not circle. Further sweeps then raise a
copy of the values until each state meets the sign rule of `checker/steps.py` under that policy, and
lower another until every action meets it. The last sweep changes nothing, and so is the proof.

This suits models whose runs seldom turn back. On others it gives up early (Dai, Mausam, Weld and
Goldsmith, Topological Value Iteration Algorithms, 2011).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.bellman.answers import Evaluation, SaddlePoint
from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.arithmetic import step_rounding
from rgu_opt.support.arrays import EPSILON, Floats, Ints, dot, frozen
from rgu_opt.support.compiling.loops import compiled, inlined
from rgu_opt.support.compiling.primitives import unsigned
from rgu_opt.terms.function import Linear

_UNDERFLOW = 1e-280  # above what the checker charges for it
_SLACK = 4e-14  # of a value in a cycle: it lets sweeps end before they have converged
_SWEEPS_PER_DIGIT = 12
_MOST_STATE_STEPS = 50_000_000  # in cycles. That is about a second, which no clock interrupts


class _Rows(NamedTuple):
    """The model with its states in the components' order, which keeps sweeps in the cache."""

    state_start: Ints
    row_start: Ints
    successor: Ints
    chance: Floats  # never 0
    paid: Floats
    rate: float  # of rounding: several times what the checker charges


def solve_by_components(bellman: Bellman, cost: Linear) -> SaddlePoint | None:
    """Solve and prove a total, one strong component after another. Return None on giving up."""
    model, kernel, rate = bellman.model, bellman.center, 8 * step_rounding(bellman.model)
    (order, start), place = bellman.components, np.empty(model.state_count, np.int32)
    place[order] = np.arange(len(order))
    layout = model.state_start, model.row_start, model.successor, kernel.probability
    room: Any = *map(np.empty_like, layout), np.empty(model.entry_count), rate
    rows = _Rows(*room)
    _reorder(*layout, frozen(cost.row), frozen(cost.entry), order, place, rows)
    values, choice = np.zeros((3, len(order))), rows.state_start[:-1].copy()
    if not _solve(rows, start, values, choice):
        return None
    values, policy = values.take(place, axis=1), np.zeros(model.row_count)
    policy[model.state_start[:-1] + (choice - rows.state_start[:-1])[place]] = 1.0
    first = np.flatnonzero(model.initial)
    level, high, low = (dot(model.initial[first], value[first]) + cost.constant for value in values)
    size = dot(model.initial[first], np.abs(values[1:, first]).max(axis=0)) + abs(cost.constant)
    roundoff = rate * size + _UNDERFLOW * (size > 0)
    worst = Evaluation(level - roundoff, high + roundoff, roundoff, values[1], kernel)
    members = [bellman.witnessed(kernel)]
    return SaddlePoint(policy, worst, low - roundoff, roundoff, values[2], kernel, members)


@compiled(seconds=0.5, per_unit=2e-6)
def _reorder(
    state_start: Ints,
    row_start: Ints,
    successor: Ints,
    chance: Floats,
    row_cost: Floats,
    entry_cost: Floats,
    order: Ints,
    place: Ints,
    rows: _Rows,
) -> None:
    rows.state_start[0] = rows.row_start[0] = count = used = 0
    for turn in range(len(order)):
        for row in range(state_start[order[turn]], state_start[order[turn] + 1]):
            for entry in range(row_start[unsigned(row)], row_start[unsigned(row + 1)]):
                at, to, paid = unsigned(entry), unsigned(used), row_cost[unsigned(row)]
                rows.successor[to], rows.chance[to] = place[unsigned(successor[at])], chance[at]
                rows.paid[to] = paid + entry_cost[at] if len(entry_cost) else paid
                used += chance[at] > 0
            count += 1
            rows.row_start[unsigned(count)] = used
        rows.state_start[turn + 1] = count


@inlined
def _step(rows: _Rows, state: int, row: int, values: Floats) -> tuple[float, float, float, float]:
    """T v - v, what it is charged, the chance of leaving, and the least value that may follow.

    That last is minus infinity if a move has a negative cost, or a gain that underflows.
    """
    here = values[unsigned(state)]
    gain, size, leaving, least, exact = 0.0, 0.0, 0.0, math.inf, True
    for entry in range(rows.row_start[unsigned(row)], rows.row_start[unsigned(row + 1)]):
        chance, target = rows.chance[unsigned(entry)], rows.successor[unsigned(entry)]
        paid, there = rows.paid[unsigned(entry)], values[unsigned(target)]
        gain += chance * (paid + (there - here))
        size += chance * (abs(paid) + abs(there - here))
        leaving += chance * (target != state)
        clear = (paid >= 0) & ((paid + (there - here) <= 0) | (paid + (there - here) > _UNDERFLOW))
        least = min(least, there if clear else -math.inf)
        exact &= (paid == 0) & (there == here)
    return gain, rows.rate * size + (0.0 if exact else _UNDERFLOW), leaving, least


@inlined
def _estimate(rows: _Rows, state: int, values: Floats, choice: Ints) -> float:
    """Returns the relative change."""
    at = unsigned(state)
    best, chosen, kept = math.inf, choice[at], math.inf
    for row in range(rows.state_start[at], rows.state_start[unsigned(state + 1)]):
        gain, _, leaving, _ = _step(rows, state, row, values)
        change = gain / leaving if leaving > 0 else gain * math.inf if gain else -values[at]
        kept = change if row == choice[at] else kept
        best, chosen = (change, row) if change < best else (best, chosen)
    if best < kept - 4 * EPSILON * abs(values[at]):
        choice[at] = chosen
    values[at] += best
    return abs(best) / (abs(values[at]) + abs(best) + _UNDERFLOW)


@inlined
def _raise(rows: _Rows, state: int, row: int, values: Floats, slack: float) -> float:
    """Returns the relative change, which is 0 only if the inequality held."""
    gain, charge, leaving, _ = _step(rows, state, row, values)
    here = values[unsigned(state)]
    if gain + charge < 0 or (charge == 0 and here >= 0):
        return 0.0
    change = (gain + 2 * charge) / leaving
    values[unsigned(state)] += change + slack * (abs(here) + abs(change)) + _UNDERFLOW
    return abs(change) / (abs(here) + abs(change) + _UNDERFLOW) + EPSILON


@inlined
def _lower(rows: _Rows, state: int, values: Floats, slack: float) -> float:
    """As `_raise`. A cycle that costs nothing holds exactly, at one value of 0 or less."""
    at, moved = unsigned(state), 0.0
    for row in range(rows.state_start[at], rows.state_start[unsigned(state + 1)]):
        gain, charge, leaving, least = _step(rows, state, row, values)
        here = values[at]
        if gain - charge > 0 or here <= min(least, 0.0):
            continue
        change = (gain - 2 * charge) / leaving if leaving > 0 else -math.inf
        lowered = here + change - slack * (abs(here) + abs(change)) - _UNDERFLOW
        values[at] = max(lowered, min(least, 0.0))
        moved = max(abs(here - values[at]) / (abs(here) + abs(values[at])) + EPSILON, moved)
    return moved


@inlined
def _sweep(rows: _Rows, first: int, last: int, phase: int, values: Floats, choice: Ints) -> float:
    """The largest relative change. It is infinite once a value is."""
    largest, slack = 0.0, _SLACK if last - first > 1 else 4 * EPSILON
    for state in range(first, last):
        if phase == 0:
            change = _estimate(rows, state, values, choice)
        elif phase == 1:
            change = _raise(rows, state, choice[unsigned(state)], values, slack)
        else:
            change = _lower(rows, state, values, slack)
        largest = max(largest, change) if abs(values[unsigned(state)]) < 1e200 else math.inf
    return largest


@compiled(seconds=2.0, per_unit=1e-4)
def _solve(rows: _Rows, start: Ints, values: Floats, choice: Ints) -> bool:
    """`values` are the estimates, the upper ones and the lower ones."""
    steps = 0
    for component in range(len(start) - 1):
        first, last = start[component], start[component + 1]
        for phase in range(3):
            for state in range(first, last):
                values[phase, state] = values[0, state]
            enough = 0.0 if phase else _SLACK if last - first > 1 else 1.0
            sweeps, allowed = 0, 20.0
            while True:
                change = _sweep(rows, first, last, phase, values[phase], choice)
                if change <= enough:
                    break
                sweeps, steps = sweeps + 1, steps + last - first - 1
                allowed /= 1 if sweeps % _SWEEPS_PER_DIGIT else 10
                if not change < allowed or steps > _MOST_STATE_STEPS:
                    return False
    return True
