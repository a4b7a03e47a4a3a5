"""The tuning of linear solves with a chain. No proof depends on any of it."""

from dataclasses import dataclass

# Without a discount, discounted games suggest the policy and the kernel. In them, a step ends the
# run with each of these chances in turn.
LEAKS = 1e-7, 1e-11


@dataclass(frozen=True)
class ChainTuning:
    # With a discount.
    dense_states: int = 120
    dense_states_if_slow: int = 600
    most_series_terms: int = 80
    slow_series_rate: float = 0.85  # of one term against the last
    most_occupancy_refinements: int = 4
    krylov_steps: int = 250
    krylov_restarts: int = 3
    preconditioned_steps: int = 50
    most_preconditioned_steps: int = 600  # where an LU would be dear
    step_operations: float = 50  # for each non-zero, on the scale of an LU's estimate
    drop_tolerances: tuple[float, ...] = (0.06, 0.003)  # of the incomplete factors
    most_fill: int = 8  # their entries, for each of the chain's
    solves_between_fill_estimates: int = 30  # once the factors were found too dear
    # Estimated operations of a factorisation: per non-zero to prefer it, and in all to risk it.
    cheap_factors: float = 3e3
    affordable_factors: float = 2e10

    # Factors that would be nearly full are dense ones.
    most_dense_factors: int = 2000  # states
    crowded: float = 0.01  # the share of the matrix that is not zero
    dense_fill: float = 0.03  # the estimated operations, over the cube of the states

    # Without a discount.
    endless_visits: float = 1e12  # stands for infinitely many in the inner programs
    transient_accuracy: float = 1e-8  # of one iterative solve, which refinement then improves
    solve_leak: float = 1e-12
    most_solve_refinements: int = 40
    largest_natural_block: int = 200  # strong components up to this size are factorised in order


TUNING = ChainTuning()
