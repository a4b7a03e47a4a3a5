"""The tuning of scoring: finding one policy's worst case. No proof depends on any of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScoringTuning:
    """A time share is of the time that is left."""

    # Ascent to a bad kernel.
    most_ascent_steps: int = 50
    ascent_gap: float = 1e-11
    ascents: int = 4  # from the features' extremes, and as many from random costs

    # Branch and bound over boxes of features.
    most_proof_numbers: int = 4_000_000  # of one tree; this also caps its memory
    root_tightening_share: float = 0.8  # of the time, and of those numbers
    occupancy_range_gap: float = 1e-7  # to which a state's occupancy is bounded
    many_features: int = 30  # with more, only to this share of its level:
    relative_range_gap: float = 2e-3
    ill_scaled: float = 1e4  # a total whose largest cost is this many times what the policy meets
    most_pricings: int = 40  # per box
    # Pricing ends once it can close less than this share of what is still needed.
    least_pricing_gain: float = 0.5
    # The master program has a column per state and kernel on a small model with many features.
    most_states_for_state_columns: int = 400
    most_features_for_kernel_columns: int = 3
    box_penalty: float = 1e3  # the price of leaving the box, against slopes of at most 1
    most_columns_per_row: int = 12

    # The bounds that couple the features.
    coupled_from_states: int = 16  # with fewer, branching does better
    boxes_before_coupling: int = 200  # if the features are few
    divergence_rounds: int = 24
    reference_step: float = 0.2
    policy_step: float = 1.0
    quadratic_path: tuple[float, ...] = (0.3, 0.1, 0.03, 0.01)  # of the secants' errors
    quadratic_starts: tuple[float, ...] = (0.2, 0.02, 2.0)
    weight_growth: float = 300.0  # from its start, beyond which a weight is held back
    least_parabola: float = 0.1  # of the secants' mean error
    quadratic_softness: float = 0.3
    quadratic_steps: int = 30  # of one descent
    least_quadratic_fall: float = 0.03  # of the smoothing. With less, the path's point is reached
    most_quadratic_descents: int = 20  # for each point of the path
    quadratic_memory: int = 60  # steps that L-BFGS remembers
    quadratic_backtracks: int = 12

    # Enumerating the vertices, for a user's function.
    most_vertices: int = 200_000
    most_states_to_enumerate: int = 200
    few_vertices: int = 2000  # these are enumerated even for a passing candidate
    enumeration_share: float = 0.8
    enumeration_batch: int = 256

    # Many policies at once.
    most_dense_states: int = 120
    numbers_at_once: int = 400_000

    most_ratio_steps: int = 12
    ratio_margin: float = 1e-11  # relative, so that a - r b is below 0 by more than its rounding

    # Shared parameters: ascent to bad ones, and branch and bound over their boxes.
    scattered_starts: int = 4
    scattered_seconds: float = 0.1  # no further start is tried after these
    remembered_starts: int = 4  # the worst parameters of the policies before
    most_projected_steps: int = 60
    step_growth: float = 1.5
    step_shrinkage: float = 4.0
    parameter_ascent_share: float = 0.3
    split_by_width: float = 0.1  # beside 1 for the states' disagreement on a parameter
    most_slopes: int = 20_000_000  # states times parameters. With more, no box is split
    narrowest_split: float = 1e-9  # of a parameter's whole range
    boxes_before_giving_up: int = 128
    most_doublings: float = 6.0  # of their number, that the last doubling's gain may call for
    box_share: float = 0.2  # for branching over the features of a curved function, in one box
    box_seconds: float = 0.2


TUNING = ScoringTuning()
