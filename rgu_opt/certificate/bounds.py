"""Replays the proof that no policy does better."""

from __future__ import annotations

import math
from typing import Any

from rgu_opt.certificate.fields import Field, Rejected, Uncheckable
from rgu_opt.certificate.setting import Setting
from rgu_opt.certificate.steps import Cost
from rgu_opt.certificate.tree import TreeReplay
from rgu_opt.model.arrays import EPSILON
from rgu_opt.utility.linear import Linear


def bounded(setting: Setting, proof: Field) -> Any:
    """Infinite if it proves that no policy meets the constraints."""
    kind = proof["kind"].one_of("lagrangian", "tree", "solver")
    if kind == "solver":
        raise Uncheckable("a bound that rests on an outside solver's word")
    if kind == "lagrangian":
        return _lagrangian(setting, proof)
    replay = TreeReplay(Setting(setting.instance.spelt_out, setting.exact), proof)
    bound = replay.bound()
    setting.largest = max(setting.largest, replay.size)
    return bound


def _lagrangian(setting: Setting, proof: Field) -> Any:
    instance, convert = setting.instance, setting.convert
    parts, scale = [setting.cost(Linear.flat(instance.model))], 0
    for tangent in proof["tangents"]:
        goal, weight = tangent["goal"].index(len(instance.goals)), tangent["weight"].number()
        if weight < 0:
            raise Rejected("a goal has a negative weight")
        function, allowed = (
            setting.function(goal),
            convert(instance.goals[goal].allowed * (goal > 0)),
        )
        own = setting.cost(function.tangent(tangent["contact"].numbers(function.contact_size)))
        own = own._replace(constant=own.constant - allowed)
        parts.append(Cost(*(convert(weight) * part for part in own)))
        scale += convert(weight) * (goal == 0)
    # The tangents may cancel in their sum.
    rate = 0 if setting.exact else EPSILON * max(len(parts) - 2, 0) / 2
    row, entry, entropy, constant = (
        sum(terms) - rate * sum(map(abs, terms)) for terms in zip(*parts, strict=True)
    )
    cost, values = Cost(row, entry, float(entropy), constant), setting.values(proof["values"])
    fields = proof["kernels"]
    if instance.deterministic and len(list(fields)) == 1:
        setting = Setting(instance, setting.exact, rows_alone=True)
    count = instance.model.most_actions if instance.deterministic and len(list(fields)) > 1 else 1
    kernels = list(map(setting.kernel, fields.items(count)))
    floor = setting.floor(cost, kernels, values, instance.deterministic).bound
    if 0 < scale < 1e-100:
        raise Rejected("the objective's weight is too small to divide by")
    if scale > 0:
        return floor / scale
    return math.inf if floor > 0 else -math.inf
