"""BiCGSTAB for a chain's system I - discount P, or for its transpose (van der Vorst, 1992).

Without a preconditioner, a rank-one term may move the least eigenvalue to 1. It only shifts values
by a constant, and vanishes on a correction of visits that sums to 0.
"""

import numpy as np
from scipy import sparse

from rgu_opt.linalg.incomplete import NO_FACTORS, ChainSystem, IncompleteFactors, precondition
from rgu_opt.linalg.settings import TUNING
from rgu_opt.oracles.compiled.steps import inner
from rgu_opt.support.arrays import Floats
from rgu_opt.support.compiling.loops import compiled, helper
from rgu_opt.support.compiling.primitives import unsigned


def solve_iteratively(
    system: ChainSystem,
    right: Floats,
    target: float,
    factors: IncompleteFactors = NO_FACTORS,
    deflation: float = 0.0,
    steps: int = TUNING.krylov_steps,
) -> tuple[Floats, bool]:
    """Return the solution, or `right` if that is no better than 0; and whether it converged.

    `target` is for the residual's span, or for its L1 norm if the system is transposed.
    """
    scale, work = np.abs(right).max() or 1.0, np.zeros((9, len(right)))
    work[0] = right / scale

    converged, helped = _bicgstab(system, factors, deflation, float(target / scale), steps, work)
    return scale * work[1] if converged or helped else right, bool(converged)


def solve_with_restarts(system: ChainSystem, right: Floats, target: float) -> Floats:
    """As `solve_iteratively`, which starts again from its residual if it has broken down.

    The system's rows must follow each other without gaps.
    """
    found, converged = solve_iteratively(system, right, target)
    for _ in range(TUNING.krylov_restarts):
        if converged:
            break
        rows = system.weight, system.column, np.r_[system.start, system.stop[-1]]
        matrix = sparse.csr_array(rows, (len(right), len(right)))
        left = right - found + (matrix.T if system.transposed else matrix) @ found
        change, converged = solve_iteratively(system, left, target)
        found = found + change
    return found


@helper
def _apply(system: ChainSystem, deflation: float, vector: Floats, product: Floats) -> None:
    count, shift = len(vector), 0.0
    for state in range(count if deflation else 0):
        shift += vector[state]
    shift *= deflation / count
    for state in range(count):
        product[state] = vector[state] + shift
    for state in range(count):
        total = 0.0
        if not system.transposed:
            for place in range(system.start[state], system.stop[state]):
                at = unsigned(place)
                total += system.weight[at] * vector[unsigned(system.column[at])]
        elif vector[state] != 0:
            for place in range(system.start[state], system.stop[state]):
                target = unsigned(system.column[unsigned(place)])
                product[target] -= system.weight[unsigned(place)] * vector[state]
        product[state] -= total


@helper
def _size(residual: Floats, transposed: bool) -> float:
    """Infinite if it holds a NaN."""
    total = largest = 0.0
    for state in range(len(residual)):
        total, largest = total + abs(residual[state]), max(largest, abs(residual[state]))
    return np.inf if not total < np.inf else total if transposed else 2 * largest


@compiled(seconds=1.5, per_unit=1e-4, work=lambda *given: given[-1].size, speedup=5e3)
def _bicgstab(
    system: ChainSystem,
    factors: IncompleteFactors,
    deflation: float,
    target: float,
    steps: int,
    work: Floats,
) -> tuple[bool, bool]:
    """`work` holds the right side, and zeros. The solution comes second."""
    right, found, residual, direction = work[0], work[1], work[2], work[3]
    image, second, shadow, change, spare = work[4], work[5], work[6], work[7], work[8]
    for k in range(len(right)):
        # With the right side itself as the shadow, a sparse one would break the method down.
        residual[k], shadow[k] = right[k], right[k] + ((k * k * 40503 + k) % 8191 - 4095) * 2e-5
    first = size = _size(right, system.transposed)
    rho, alpha, omega, enough = 1.0, 1.0, 1.0, max(target, 1e-13 * first)
    for half in range(2 * steps):
        if size <= enough or size == np.inf:
            break
        if half % 2 == 0:
            before, rho = rho, inner(shadow, residual)
            if not (abs(rho) > 1e-60 and abs(omega) > 1e-60):
                break
            beta = rho / before * alpha / omega
            for k in range(len(right)):
                direction[k] = residual[k] + beta * (direction[k] - omega * image[k])
        source, product = (residual, second) if half % 2 else (direction, image)
        precondition(factors, system.transposed, source, change, spare)
        _apply(system, deflation, change, product)
        if half % 2:
            length = omega = inner(second, residual) / inner(second, second)
        else:
            length = alpha = rho / inner(shadow, image)
        for k in range(len(right)):
            found[k] += length * change[k]
            residual[k] -= length * product[k]
        size = _size(residual, system.transposed)
    # On an ill-conditioned system, the residual that was carried along drifts from the true one.
    _apply(system, deflation, found, image)
    for k in range(len(right)):
        residual[k] = right[k] - image[k]
    left, rounding = _size(residual, system.transposed), 1e-14 * _size(found, system.transposed)
    return size <= enough and left <= min(4 * enough + rounding, first), left < first
