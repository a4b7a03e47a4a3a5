"""The tuning of the search for a policy with memory. No proof depends on any of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AdaptiveTuning:
    """A time share is of the time that is left. Weights are compared by their logarithms."""

    # The nodes. At first, each state has the limits' prices, and these steps to each side.
    first_work: float = 0.5
    price_updates: int = 3
    first_steps: tuple[float, ...] = (0.3, 0.8, 2.0)
    everywhere_up_to: int = 3000  # states. With more, only in those that runs meet
    most_numbers: int = 24_000_000  # nodes times their entries times the pieces
    most_kernel_numbers: int = 150_000_000
    growth: float = 0.7  # of the nodes, in one round
    refined_share: float = 0.9  # of the estimated error, which new nodes address
    least_weight: float = 1e-4
    price_range: float = (
        2.0  # a level moves only if its price would change by more than this factor
    )

    # One round of improvement.
    kernels_per_node: int = 8
    most_responses: int = 10
    accuracy: float = 0.03  # of the gap so far, in each node's step
    evaluation_accuracy: float = 0.002
    most_evaluations: int = 60
    rounds_of_new_nodes: int = 2
    least_visits: float = 1e-9  # of the mean: a node with fewer is left as it is
    most_pivots: int = 150
    blur: float = 1e-12  # so that nature answers the actions that are not played too
    patience: int = 20  # rounds, in which the gap must fall to this share:
    progress: float = 0.97
    stalled_rounds: int = 4  # after these, the other kind of duals is tried
    rounds_without_policy: int = 25
    finishing_time: float = 4.0  # kept for the proofs, as a multiple of the time of a round's bound

    # Without a discount, a step ends the run with this chance: in the search, and in a proof.
    leak: float = 1e-7
    proof_leak: float = 1e-14
    proof_margin: float = 2e-11  # of the largest value, paid at each step so that signs are strict

    # A long-run average. A step starts the memory afresh with each of these chances in turn.
    restart_chances: tuple[float, ...] = (0.02, 0.003, 0.0005, 0.0001)
    restart_gap: float = 0.1  # of the gap so far, for the discounted problem
    restart_price_range: float = 3.0  # times its price: the most that keeping a limit may cost
    limit_corrections: int = 6
    average_patience: int = 6  # evaluation steps without progress

    # The start.
    most_start_columns: int = 80
    price_factors: tuple[float, ...] = (1.5, 1.15, 1.04, 1.01)

    # For the bound of a stationary run, which needs less.
    bound_entries_per_second: float = 1.5e5  # with less time, it would not get past its start
    bound_first_rounds: int = 8  # they place the nodes, and may not pass the Lagrangian's bound
    bound_from_states: int = 25
    bound_accuracy: float = 0.03  # of the stationary gap


TUNING = AdaptiveTuning()
