"""A user's events and flows in continuous time, as a step whose chances are rates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from rgu_opt.model.formula import Formula
from rgu_opt.model.mdp import FLOW
from rgu_opt.support.errors import InputError

_FORM = 'Give each event as (rate, next_state), or as (rate, next_state, {"cost": ...})'


def step_of_events(
    events: Callable[..., Any], flows: Callable[..., Any] | None
) -> Callable[[Any, Any], list[tuple[Any, ...]]]:
    """Each outcome also carries the flows. An event at a rate of 0 is left out."""

    def step(state: Any, action: Any) -> list[tuple[Any, ...]]:
        flowing = {} if flows is None else flows(state, action)
        if not isinstance(flowing, Mapping):
            raise InputError(f'flows returned {flowing!r:.60}. Return a dict, as in {{"cost": 2}}.')
        carried, outcomes = {FLOW + str(name): rate for name, rate in flowing.items()}, []
        for event in events(state, action) or ():
            if not (isinstance(event, tuple | list) and len(event) in (2, 3)):
                raise InputError(f"an event is {event!r:.80}. {_FORM}.")
            rate, after, paid = event[0], event[1], event[2] if len(event) == 3 else {}
            if not (isinstance(rate, Real | Formula) and isinstance(paid, Mapping)):
                raise InputError(f"an event is {event!r:.80}. {_FORM}.")
            if isinstance(rate, Formula) or rate != 0:
                outcomes.append(
                    (rate if isinstance(rate, Formula) else float(rate), after, {**paid, **carried})
                )
        return outcomes or [(0.0, state, carried)]

    return step
