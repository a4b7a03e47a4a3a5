"""Writes the proof of a tree under a rectangular set."""

from __future__ import annotations

from typing import Any

from rgu_opt.checker.fields import packed
from rgu_opt.model.mdp import Model
from rgu_opt.proofs import tree
from rgu_opt.proofs.linear import (
    Record,
    kernel_record,
)
from rgu_opt.support.errors import InternalError


def tree_record(proof: tree.TreeProof) -> Record:
    """The tree's cells and cutoff, and its steps depth first."""
    model, steps = proof.model, []
    for node in tree.depth_first(proof.root):
        steps += [_step(model, step) for step in node.steps]
        kind = {tree.ShareSplit: "share", tree.CellSplit: "cells"}.get(type(node.split), "leaf")  # type: ignore[arg-type]
        steps.append([kind, *(node.split or ())])
    keys = proof.keys
    return {
        "kind": "tree",
        "cells": int(proof.counts.max()),
        "keys": None
        if keys is None
        else [keys[:n, model.rows_of(s)].tolist() for s, n in enumerate(proof.counts)],
        "spill": proof.perturbation,
        "level": proof.level,
        "cutoff": proof.cutoff,
        "steps": steps,
    } | ({} if proof.step_limit is None else {"mass": _step_limit(proof.step_limit)})


def _step_limit(limit: tree.StepLimit) -> Record:
    multipliers = [[part.tolist() for part in parts] for parts in limit.multipliers]
    record = {"goal": limit.goal, "weight": limit.weight, "values": limit.values.tolist()}
    return record | {"contact": limit.dual_point.tolist(), "multipliers": multipliers}


def _step(model: Model, step: tree.ProofStep) -> list[Any]:
    match step:
        case tree.Strategy(kernels):
            return ["scenario", [kernel_record(model, kernel) for kernel in kernels]]
        case tree.Cut(strategy, goal, dual_point, unit, anchors, values, cap):
            touching = None if anchors is None else packed(anchors)
            capped = [] if values is None else [{"values": values.tolist(), "cap": cap}]
            return ["cut", strategy, goal, dual_point.tolist(), unit, touching, *capped]
        case tree.KeptCuts(cuts):
            return ["keep", cuts.tolist()]
        case tree.ShareTightening(jobs, levels, duals):
            return ["narrow", *jobs.T.tolist(), levels.tolist(), packed(duals)]
        case tree.DualBound(dual, _):
            return ["floor", packed(dual)]
    raise InternalError("a tree has a step of another kind of tree")
