"""The tuning of local search. It proves nothing itself, so no proof depends on any of this."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LocalSearchTuning:
    """A time share is of the time that is left. A radius limits the change of a probability."""

    # The first start is the Lagrangian's policy for limits that are tightened until it meets them.
    first_start_share: float = 0.4
    limit_shifts: int = 5
    shift_share: float = 0.4
    shift_factor: float = 1.1  # times the excess
    restarts_without_ambiguity: int = 2
    redrawn_states: float = 0.3  # of the best policy, in every second random start

    # A curved constraint is proved only up to its scoring gap, so the descent backs off its limit.
    back_offs: int = 4
    back_off_factor: float = 1.2  # times what it missed by
    curved_descent_share: float = 0.6  # and the same share for scoring its result

    # The first radius of the trust region.
    first_radius: float = 0.25
    radius_after_back_off: float = 0.05
    radius_without_ambiguity: float = 0.01
    # The descent has stalled if these last steps together gained less than this share of the gap.
    stall_steps: int = 12
    stall_gain: float = 1 / 30
    stall_gap: float = 1e-4  # at most

    # The limits of the exact penalty.
    least_penalty: float = 1e-3
    largest_penalty: float = 1e5

    # A step's linear program.
    most_coupled: int = 900  # pieces x states. Past it, a fixed occupancy lets the states separate
    most_open_states: int = 1200  # the others keep their policy in this step
    most_open_rows: int = 25_000  # with 100,000 columns, one pivot of HiGHS can take seconds
    cut_rounds: int = 8
    largest_coefficient: float = 1e9

    # The bad kernels that are followed for a curved goal.
    first_ascents: int = 6
    piece_budget: int = 600  # pieces x states
    least_pieces: int = 4
    most_pieces: int = 40

    # Among deterministic policies.
    # On a model with more states than these, mirror descent comes first.
    mirror_from_states: int = 200
    # With more entries than these, a policy within this gap is only improved where it stands.
    huge_entries: int = 1_000_000
    near_gap: float = 0.1

    # Prices of the constraints, from one step's program at the best policy.
    pricing_seconds: float = 0.5
    pricing_radius: float = 1e-3
    entries_per_second: float = 8e6  # that setting up the program gets through


TUNING = LocalSearchTuning()
