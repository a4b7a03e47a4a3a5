"""Writes the proofs of a policy's worst case that are trees of boxes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import member_of
from rgu_opt.proofs.linear import (
    Record,
    kernel_record,
    linear_bound_record,
)
from rgu_opt.proofs.parts import (
    BoxNode,
    DivergenceBound,
    Guarantee,
    LinearBound,
    ModelGuarantees,
    ParameterGuarantees,
)


def covers_record(instance: Instance, proof: Guarantee) -> Record:
    """Write the boxes that cover each case's features, each with a plane above the case."""
    places: dict[int, int] = {}
    bounds: list[Record] = []

    def place(bound: LinearBound) -> int:
        """Leaves may share a bound."""
        if id(bound) not in places:
            places[id(bound)] = len(bounds)
            bounds.append(linear_bound_record(instance, bound))
        return places[id(bound)]

    def steps(root: BoxNode) -> Iterator[list[Any]]:
        """Depth first, lower halves first."""
        pending = [root]
        while pending:
            node = pending.pop()
            for feature, direction, bound in node.tightenings:
                yield ["narrow", feature, direction, place(bound)]
            if (coupled := node.coupled) is not None:
                kind = "divergence" if isinstance(coupled, DivergenceBound) else "quadratic"
                yield [kind, {name: part.tolist() for name, part in coupled._asdict().items()}]
            if node.split is None:
                yield ["leaf", None if node.linear_bound is None else place(node.linear_bound)]
            else:
                yield ["split", *node.split]
                pending += reversed(node.halves)

    trees = [list(steps(root)) for root in proof.trees]
    if proof.occupancy is None or proof.kernel is None:
        return {"kind": "covers", "by_cases": proof.by_cases, "covers": trees, "ceilings": bounds}
    return {
        "kind": "occupancy",
        "occupancy": proof.occupancy.tolist(),
        "kernel": kernel_record(instance.model, proof.kernel),
        "cover": trees[0] if trees else None,
        "ceilings": bounds,
    }


def models_record(instance: Instance, proof: ModelGuarantees) -> Record:
    """A guarantee for each of a set of models, or none if the checker can work them out."""
    each = [
        covers_record(member_of(instance, k), guarantee)
        for k, guarantee in enumerate(proof.each or ())
    ]
    return {"kind": "models"} | ({"each": each} if each else {})


def parameters_record(instance: Instance, proof: ParameterGuarantees) -> Record:
    """The splits of the shared parameters' box, with a guarantee at each leaf."""
    steps = [
        ["leaf", covers_record(instance, step)] if isinstance(step, Guarantee) else ["split", *step]
        for step in proof.steps
    ]
    return {"kind": "parameters", "steps": steps}
