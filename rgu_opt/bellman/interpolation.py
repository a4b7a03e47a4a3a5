"""Splits masses into multiples of the weights of a state's nodes, for `checker/weighted.py`.

The best split has the highest sum of the nodes' guides: it is their concave envelope. With two
pieces, that takes the nearest weight on either side. With more, it is a small linear program, which
starts from the nodes that weigh one piece alone.
"""

import numpy as np

from rgu_opt.support.arrays import Floats, Ints, owners
from rgu_opt.support.compiling.loops import compiled
from rgu_opt.support.threads import on_threads, shares

_MOST_PIVOTS = 50
_DUST = 1e-12
_NEAREST = 1e-6


def split_weights(
    weights: Floats, guides: Floats, start: Ints, state: Ints, masses: Floats
) -> tuple[Ints, Floats]:
    """Return, for each mass, the nodes among which it is split and the multiple of each."""
    count, masses = weights.shape[1], np.ascontiguousarray(masses)
    if count == 2:
        target, multiples = _between_neighbours(weights, start, state, masses)
    else:
        target, multiples = start[state, None] + np.arange(count), masses.copy()
        given = np.ascontiguousarray(weights), np.array(guides), start
        on_threads(
            lambda part: _envelope(
                *given, state[part], target[part], multiples[part], np.empty((count + 2, count))
            ),
            shares(len(state), 30 * masses.size),
        )
    return target, np.where(multiples > _DUST * masses.sum(axis=1, keepdims=True), multiples, 0.0)


def _between_neighbours(
    weights: Floats, start: Ints, state: Ints, masses: Floats
) -> tuple[Ints, Floats]:
    keys, total = 2.0 * owners(start) + weights[:, 1], masses.sum(axis=1)
    order, share = np.argsort(keys, kind="stable"), masses[:, 1] / np.where(total > 0, total, 1)
    # Of weights that are all but equal, one is used. Else a rounding would choose among them.
    kept = (np.diff(keys[order], prepend=-1) > _NEAREST) & (weights[order, 0] > _NEAREST)
    kept |= order == start[owners(start)] + 1
    order, start = order[kept], np.r_[0, np.cumsum(kept)][start]
    above = np.clip(
        np.searchsorted(keys[order], 2.0 * state + share), start[state] + 1, start[state + 1] - 1
    )
    target = np.c_[order[above - 1], order[above]]
    (a, b), (c, d) = weights[target[:, 0]].T, weights[target[:, 1]].T
    determinant = a * d - b * c
    upper = np.clip(
        (a * masses[:, 1] - b * masses[:, 0]) / np.where(determinant > 0, determinant, np.inf),
        0,
        total,
    )
    lower = np.clip(
        (d * masses[:, 0] - c * masses[:, 1]) / np.where(determinant > 0, determinant, np.inf),
        0,
        total,
    )
    return target, np.c_[np.where(determinant > 0, lower, total), upper]


@compiled(seconds=1.0, per_unit=2e-4, work=lambda *given: given[5].size)
def _envelope(
    weights: Floats,
    guides: Floats,
    start: Ints,
    states: Ints,
    target: Ints,
    multiples: Floats,
    work: Floats,
) -> None:
    """The revised simplex method. `work` holds the basis's inverse, the duals and a direction."""
    count = weights.shape[1]
    duals, direction = work[count], work[count + 1]
    for line in range(len(states)):
        basis, amounts = target[line], multiples[line]
        for i in range(count):
            duals[i] = guides[basis[i]]
            for k in range(count):
                work[i, k] = i == k
        for _ in range(_MOST_PIVOTS):
            entering, best = -1, 0.0
            for node in range(start[states[line]], start[states[line] + 1]):
                gain = guides[node] - _DUST * abs(guides[node])
                for k in range(count):
                    gain -= duals[k] * weights[node, k]
                if gain > best:
                    entering, best = node, gain
            leaving, step = -1, np.inf
            for i in range(count if entering >= 0 else 0):
                direction[i] = 0.0
                for k in range(count):
                    direction[i] += work[i, k] * weights[entering, k]
                if direction[i] > 1e-9 and amounts[i] < step * direction[i]:
                    leaving, step = i, max(amounts[i], 0.0) / direction[i]
            if leaving < 0:
                break
            for k in range(count):
                work[leaving, k] /= direction[leaving]
                duals[k] += best * work[leaving, k]
            for i in range(count):
                amounts[i] = step if i == leaving else amounts[i] - step * direction[i]
                for k in range(count if i != leaving else 0):
                    work[i, k] -= direction[i] * work[leaving, k]
            basis[leaving] = entering
