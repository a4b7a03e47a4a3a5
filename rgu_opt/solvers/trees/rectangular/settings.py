"""The global solver's tuning. No proof depends on any of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GlobalTuning:
    """A time share is of the time that is left. A goal's unit is about the range of its values."""

    # Which models get a tree.
    most_lp_rows: int = 1000  # states x strategies; the basis inverse is dense
    most_entries: int = 400_000
    most_proof_numbers: int = 4_000_000  # this also caps the memory

    # The sequence of trees. Each aims at the gap reached so far, divided by a factor.
    first_gap_factor: float = 8.0
    gap_factor_after_quick_tree: float = 5.0
    gap_factor_after_slow_tree: float = 2.0
    # An effort is a multiple of the run's work before the tree.
    outdated_gain: float = 0.01  # of the gap, in the incumbent's value since the tree began
    quick_tree_work: float = 0.5
    quick_tree_effort: float = 0.3
    least_tree_work: float = 3.0
    slow_tree_effort: float = 2.0  # after both, a tree goes on only if it is well on its way
    rescoring_share: float = 0.5  # between two trees
    few_rows: int = 16  # with so few state-action rows, the first tree aims at the requested gap
    closest_retry: float = 1.3  # a failed tree is not tried again if the gap is within this factor
    finest_gap: float = 1e-9

    # The cutoff lies below the incumbent by this share of the gap that the tree aims at,
    cutoff_below_value: float = 0.98
    cutoff_below_attained: float = 0.5  # and by this share below what a kernel attains

    # The start is perturbed towards the uniform one, so that no state's occupancy vanishes.
    perturbation_cost: float = 0.05  # the share of the tree's gap that this may take
    least_perturbation: float = 1e-10
    most_perturbation: float = 1e-3
    feasibility_perturbation: float = 1e-7  # of a tree that has no incumbent
    retry_perturbation_factor: float = 1e-4  # when the perturbation may have kept a leaf open

    # At a node. `gap` is how far the relaxation lies below the cutoff, and `error` is the part of
    # that gap which comes from letting the strategies play different policies.
    most_cut_rounds: int = 40
    cut_rounds_after_tightening: int = 5  # these many more are allowed
    cut_violation_per_gap: float = 0.1  # a tangent is added if it is violated by more than both
    cut_violation_per_error: float = 0.2
    least_violation: float = 1e-9  # of a constraint, in units: well above the simplex tolerance
    most_cuts: int = 60
    resume_tightening_at: float = 0.9  # once the gap has fallen to this share
    # The optimum counts as nearly a policy up to this error per gap.
    nearly_a_policy: float = 2.0
    nearly_a_policy_while_tightening: float = 0.5
    tightening_error_per_gap: float = 0.02  # the least that is worth tightening for
    branching_error_per_gap: float = 1e-3  # and branching for
    strategy_gain_per_gap: float = 0.1  # a strategy is added if it would gain more than both
    strategy_gain_per_error: float = 2.0
    most_strategies: int = 12
    active_constraint_slack: float = 1e-3  # in units: tighter ones get a strategy at the root
    ill_scaled_value: float = 100.0  # in units: such states get one kernel for all their cells

    # Heuristics at a node: scoring the relaxation's policy, and local search from it.
    node_scoring_share: float = 0.2
    descent_effort: float = 0.1  # descents may take this share of the run
    descent_effort_when_stuck: float = 0.4
    descent_radius: float = 0.05

    # Bound tightening. A wide range gains little at a time, and needs all of it.
    wide_range: float = 0.3
    least_gain_if_wide: float = 0.003  # of the range, for one end and for one more round
    least_gain_if_narrow: float = 0.03
    least_round_gain_if_narrow: float = 0.04
    narrowest_tightened: float = 1e-8
    narrowest_split: float = 1e-9
    lp_rows_for_two_threads: int = 36
    operations_per_batch: int = 20_000_000  # between looks at the clock, in rows cubed

    # Branching scores.
    unexplained_error: float = 0.3  # if the scores explain less of the error, cells are split
    cancelling_cell_errors: float = 0.3  # the weight of changes that cancel between strategies

    # Cells.
    cells_work: float = 2.0
    most_cells: int = 12
    most_vertices: int = 150  # of one state's cells
    most_actions_to_divide: int = 40  # with more, two cells have too many vertices already
    least_goal_weight: float = 0.1  # in units of the objective
    # Of nature's gain in a state: what the incumbent's cell may lose so as to reach past the ties.
    incumbent_cell_bonus: float = 0.05
    least_relative_error: float = 0.003  # that earns a new cell
    unaffordable_budget: float = 2e-5  # nature's share for the actions of huge cost
    # Traces of every action: to let nature move the rows that are free to move, and to keep a
    # tangent of policy entropy finite.
    trace: float = 1e-7
    entropy_trace: float = 1e-3

    # The simplex method.
    pivots_per_factorisation: int = 400  # and four per row
    states_per_pricing: int = 4  # partial pricing stops after these, if it has found a column
    operations_per_call: int = 1_500_000_000  # about a second; a loop cannot see the clock


TUNING = GlobalTuning()
