"""The tuning of local search by first-order models. No proof depends on any of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FirstOrderTuning:
    evaluation_gap: float = 1e-9  # of each robust evaluation
    ascent_gap: float = 1e-5  # of a curved goal's worst case

    # The linear programs, in which each goal has a size of about 1.
    penalty: float = 1e4
    largest_coefficient: float = 1e7
    tie_breaking: float = 1e-4
    most_columns: int = 3000  # of unplayed actions

    # The trust region. Its radius limits the change of a probability.
    most_steps: int = 300
    least_radius: float = 1e-10
    accepted_gain: float = 0.05  # of the predicted gain
    # The radius is multiplied by the factor of the first share of that gain which is reached.
    radius_factors: tuple[tuple[float, float], ...] = ((0.6, 2.0), (0.25, 1.0), (0.0, 0.6))
    rejection_factor: float = 0.4
    damping_recovery: float = 1.4
    least_damping: float = 1 / 64

    # Descent against a list of kernels.
    first_radius: float = 0.5
    descent_gap: float = 1e-3  # of the requested gap
    most_completions: int = 4  # rounds for the unreached states, once steps gain nothing

    # Swaps among deterministic policies.
    paired_swaps: int = 90
    swaps_tried: int = 6
    swaps_tried_in_order: int = 24  # a monotone policy's moves are large, and poorly predicted
    first_penalty: float = 2.0  # times a constraint's price
    penalty_growth: float = 4.0
    penalty_rises: int = 7
    size_rounds: int = 3
    few_swaps: int = 200  # of so few, some are tried even if none is predicted to gain
    kicks: tuple[int, ...] = (1, 2, 2, 3, 5, 10, 30)  # random swaps, to leave a local optimum

    # The search for the least prices whose policy is feasible.
    price_steps: int = 12
    price_accuracy: float = 2e-3

    nominal_gap: float = 1e-2  # of the solve without ambiguity that gives a start
    frank_wolfe_steps: int = 12
    log_sum_rounds: int = 60

    # Mirror descent.
    mirror_gap: float = 1e-6  # of each robust evaluation

    logit_range: float = 16.0
    price_bisections: int = 30
    price_rounds: int = 3
    mirror_patience: int = 8  # steps, which must gain this share of the requested gap:
    mirror_gain: float = 0.02
    mirror_offer_effort: float = 0.2  # the share of its time for proving the policies on its way
    rounding_gap: float = 1e-2  # of a policy that will be rounded
    dive_batch: float = 0.12  # of the visits to the states that still randomise
    dive_rounds: int = 40
    mirror_dust: float = 1e-4  # probabilities that are dropped at its end, if the limits allow

    # Descent against several kernels.
    most_kernels: int = 6
    fresh_ascents: int = 2  # and as many from the opposite costs
    rough_ascent_gap: float = 1e-3
    softness: float = 0.1  # of what nature adds to the goal
    soft_evaluations: int = 12
    idle_descents: int = 4

    # Quasi-Newton descent, for a guarantee by secants.
    quasi_newton_from_states: int = 30  # with fewer, branching proves any policy's worst case
    most_range_numbers: int = 25_000_000  # features times entries, for estimating their ranges

    first_proof_seconds: float = 0.5
    least_proof_seconds: float = 2.0  # for a policy's curved constraints
    most_evaluations: int = 160  # of one descent
    worst_case_share: float = 0.6  # in the level that stands for the quadratic bound
    idle_restarts: int = 25
    evaluations_per_proof: float = 35.0  # about what one costs on a small model
    proof_evaluations_per_state: float = 0.3  # and on a larger one
    first_noise: float = 0.1  # on the logits
    restart_noise: tuple[float, float] = (0.3, 1.0)
    restart_memory: tuple[float, float] = (0.0, 0.5)  # the share of the best logits that is kept
    least_probability: float = 1e-3  # in a start
    price_updates: int = 5
    augmentation: float = 30.0
    limit_margin: float = 1e-3  # of a goal's size


TUNING = FirstOrderTuning()
