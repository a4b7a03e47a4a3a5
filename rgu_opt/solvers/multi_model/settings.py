"""The tuning of the search over a family of kernels. No proof depends on any of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MultiModelTuning:
    """A time share is of the time that is left, and an effort is of the time so far."""

    # Which members count, beside those that a risk needs.
    spare_members: int = 8
    spare_members_if_large: int = 3
    large: int = 20_000  # moves
    all_members_within: int = 40_000  # members times moves
    most_family_numbers: int = 10_000_000  # of the kernels that are added to a family
    exchange_gap: float = 0.05  # of the requested gap: by this much a new kernel must be worse

    # The linear programs, in which each goal has a size of about 1.
    penalty: float = 1e4
    largest_coefficient: float = 1e7

    # Descent among randomised policies.
    most_steps: int = 150
    first_radius: float = 0.5
    least_radius: float = 1e-9
    descent_gap: float = 1e-3  # of the requested gap
    tie_breaking: float = 1e-4
    descent_share: float = 0.4  # of one descent, while the family is still being found
    most_completions: int = (
        4  # rounds for the states that are never reached, once steps gain nothing
    )
    most_columns: int = 3000  # of unplayed actions

    # Swaps among deterministic policies.
    paired_swaps: int = 60
    swaps_tried: int = 8
    greedy_candidates: int = 1500
    first_penalty: float = 2.0  # times a constraint's price
    penalty_rises: int = 5

    # A run.
    first_search_share: float = 0.3
    statewise_share: float = 0.6  # for a policy that is good even where states choose separately
    root_share: float = 0.3
    most_exchanges: int = 25
    first_proof_seconds: float = 0.1  # for a guarantee under shared parameters. They then grow
    error_factor: float = 30.0  # a descent aims no finer than this times the family's error
    margin_share: float = 0.1  # of the excess over a limit, by which the next descent keeps off it
    first_slice_seconds: float = 0.5
    finishing_effort: float = 1.0  # for closing a tree altogether, once the gap is met
    finishing_seconds: float = 1.0
    finest_gap: float = 1e-9

    # The tree.
    most_proof_numbers: int = 4_000_000
    root_rounds: int = 60
    node_rounds: int = 6
    least_round_gain: float = 0.1  # of what the node lacks
    most_states_in_program: int = 60
    least_visits_within: int = 300_000  # moves times states times flows
    lookahead_numbers: int = 200_000  # per node
    descent_effort: float = 0.1
    exchange_effort: float = 0.5
    narrowing_worth: float = 0.25  # a split that closes one half at once must gain this share
    candidate_weight: float = 0.3  # in branching: of the members that are worst for the candidate


TUNING = MultiModelTuning()
