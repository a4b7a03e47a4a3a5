"""The tuning of robust dynamic programming. No proof depends on any of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DynamicProgrammingTuning:
    """A span is the largest Bellman residual less the least. It sets the width of the bounds."""

    gap: float = 1e-8  # always asked for, as the last digits come cheaply
    evaluation_gap: float = 1e-11  # of one policy's worst case
    # A given policy is evaluated roughly, for values to start from.
    start_share: float = 0.3
    start_gap: float = 1e-6
    # With an outside solver as the oracle, the sweeps that prove the result need the other time.
    conic_oracle_share: float = 0.7

    # Newton steps, which freeze both players, go on while each shrinks the span to this share.
    newton_progress: float = 0.7
    policy_accuracy: float = 0.01  # then each policy is evaluated to this share of the span
    kernel_accuracy: float = 1e-4  # and each of nature's kernels to this share
    # Iteration ends after so many steps without progress, once rounding could be the reason.
    patience: int = 5
    progress: float = 0.9
    near_roundoff: float = 1e4  # times the allowance for rounding

    # On a slowly mixing chain, Gauss-Seidel sweeps follow a step that shrank the span less than
    slow_progress: float = 0.1
    sweeps: int = 16  # these cost about one factorisation
    most_sweep_batches: int = 8
    least_sweeps: int = 4

    # Values are refined state by state if the interval is held open by far larger numbers.
    fine_enough: float = 1e-9  # a relative width that never needs it
    always_refined: float = 1e-6  # and one that is always worth a try
    far_larger: float = 30.0
    margin: int = 4  # roundings of a state's step
    negligible_residual: float = 1e-14  # of the value
    most_refinement_rounds: int = 300
    most_checks: int = 5

    # Linear solves with one chain.
    dense_states: int = 120
    dense_states_if_slow: int = 600
    most_series_terms: int = 80
    most_occupancy_refinements: int = 4
    krylov_steps: int = 250
    # Estimated operations of a factorisation: per non-zero to prefer it, and in all to risk it.
    cheap_factors: float = 3e3
    affordable_factors: float = 2e10


TUNING = DynamicProgrammingTuning()
