"""The proofs about policies with memory, as plain data, and such a policy by label."""

import numpy as np

from rgu_opt.checker.fields import packed
from rgu_opt.policies.adaptive import AdaptivePolicy
from rgu_opt.policies.controller import Controller
from rgu_opt.policies.policy import Policy, policy_on
from rgu_opt.policies.tail_policy import TailPolicy
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.linear import Record
from rgu_opt.proofs.parts import (
    ControllerGuarantee,
    ControllerViolation,
    MemoryBound,
    NodeValues,
    WitnessedKernel,
)
from rgu_opt.proofs.scores import Scored
from rgu_opt.reductions.periods import Unrolling
from rgu_opt.support.arrays import runs


def labelled_policy(instance: Instance, scored: Scored) -> Policy | AdaptivePolicy | TailPolicy:
    """Return the policy as the user gets it, with its memory if the solve allowed one."""
    if scored.memories is not None and instance.tails is not None:
        return TailPolicy(scored.memories, instance.tails.stages, instance.specification.model)
    if not instance.adaptive:
        return instance.labelled(scored.policy)
    budgets, stated = {}, instance.specification
    names = [
        instance.objective.name,
        *(constraint.name or str(constraint.subject) for constraint in stated.constraints),
    ]
    for name, goal, score in zip(names, instance.goals, scored.scores, strict=True):
        if isinstance(score.proof, ControllerGuarantee):
            cases = zip(goal.function.cases(), score.proof.cases, strict=True)
            levels = [
                goal.model.criterion.per_step(values.values) + case.tangent(np.empty(0)).constant
                for case, values in cases
            ]
            budgets[f"excess of {name}" if goal.ratio else name] = np.max(levels, axis=0) * (
                1 if goal.ratio else goal.sign
            )
    controller = scored.controller or Controller.without_memory(instance.model, scored.policy)
    nodes, model = controller.nodes, instance.model
    lowest = controller.policy[runs(nodes.row_start[nodes.start[:-1]], np.diff(model.state_start))]
    for reduction in instance.formulation.reductions:
        lowest = reduction.invert(lowest) if isinstance(reduction, Unrolling) else lowest
    plain = policy_on(instance.formulation.event_model, lowest)
    return AdaptivePolicy(controller, stated.model.period_labels, budgets, plain)


def _values(values: NodeValues) -> Record:
    record = {"values": packed(values.values), "multipliers": list(map(packed, values.multipliers))}
    return record | ({} if values.unreached is None else {"unreached": packed(values.unreached)})


def _kernel(kernel: WitnessedKernel) -> Record:
    return {
        "probability": packed(kernel.kernel.probability),
        "witness": list(map(packed, kernel.witnesses)),
    }


def memory_record(proof: ControllerGuarantee | ControllerViolation | MemoryBound) -> Record:
    """Write a guarantee, a breach or a bound that is about policies with memory."""
    if isinstance(proof, ControllerGuarantee):
        return {"kind": "memory", "cases": list(map(_values, proof.cases))}
    if isinstance(proof, ControllerViolation):
        return {"case": proof.case, "kernel": _kernel(proof.kernel), **_values(proof.values)}
    nodes, weights, guides, units = proof.grid
    return {
        "kind": "memory",
        "counts": np.diff(nodes.start).tolist(),
        "units": units.tolist(),
        "prices": proof.prices.tolist(),
        "weights": packed(weights),
        "guides": packed(guides),
        "kernels": list(map(_kernel, proof.kernels)),
        "values": packed(proof.values),
    } | ({} if proof.envelope is None else {"envelope": packed(proof.envelope)})
