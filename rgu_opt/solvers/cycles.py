"""The error for a total that may be infinite, with the cycle that makes it so."""

from itertools import pairwise

import numpy as np

from rgu_opt.bellman.answers import SaddlePoint
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import optimise
from rgu_opt.linalg.flow import FlowEquations
from rgu_opt.model.mdp import Kernel
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import member_of, under_kernel
from rgu_opt.proofs.scores import Scored
from rgu_opt.support.arrays import Floats, first_true, spread
from rgu_opt.support.clock import Clock
from rgu_opt.support.digraph import reached_from, recurrent_states, shortest_path, strong_components
from rgu_opt.support.errors import InputError, located

_MOVES_SHOWN = 8


def refuse_paying_cycle(goal: Goal, policy: Floats, kernel: Kernel, subject: str) -> None:
    """If the start can reach a cycle that it never leaves, and in which the goal pays anything."""
    model, count = goal.model, goal.model.state_count
    if model.criterion.unit_mass:
        return
    edges = FlowEquations(model).edges(policy, kernel)
    endless = recurrent_states(strong_components(*edges, count), *edges)
    endless &= reached_from(model.initial > 0, *edges)
    used = (
        spread(policy > 0, model.row_start) & (kernel.probability > 0) & endless[model.entry_state]
    )
    paying = np.any([cost.by_entry() != 0 for _, cost in goal.function.linear_features()], axis=0)
    if (entry := first_true(used & paying)) is None:
        return
    first = int(model.entry_state[entry])
    states = shortest_path(int(kernel.successor[entry]), first, *edges, count)
    moves = [entry]
    for state, following in pairwise(states[:_MOVES_SHOWN]):
        entries = model.entries_of(state)
        moves.append(
            entries.start + int(np.argmax(used[entries] & (kernel.successor[entries] == following)))
        )
    steps = "".join(
        f"{model.states[model.entry_state[e]]!r} -{model.action_of(model.entry_row[e])}-> "
        for e in moves
    )
    moved = (kernel.probability != model.probability) & endless[model.entry_state]
    where = ", under a kernel of the set," * bool(
        (moved & spread(policy > 0, model.row_start)).any()
    )
    raise InputError(
        f"{goal.name} may be infinite: {subject}{where} can go on for ever through the cycle "
        f"{steps}{'... ' * (len(states) > _MOVES_SHOWN)}{model.states[first]!r}, which pays "
        "something each time. Declare a terminal state that runs reach, set a horizon or a "
        "discount below 1, or use per_step for the long-run average."
    )


def refuse_infinite_optimum(instance: Instance, place: int, found: SaddlePoint) -> None:
    """A constraint that no policy keeps finite is merely infeasible."""
    goal, is_objective = instance.goals[place], place == 0 and instance.only_goal is None
    if found.runaway is not None:
        refuse_paying_cycle(goal, found.runaway, found.kernel, "a policy")
    if is_objective and found.worst.high == np.inf:
        refuse_paying_cycle(goal, found.policy, found.worst.kernel, "even the best policy found")


def refuse_infinite_scores(instance: Instance, scored: Scored) -> None:
    """Refuse a given policy if a goal's worst kernel makes it pay for ever."""
    for goal, score in zip(instance.goals, scored.scores, strict=True):
        refuse_paying_cycle(goal, scored.policy, score.kernel, "this policy")


def refuse_infinite_parts(instance: Instance, bellman: Bellman, clock: Clock) -> None:
    """Why no policy has a finite objective: a total within it may be infinite even at its least."""
    if not instance.model.criterion.unit_mass:
        for _, total in instance.objective.function.linear_features():
            refuse_infinite_optimum(instance, 0, optimise(bellman, total, clock))


def refuse_infinite_models(instance: Instance, clock: Clock) -> None:
    """Apply `refuse_infinite_parts` to each model, or to the center of shared parameters."""
    if instance.model.criterion.unit_mass:
        return
    if instance.model_names is None:
        model = under_kernel(
            instance, np.arange(instance.model.entry_count), instance.nature.center
        )
        refuse_infinite_parts(model, Bellman(model.nature, model.model), clock)
    for place, name in enumerate(instance.model_names or ()):
        if not clock.expired:
            with located(f"model {name!r}"):
                model = member_of(instance, place)
                refuse_infinite_parts(model, Bellman(model.nature, model.model), clock)
