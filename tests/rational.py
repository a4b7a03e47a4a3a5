"""Exact values of tiny models under every criterion, in fractions. No solver's code is used.

A model maps each state to its actions, and each action to its outcomes. Nature's worst case is
found by trying every vertex of her set.
"""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple


class Outcome(NamedTuple):
    target: object
    signals: dict


class Row(NamedTuple):
    outcomes: list
    nominal: tuple
    vertices: list  # of this row alone


def solved(matrix, right):
    rows = [[*row, end] for row, end in zip(matrix, right, strict=True)]
    for column in range(len(rows)):
        pivot = rows.pop(next(k for k in range(column, len(rows)) if rows[k][column]))
        pivot = [cell / pivot[column] for cell in pivot]
        rows = [[a - row[column] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows.insert(column, pivot)
    return [row[-1] for row in rows]


def reached(moves, start):
    seen, pending = set(), list(start)
    while pending:
        if (state := pending.pop()) not in seen:
            seen.add(state)
            pending += [target for target, chance, _ in moves[state] if chance]
    return seen


def totals(moves, states, paid, known, discount=1):
    """Of `states`, given the values that are `known` elsewhere."""
    states = list(states)
    matrix = [
        [Fraction(s == t) - discount * sum(p for u, p, _ in moves[s] if u == t) for t in states]
        for s in states
    ]
    right = [paid[s] + sum(p * known.get(t, 0) for t, p, _ in moves[s]) for s in states]
    return known | dict(zip(states, solved(matrix, right), strict=True))


def chain_value(moves, start, criterion, discount):
    """`moves` lists each state's (target, chance, cost). NaN: a cycle pays both signs."""
    states = reached(moves, start)
    paid = {s: sum(p * cost for _, p, cost in moves[s]) for s in states}
    known = {}
    ahead = {s: reached(moves, [s]) for s in states}
    recurrent = {
        s for s in states if criterion != "discounted" and all(s in ahead[t] for t in ahead[s])
    }
    if criterion == "total":
        signs = {cost > 0 for s in recurrent for _, p, cost in moves[s] if p and cost}
        if signs:
            return math.nan if len(signs) == 2 else math.inf if True in signs else -math.inf
    for anchor in recurrent:
        if anchor not in known and criterion == "average":
            others, cycle = ahead[anchor] - {anchor}, []
            for costs in (paid, dict.fromkeys(states, 1)):
                rest = totals(moves, others, costs, {})
                cycle.append(costs[anchor] + sum(p * rest.get(t, 0) for t, p, _ in moves[anchor]))
            known |= dict.fromkeys(ahead[anchor], cycle[0] / cycle[1])
    if criterion == "average":
        paid = dict.fromkeys(states, 0)
    values = totals(moves, states - recurrent, paid, known, discount)
    return sum(mass * values.get(state, 0) for state, mass in start.items())


def choices(rows, mix, coupling):
    """Nature's vertices in a state, each a kernel per action that is played.

    Under a shared budget these are only those that spend it on one action: all, if one is played.
    """
    played = [rows[action] for action in mix]
    if coupling == "scenario":
        found = zip(*(row.vertices for row in played), strict=True)
    elif coupling == "budget":
        found = (
            tuple(vertex if row is moved else row.nominal for row in played)
            for moved in played
            for vertex in moved.vertices
        )
    else:
        found = itertools.product(*(row.vertices for row in played))
    return list(set(found))


def state_moves(rows, mix, coupling, cost):
    return [
        [
            (outcome.target, share * chance, cost(outcome.signals))
            for (action, share), kernel in zip(mix.items(), choice, strict=True)
            for outcome, chance in zip(rows[action].outcomes, kernel, strict=True)
        ]
        for choice in choices(rows, mix, coupling)
    ]


def worst_for_ever(model, policy, start, coupling, cost, criterion, discount=1, most=3000):
    """None if nature has more than `most` choices."""
    options = {s: state_moves(model[s], policy[s], coupling, cost) for s in model}
    states = list(reached({s: sum(own, []) for s, own in options.items()}, start))  # noqa: RUF017
    if math.prod(len(options[s]) for s in states) > most:
        return None
    values = [
        chain_value(dict(zip(states, moves, strict=True)), start, criterion, discount)
        for moves in itertools.product(*(options[s] for s in states))
    ]
    return math.nan if any(value != value for value in values) else max(values)


def worst_by_period(stages, policies, start, coupling, cost, final, discount):
    """With `policies` None, the least over deterministic policies."""
    values = final
    for period in reversed(range(len(stages))):

        def worst(rows, mix, ahead=values):
            options = state_moves(rows, mix, coupling, cost)
            return max(sum(p * (c + discount * ahead[t]) for t, p, c in own) for own in options)

        values = {
            state: worst(rows, policies[period][state])
            if policies
            else min(worst(rows, {action: 1}) for action in rows)
            for state, rows in stages[period].items()
        }
    return sum(mass * values[state] for state, mass in start.items())


def interval_vertices(lower, upper):
    found = set()
    for order in itertools.permutations(range(len(lower))):
        point = list(lower)
        for place in order:
            point[place] += min(upper[place] - lower[place], 1 - sum(point))
        found.add(tuple(point))
    return sorted(found)


def l1_vertices(nominal, radius):
    found = set()
    for receiver, *donors in itertools.permutations(range(len(nominal))):
        point, left = list(nominal), radius / 2
        for donor in donors:
            moved = min(left, point[donor])
            point[donor], point[receiver], left = (
                point[donor] - moved,
                point[receiver] + moved,
                left - moved,
            )
        found.add(tuple(point))
    return sorted(found)
