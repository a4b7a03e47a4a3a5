"""Writes the proofs that are one Bellman step: a linear guarantee, a breach, and a Lagrangian."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgu_opt.checker.steps import Envelope
from rgu_opt.model.mdp import Model
from rgu_opt.problem.instance import Instance
from rgu_opt.proofs.parts import (
    LagrangianBound,
    LinearBound,
    Violation,
    WitnessedKernel,
)

Record = dict[str, Any]


def kernel_record(model: Model, witnessed: WitnessedKernel) -> Record:
    """A kernel, as its entries that differ from the nominal one, and its witnesses."""
    kernel, witnesses = witnessed
    entries = np.flatnonzero(kernel.probability != model.probability)
    record = {"entries": entries.tolist(), "probability": kernel.probability[entries].tolist()}
    if not model.support_complete:
        record["successor"] = kernel.successor[entries].tolist()
    return record | {"witness": [witness.tolist() for witness in witnesses]}


def envelope_record(envelope: Envelope | None) -> Record:
    """The key that a proof without a discount may add beside its values."""
    if envelope is None:
        return {}
    multipliers = [multiplier.tolist() for multiplier in envelope.multipliers]
    return {"envelope": {"values": envelope.values.tolist(), "multipliers": multipliers}}


def linear_bound_record(instance: Instance, bound: LinearBound) -> Record:
    """The values that bound the worst case of one plane."""
    features, parts = np.flatnonzero(bound.slopes), instance.nature.descriptions
    return {
        "features": features.tolist(),
        "slopes": bound.slopes[features].tolist(),
        "values": bound.values.tolist(),
        "multipliers": [
            multipliers.tolist() for multipliers in bound.multipliers or np.empty((len(parts), 0))
        ],
    } | envelope_record(bound.envelope)


def violation_record(instance: Instance, violation: Violation) -> Record:
    """A kernel under which a constraint is broken, and the values that prove it."""
    record = {"contact": violation.dual_point.tolist(), "values": violation.values.tolist()}
    return (
        record
        | {"kernel": kernel_record(instance.model, violation.kernel)}
        | envelope_record(violation.envelope)
    )


def lagrangian_record(instance: Instance, proof: LagrangianBound) -> Record:
    """The weights, tangents, kernels and values of a Lagrangian bound."""
    assert proof.members is not None
    return {
        "kind": "lagrangian",
        "tangents": [{"goal": g, "weight": w, "contact": c.tolist()} for g, w, c in proof.tangents],
        "kernels": [kernel_record(instance.model, kernel) for kernel in proof.members],
        "values": proof.values.tolist(),
    } | envelope_record(proof.envelope)
