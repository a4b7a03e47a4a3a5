"""The proofs about the law of a run's total, and their plain data. See `checker/tails/`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.checker.fields import packed
from rgu_opt.checker.tails.lookups import BudgetGrid
from rgu_opt.support.arrays import Floats


class GridPass(NamedTuple):
    """The budgets at which values are worked out. A step that repeats has its values too."""

    offsets: Floats
    grids: Sequence[BudgetGrid]
    values: Floats | None


class ThresholdGuarantee(NamedTuple):
    """Bounds one goal under one policy, on one timeline."""

    thresholds: Floats
    upper: GridPass


class ThresholdBound(NamedTuple):
    """Cuts the thresholds into boxes, each of which some pass bounds at its prices."""

    splits: Floats
    passes: list[tuple[Floats, GridPass]]


class TailGuarantee(NamedTuple):
    cases: list[ThresholdGuarantee]  # per timeline that covers the set


class TailBound(NamedTuple):
    """Bounds the optimum, or one goal under one policy, from below."""

    cases: list[ThresholdBound | None]  # per timeline inside the set
    point: Floats | None  # of shared parameters


class TailMemberBounds(NamedTuple):
    """For each member of a family: the objective or a constraint that it breaks, and a bound."""

    members: list[tuple[int, TailBound]]


def _pass_record(grid_pass: GridPass) -> dict[str, Any]:
    return {
        "offsets": grid_pass.offsets.tolist(),
        "counts": packed(np.concatenate([np.diff(grid.start) for grid in grid_pass.grids])),
        "points": packed(np.concatenate([grid.point for grid in grid_pass.grids])),
    } | ({} if grid_pass.values is None else {"values": packed(grid_pass.values)})


def guarantee_record(proof: TailGuarantee) -> dict[str, Any]:
    """Write the thresholds and the grid of each case."""
    cases = [{"thresholds": at.tolist(), **_pass_record(upper)} for at, upper in proof.cases]
    return {"kind": "tail", "cases": cases}


def _boxes_record(bound: ThresholdBound) -> dict[str, Any]:
    boxes, terms = bound.splits[:, :2].astype(np.int64).T.tolist()
    passes = [{"prices": prices.tolist(), **_pass_record(lower)} for prices, lower in bound.passes]
    return {"boxes": boxes, "terms": terms, "places": bound.splits[:, 2].tolist(), "passes": passes}


def bound_record(proof: TailBound) -> dict[str, Any]:
    """Write the boxes and the passes of each case."""
    cases = [None if case is None else _boxes_record(case) for case in proof.cases]
    point = {} if proof.point is None else {"point": proof.point.tolist()}
    return {"kind": "tail", "cases": cases, **point}


def members_record(proof: TailMemberBounds) -> dict[str, Any]:
    """Write each member's bound, with the goal that it is of."""
    members = [{"goal": goal, **bound_record(bound)} for goal, bound in proof.members]
    return {"kind": "tail members", "members": members}
