"""Replays the proof that no policy does better.

For weights w >= 0, tangents c_k of the goals, and any one kernel of the set,

    w_0 * optimum >= min over policies of  w_0 c_0 . x + sum of w_k (c_k . x - limit_k).

One Bellman step bounds the right side. If w_0 = 0 and that bound is positive, no policy is feasible
(Altman, Constrained Markov Decision Processes, 1999). `tree.py` replays the other kind of proof.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.steps import Cost
from rgu_opt.checker.tree import TreeReplay
from rgu_opt.problem.building import with_all_successors
from rgu_opt.support.arrays import EPSILON
from rgu_opt.terms.function import Linear


def bounded(context: CheckContext, proof: Field) -> Any:
    """Return the bound that the proof gives. It is infinite if no policy meets the limits."""
    kind = proof["kind"].one_of("lagrangian", "tree", "solver")
    if kind == "solver":
        raise Uncheckable("a bound that rests on an outside solver's word")
    if kind == "lagrangian":
        return _lagrangian(context, proof)
    if not context.instance.has_one_criterion:
        raise Rejected("a tree needs all goals under one criterion")
    replay = TreeReplay(CheckContext(with_all_successors(context.instance), context.exact), proof)
    bound = replay.bound()
    context.largest = max(context.largest, replay.size)
    return bound


def _lagrangian(context: CheckContext, proof: Field) -> Any:
    instance, convert = context.instance, context.convert
    places = [tangent["goal"].index(len(instance.goals)) for tangent in proof["tangents"]]
    goals = instance.goals_to_add(places)
    model = goals[places[0] if places else 0].model
    parts, scale = [context.cost(Linear.flat(model))], 0
    for goal, tangent in zip(places, proof["tangents"], strict=True):
        if (weight := tangent["weight"].number()) < 0:
            raise Rejected("a goal has a negative weight")
        function = context.checkable(goals[goal])
        tangent_cost = context.cost(
            function.tangent(tangent["contact"].numbers(function.dual_size))
        )
        tangent_cost = tangent_cost._replace(
            constant=tangent_cost.constant - convert(goals[goal].allowed * (goal > 0))
        )
        parts.append(Cost(*(convert(weight) * part for part in tangent_cost)))
        scale += convert(weight) * (goal == 0)
    # The tangents may cancel in their sum.
    rate = 0 if context.exact else EPSILON * max(len(parts) - 2, 0) / 2
    row, entry, entropy, constant = (
        sum(terms) - rate * sum(map(abs, terms)) for terms in zip(*parts, strict=True)
    )
    cost, values = Cost(row, entry, float(entropy), constant), context.values(proof["values"])
    # A large weight on a constraint makes the solvers' allowance for rounding large too.
    context.largest = max(context.largest, *(float(np.max(np.abs(part))) for part in cost))
    fields = proof["kernels"]
    rows_alone = instance.deterministic and len(list(fields)) == 1
    if rows_alone or model is not context.model:
        context = CheckContext(instance, context.exact, model, rows_alone)
    count = instance.model.most_actions if instance.deterministic and len(list(fields)) > 1 else 1
    kernels = list(map(context.kernel, fields.items(count)))
    least = context.lower_bound(
        cost, kernels, values, instance.deterministic, context.envelope(proof)
    ).bound
    if 0 < scale < 1e-100:
        raise Rejected("the objective's weight is too small to divide by")
    if scale > 0:
        return least / scale
    return math.inf if least > 0 else -math.inf
