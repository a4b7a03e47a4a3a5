"""Which kinds of proof count for which problem, and the function that replays each.

A proof is valid only for the problems under which it is listed here. A tree, for one,
speaks of stationary policies, so it bounds nothing where policies may have memory.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rgu_opt.checker.best_case import best_case, optimistic_bound
from rgu_opt.checker.bounds import bounded
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.controller import ControllerReplay
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.guarantees import guaranteed, violated
from rgu_opt.checker.induction import InductionReplay
from rgu_opt.checker.kept import shares_of, stated_part
from rgu_opt.checker.model_tree import ModelTreeReplay
from rgu_opt.checker.passes import PassReplay
from rgu_opt.checker.replay import Replay
from rgu_opt.checker.weighted import bounded_with_memory
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.streamed import member_instance

# From the goal's place, the policy and the proof, to the level that is proved.
LevelReplay = Callable[[Replay, int, Any, Field], Any]
BoundReplay = Callable[[Replay, Field], Any]


def _guarantees(instance: Instance) -> Mapping[str, LevelReplay]:
    if instance.by_period:
        return {"induction": _guarantee_by_induction}
    if not instance.rectangular:
        return {"parameters" if instance.model_names is None else "models": _shared_guarantee}
    if instance.is_optimistic:
        return {"best_case": _in_context(best_case)}
    stationary = dict.fromkeys(("covers", "occupancy"), _in_context(guaranteed))
    return stationary | ({"memory": _guarantee_with_memory} if instance.adaptive else {})


def _violation(instance: Instance) -> LevelReplay:
    if not instance.rectangular:
        return _shared_violation
    return _violation_with_memory if instance.adaptive else _in_context(violated)


def _bounds(instance: Instance) -> Mapping[str, BoundReplay]:
    is_in_class = instance.policy_class is not None
    if instance.is_optimistic:
        return {"optimistic": _optimistic_bound}
    if instance.specification.kept is not None:  # a proof about the kept rows bounds nothing
        return {"members": _bound_by_members} if is_in_class else {"passes": _bound_by_passes}
    if instance.by_period:
        return {"induction": _bound_by_induction}
    if instance.adaptive:
        return {"lagrangian": _stationary_bound, "memory": _bound_with_memory}
    over_kernels = _bound_by_kernels if instance.rectangular else _shared_bound
    if is_in_class:
        return {"models": over_kernels, "unrestricted": _bound_without_the_class}
    if not instance.rectangular:
        return {"models": over_kernels}
    stationary = dict.fromkeys(("lagrangian", "tree", "solver"), _stationary_bound)
    return stationary | {"models": over_kernels, "memory": _bound_with_memory}


def proved_guarantee(replay: Replay, goal: int, policy: Any, proof: Field) -> Any:
    """Return the level that the goal cannot pass under the policy."""
    replay.context(goal).function(goal)  # a Python function has no proof of any kind
    replays = _guarantees(replay.instance)
    return replays[proof["kind"].one_of(*replays)](replay, goal, policy, proof)


def proved_violation(replay: Replay, goal: int, policy: Any, proof: Field) -> Any:
    """Return a level that the goal reaches under the policy and a kernel of the set."""
    return _violation(replay.instance)(replay, goal, policy, proof)


def proved_bound(replay: Replay, proof: Field) -> Any:
    """Return the bound on all policies that count. It is infinite if none is feasible."""
    if replay.instance.specification.kept is not None and replay.instance.only_goal is not None:
        raise Rejected("a streamed model has no bound on a constraint alone")
    replays = _bounds(replay.instance)
    return replays[proof["kind"].one_of(*replays)](replay, proof)


def _in_context(proves: Callable[[CheckContext, int, Any, Field], Any]) -> LevelReplay:
    """For a proof about a policy without memory, which a controller with one memory is too."""

    def replayed(replay: Replay, goal: int, policy: Any, proof: Field) -> Any:
        if isinstance(policy, ControllerReplay):
            if len(policy.controller.nodes) > replay.instance.model.state_count:
                raise Rejected("the proof is of a policy without memory")
            policy = replay.policy(policy.controller.policy)
        return proves(replay.context(goal), goal, policy, proof)

    return replayed


def _guarantee_with_memory(replay: Replay, goal: int, policy: Any, proof: Field) -> Any:
    if not isinstance(policy, ControllerReplay):
        raise Rejected("the proof is of a policy with memory")
    found = policy.guaranteed(replay.instance, goal, proof)
    replay.context(goal).largest = policy.largest
    return found


def _violation_with_memory(replay: Replay, goal: int, policy: Any, proof: Field) -> Any:
    if proof.get("case") is None:
        return _in_context(violated)(replay, goal, policy, proof)
    return policy.violated(goal, proof)


def _shared_guarantee(replay: Replay, goal: int, policy: Any, proof: Field) -> Any:
    return replay.shared.guaranteed(replay.context(goal), goal, policy, proof)


def _shared_violation(replay: Replay, goal: int, policy: Any, proof: Field) -> Any:
    return replay.shared.violated(replay.context(goal), goal, policy, proof)


def _by_induction(replay: Replay, proves: Callable[[InductionReplay], Any]) -> Any:
    replay.context().function(0)
    found = proves(induction := InductionReplay(replay.instance, replay.exact))
    replay.context().largest = induction.largest
    return found


def _guarantee_by_induction(replay: Replay, goal: int, policy: Any, proof: Field) -> Any:
    return _by_induction(replay, lambda induction: induction.guarantee(policy, replay.claim))


def _bound_by_induction(replay: Replay, proof: Field) -> Any:
    return _by_induction(
        replay, lambda induction: induction.bound(replay.offers.kernels, replay.claim)
    )


def _stationary_bound(replay: Replay, proof: Field) -> Any:
    return bounded(replay.context(), proof)


def _optimistic_bound(replay: Replay, proof: Field) -> Any:
    return optimistic_bound(replay.context(), proof)


def _shared_bound(replay: Replay, proof: Field) -> Any:
    return replay.shared.bounded(replay.context(), proof)


def _bound_by_kernels(replay: Replay, proof: Field) -> Any:
    offer = replay.offers.batch(replay.instance)
    return ModelTreeReplay(replay.context(), proof, offer, float).bound()


def _bound_with_memory(replay: Replay, proof: Field) -> Any:
    found, replay.context().largest = bounded_with_memory(
        replay.instance, proof, replay.exact, replay.offers.split
    )
    return found


def _bound_without_the_class(replay: Replay, proof: Field) -> Any:
    replay.unrestricted = replay.of(replay.instance.unrestricted)
    return proved_bound(replay.unrestricted, replay.certificate["unrestricted"])


def _bound_by_passes(replay: Replay, proof: Field) -> Any:
    if replay.exact:
        raise Uncheckable("a pass over a streamed model in exact arithmetic")
    found = (passes := PassReplay(replay.instance, proof, replay.offers.block)).bound()
    replay.context().largest = passes.largest
    return found


def _bound_by_members(replay: Replay, proof: Field) -> Any:
    levels, context = [], replay.context()
    for member in replay.certificate["members"]:
        part = stated_part(replay.instance.unrestricted, member["kept"])
        instance = member_instance(part, shares_of(part, member))
        alone = Replay(instance, replay.exact, replay.offers, member)
        levels.append(proved_bound(alone, member["bound"]))
        context.largest = max(context.largest, alone.largest(0))
    return min(levels)
