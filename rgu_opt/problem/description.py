"""A problem in words, and as a result file states it."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgu_opt.policies.classes import (
    class_words,
)
from rgu_opt.problem.instance import Instance


def among_words(instance: Instance) -> str:
    """Name the policies that count. The text is empty if they are the usual, stationary ones."""
    if instance.has_memory:
        return "all policies, with any memory"
    if instance.policy_class is None:
        return "deterministic policies" * instance.deterministic
    settings = instance.policy_class.settings
    return "deterministic " * (instance.deterministic and settings["kind"] == "tied") + class_words(
        settings
    )


def covered_words(instance: Instance) -> str:
    """Name the policies that a bound covers, as a sentence would."""
    if instance.has_memory or instance.policy_class is not None:
        return among_words(instance)
    kind = "deterministic " * instance.deterministic
    knows = ["the period"] * (instance.specification.model.horizon is not None)
    knows += ["the events so far"] * (instance.formulation.policy_model.past is not None)
    if not knows:
        return f"{kind}stationary policies"
    *first, last = "the state", *knows
    return f"{kind}policies that depend on {', '.join(first)} and {last} alone"


def problem_record(instance: Instance) -> dict[str, Any]:
    """Return the problem as a result file states it."""
    model, (objective, *constraints) = instance.specification.model, instance.statement
    verb, expression = objective.split(" ", 1)
    starts = {model.states[s]: float(model.initial[s]) for s in np.flatnonzero(model.initial)}
    whole = instance.specification.kept and instance.specification.kept.whole
    return {
        "states": len(whole.labels) if whole else model.shown_count,
        **(
            {"discount": model.discount}
            if model.time is None
            else {"discount_rate": model.time.discount_rate}
        ),
        **({} if model.horizon is None else {"horizon": model.horizon}),
        "initial": "uniform" if np.ptp(model.initial) == 0 else starts,
        "ambiguity": instance.set_settings,
        **({"nature": "best"} if instance.is_optimistic else {}),
        "rows": whole.row_count if whole else instance.live_row_count,
        verb: expression,
        "subject_to": constraints,
        "deterministic": instance.deterministic,
    } | ({"policy": instance.class_settings} if instance.class_settings else {})
