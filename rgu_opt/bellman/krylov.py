"""BiCGSTAB for a chain's system I - discount P, or for its transpose (van der Vorst, 1992).

A rank-one term moves the least eigenvalue to 1. It only shifts values by a constant, and vanishes
on a correction of visits that sums to 0.
"""

from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.settings import TUNING
from rgu_opt.compiled.loops import compiled, helper
from rgu_opt.compiled.primitives import unsigned
from rgu_opt.model.arrays import Floats, Ints
from rgu_opt.oracles.compiled.steps import inner


class ChainSystem(NamedTuple):
    start: Ints
    stop: Ints
    column: Ints
    weight: Floats  # of discount P
    discount: float
    transposed: bool


def solve_iteratively(
    system: ChainSystem, guess: Floats, right: Floats, target: float
) -> tuple[Floats, bool]:
    """The better of its solution and `guess`, and whether it has converged."""
    scale, work = np.abs(right).max() or 1.0, np.zeros((8, len(right)))
    enough = max(target / scale, 1e-13 * float(np.linalg.norm(right / scale)))
    work[0], work[1] = guess / scale, right / scale
    # With the right side itself as the shadow residual, a sparse one would break the method down.
    work[7] = work[1] + np.random.default_rng(0).uniform(-0.1, 0.1, len(right))
    converged, helped = _bicgstab(system, float(enough), TUNING.krylov_steps, work)
    if helped:
        return scale * work[2], bool(converged)
    return (guess if guess.any() else right), False


@helper
def _apply(system: ChainSystem, vector: Floats, product: Floats) -> None:
    count, shift = len(vector), 0.0
    for state in range(count):
        shift += vector[state]
    for state in range(count):
        product[state] = vector[state] + system.discount * shift / count
    for state in range(count):
        total = 0.0
        if not system.transposed:
            for place in range(system.start[state], system.stop[state]):
                total += system.weight[unsigned(place)] * vector[unsigned(system.column[place])]
        elif vector[state] != 0:
            for place in range(system.start[state], system.stop[state]):
                target = unsigned(system.column[unsigned(place)])
                product[target] -= system.weight[unsigned(place)] * vector[state]
        product[state] -= total


@helper
def _residual_span(system: ChainSystem, vector: Floats, right: Floats, spare: Floats) -> float:
    _apply(system, vector, spare)
    low, high = np.inf, -np.inf
    for k in range(len(right)):
        if not abs(spare[k]) < np.inf:
            return np.inf
        low, high = min(low, right[k] - spare[k]), max(high, right[k] - spare[k])
    return high - low


@compiled(seconds=1.0, per_unit=1e-4, work=lambda system, _, __, work: work.size)
def _bicgstab(system: ChainSystem, enough: float, steps: int, work: Floats) -> tuple[bool, bool]:
    """`work` holds the guess, the right side, zeros and the shadow. The solution comes third."""
    right, found, residual, direction = work[1], work[2], work[3], work[4]
    image, second, converged = work[5], work[6], False
    rho, alpha, omega = 1.0, 1.0, 1.0
    for k in range(len(right)):
        residual[k] = right[k]
    for _ in range(steps):
        converged = inner(residual, residual) <= enough * enough
        before, rho = rho, inner(work[7], residual)
        if converged or not (abs(rho) > 1e-60 and abs(omega) > 1e-60):
            break
        beta = rho / before * alpha / omega
        for k in range(len(right)):
            direction[k] = residual[k] + beta * (direction[k] - omega * image[k])
        _apply(system, direction, image)
        alpha = rho / inner(work[7], image)
        for k in range(len(right)):
            found[k] += alpha * direction[k]
            residual[k] -= alpha * image[k]
        converged = inner(residual, residual) <= enough * enough
        if converged:
            break
        _apply(system, residual, second)
        omega = inner(second, residual) / inner(second, second)
        for k in range(len(right)):
            found[k] += omega * residual[k]
            residual[k] -= omega * second[k]
    left = _residual_span(system, found, right, second)
    return converged, left < _residual_span(system, work[0], right, second)
