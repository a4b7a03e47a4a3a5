"""Every kind of proof, with the function that writes it. `checker/registry.py` replays them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rgu_opt.checker.steps import Envelope
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import member_of
from rgu_opt.proofs import tails, tree
from rgu_opt.proofs.guarantees import covers_record, models_record, parameters_record
from rgu_opt.proofs.linear import (
    Record,
    envelope_record,
    kernel_record,
    lagrangian_record,
    violation_record,
)
from rgu_opt.proofs.memory import memory_record
from rgu_opt.proofs.model_tree import model_tree_record
from rgu_opt.proofs.parts import (
    BestCase,
    ByInduction,
    ControllerGuarantee,
    ControllerViolation,
    Guarantee,
    LagrangianBound,
    MemberBounds,
    MemoryBound,
    ModelGuarantees,
    ModelViolations,
    OptimisticBound,
    ParameterGuarantees,
    PassBound,
    Unrestricted,
    Violation,
)
from rgu_opt.proofs.spatial_tree import tree_record


def proof_record(instance: Instance, proof: object) -> Record:
    """Any proof, as the plain data of a certificate."""
    return _WRITERS[type(proof)](instance, proof)


def _breach_in_models(instance: Instance, proof: ModelViolations) -> Record:
    return {
        "each": [
            [k, proof_record(member_of(instance, k), violation)]
            for k, violation in proof.each.items()
        ]
    }


def _model_tree(instance: Instance, proof: tree.ModelTreeProof) -> Record:
    return model_tree_record(proof, partial(kernel_record, instance.model))


def _optimistic(_: Instance, proof: OptimisticBound) -> Record:
    envelope = None if proof.envelope is None else Envelope(proof.envelope)
    return {"kind": "optimistic", "values": proof.values.tolist()} | envelope_record(envelope)


_WRITERS: dict[type, Callable[[Instance, Any], Record]] = {
    # Of a policy's worst case.
    Guarantee: covers_record,
    ModelGuarantees: models_record,
    ParameterGuarantees: parameters_record,
    ControllerGuarantee: lambda _, proof: memory_record(proof),
    tails.TailGuarantee: lambda _, proof: tails.guarantee_record(proof),
    BestCase: lambda instance, proof: (
        {"kind": "best_case"} | violation_record(instance, proof.reached)
    ),
    # That a policy breaks a constraint.
    Violation: violation_record,
    ModelViolations: _breach_in_models,
    ControllerViolation: lambda _, proof: memory_record(proof),
    # That no policy does better.
    LagrangianBound: lagrangian_record,
    tree.TreeProof: lambda _, proof: tree_record(proof),
    tree.ModelTreeProof: _model_tree,
    MemoryBound: lambda _, proof: memory_record(proof),
    OptimisticBound: _optimistic,
    PassBound: lambda _, proof: {"kind": "passes", **proof._asdict()},
    MemberBounds: lambda *_: {"kind": "members"},
    tails.TailBound: lambda _, proof: tails.bound_record(proof),  # also of a breach
    tails.TailMemberBounds: lambda _, proof: tails.members_record(proof),
    Unrestricted: lambda *_: {"kind": "unrestricted"},
    # Of a worst case or a bound that the checker works out for itself.
    ByInduction: lambda *_: {"kind": "induction"},
}
