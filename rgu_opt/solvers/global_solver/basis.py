"""The simplex method's basis, and its explicit inverse."""

from typing import NamedTuple

import numpy as np

from rgu_opt.compiled.loops import helper, inlined
from rgu_opt.model.arrays import Bools, Floats, Ints
from rgu_opt.oracles.compiled.steps import inner
from rgu_opt.solvers.global_solver.columns import NodeLP


class Basis(NamedTuple):
    kind: Ints
    which: Ints  # the point, or the row
    shares: Floats  # (rows, scenarios)


class Work(NamedTuple):
    columns: Floats  # (rows, rows): one line per place in the basis
    inverse: Floats  # (rows, rows): one line per place too
    spare: Floats  # (rows, rows)
    values: Floats
    dual: Floats
    vectors: Floats  # (4, rows)
    stale: Bools
    advantages: Floats  # (scenarios, most actions)
    entering: Floats  # (scenarios,)
    # Pivots in all, those since the last factorisation, the next state to price, and the count
    # of pivots at which to stop.
    counters: Ints


def workspace(lp: NodeLP) -> Work:
    rows, strategies = len(lp.right), len(lp.kernels)
    square, flat = np.zeros((3, rows, rows)), np.zeros((6, rows))
    small = np.zeros((strategies, lp.points.shape[1])), np.zeros(strategies), np.zeros(4, np.int64)
    return Work(
        square[0], square[1], square[2], flat[0], flat[1], flat[2:], np.zeros(rows, bool), *small
    )


@inlined
def add_multiple(target: Floats, factor: float, source: Floats) -> None:
    for place in range(len(target)):
        target[place] += factor * source[place]


@helper
def exchange(work: Work, place: int, change: Floats) -> None:
    """Update the inverse for a column, of coordinates `change`, that takes `place`."""
    line = work.inverse[place]
    for row in range(len(line)):
        line[row] /= change[place]
    for other in range(len(change)):
        if other != place and change[other] != 0:
            add_multiple(work.inverse[other], -change[other], line)


@helper
def factorise(lp: NodeLP, work: Work) -> bool:
    """Bring the columns, one by one, into the identity. False if they are singular."""
    rows, change, home = len(work.values), work.vectors[0], work.vectors[1]
    for place in range(rows):
        home[place] = -1
        for row in range(rows):
            work.inverse[place, row] = place == row
    for column in range(rows):
        place, size = -1, 1e-13
        for other in range(rows):
            change[other] = inner(work.inverse[other], work.columns[column])
            if home[other] < 0 and abs(change[other]) > size:
                place, size = other, abs(change[other])
        if place < 0:
            return False
        home[place] = column
        exchange(work, place, change)
    for place in range(rows):
        for row in range(rows):
            work.spare[int(home[place]), row] = work.inverse[place, row]
    for place in range(rows):
        for row in range(rows):
            work.inverse[place, row] = work.spare[place, row]
        work.values[place] = inner(work.inverse[place], lp.right)
    work.counters[1] = 0
    return True
