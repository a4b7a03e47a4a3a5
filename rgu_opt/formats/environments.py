"""Gymnasium's tabular environments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError, needing

Outcome = Callable[[int, int, int, float, bool], float]


def environment_table(environment: Any, signals: Mapping[str, Outcome]) -> tuple[pd.DataFrame, Any]:
    """The transitions, and the start if the environment has one."""
    if isinstance(environment, str):
        with needing("gym"):
            import gymnasium
        try:
            environment = gymnasium.make(environment)
        except gymnasium.error.Error as error:
            raise InputError(f"gymnasium cannot make {environment!r}: {error}") from None
    inner = getattr(environment, "unwrapped", environment)
    if not isinstance(getattr(inner, "P", None), Mapping):
        raise InputError(
            "the environment has no table P[state][action]. Use a tabular one, such as "
            "FrozenLake-v1, or log its transitions and use fit."
        )
    if getattr(inner, "fickle_passenger", False):
        raise InputError("a fickle passenger is not in the environment's table. Turn it off.")
    lines = [
        {
            "state": s,
            "action": a,
            "next_state": t,
            "probability": p,
            "terminated": bool(done),
            "reward": r,
        }
        | {name: float(signal(s, a, t, r, done)) for name, signal in signals.items()}
        for s, actions in inner.P.items()
        for a, outcomes in actions.items()
        for p, t, r, done in outcomes
    ]
    start = getattr(inner, "initial_state_distrib", None)
    initial = None if start is None else {int(s): float(start[s]) for s in np.flatnonzero(start)}
    return pd.DataFrame(lines), initial
