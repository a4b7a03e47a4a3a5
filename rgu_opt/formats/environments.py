"""Gymnasium's tabular environments."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.formats.columns import check_signal_names
from rgu_opt.formats.transitions import model_from_table
from rgu_opt.model.checks import Initial
from rgu_opt.model.identity import label_of
from rgu_opt.model.mdp import Model
from rgu_opt.support.deferred import pd
from rgu_opt.support.digraph import reached_from
from rgu_opt.support.errors import InputError, needing, quietly, warn

Outcome = Callable[[int, int, int, float, bool], float]

# Wrappers that leave the moves and the rewards alone, and those whose reward is a plain function.
_NEUTRAL = "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Record", "Render", "HumanRendering"
_OF_THE_REWARD = "TransformReward", "ClipReward"
_NEGLIGIBLE = 0.01  # of the discount's weight on what comes after the time limit


class Environment(NamedTuple):
    transitions: pd.DataFrame
    start: dict[int, float] | None
    time_limit: int | None  # the steps after which a `TimeLimit` cuts an episode short


def model_from_environment(
    environment: Any,
    signals: Mapping[str, Outcome],
    discount: float | None,
    horizon: int | None,
    initial: Initial,
    final: Any,
) -> Model:
    """Build the model of an environment, its id or its bare table."""
    table, start, limit = _environment_table(environment, signals)
    horizon = limit if horizon is None and discount is None else horizon
    if initial is None and isinstance(environment, Mapping | list):
        start = {table.state[0]: 1.0}
        warn(f"a bare table has no start, so it begins in state {table.state[0]}. Give initial.")
    initial = start if initial is None else initial
    read = partial(model_from_table, discount=discount, horizon=horizon, initial=initial)
    with quietly():
        ends = _end_states(table, read(table))
    # An environment may list rewards for an end state, which no run collects.
    paid = table.copy()
    paid.loc[table.state.map(label_of).isin(ends), ["reward", *signals]] = 0
    model = read(paid, terminal=ends, final=final)
    if ends:
        joined = partial(read, table, final=copy.deepcopy(final))
        model = model.each_stage(partial(replace, released_form=joined))
    note = _time_limit_note(limit, model.discount, model.horizon)
    return model if note is None else model.with_note(note)


def _time_limit_note(limit: int | None, discount: float, horizon: int | None) -> str | None:
    """Return a warning's text if the model's runs go on after the environment's would stop."""
    if limit is None or (horizon is not None and horizon <= limit):
        return None
    note = f"the environment cuts an episode short after {limit:,} steps, and this model does not"
    if discount**limit > _NEGLIGIBLE:
        warn(f"{note}. To heed that, give horizon={limit}; to drop it, give env.unwrapped.")
    return note


def _environment_table(environment: Any, signals: Mapping[str, Outcome]) -> Environment:
    """What an environment, its id or its bare table says."""
    check_signal_names(signals)
    if isinstance(environment, str):
        with needing("gym"):
            import gymnasium
        try:
            environment = gymnasium.make(environment)
        except gymnasium.error.Error as error:
            raise InputError(f"gymnasium cannot make {environment!r}: {error}") from None
    (inner, rewarding), limit = _with_table(environment), _time_limit(environment)
    table = inner if isinstance(inner, Mapping | Sequence) else getattr(inner, "P", None)
    if not isinstance(table, Mapping | Sequence):
        raise InputError(
            "the environment has no table P[state][action]. Use a tabular one, such as "
            "FrozenLake-v1, or log its transitions and use fit."
        )
    inner = getattr(inner, "unwrapped", inner)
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
        for s, a, (p, t, paid, done) in _outcomes(table)
        for r in [reduce(lambda amount, wrapper: wrapper.reward(amount), rewarding[::-1], paid)]
    ]
    if not lines:
        raise InputError("the table P has no outcomes. List some under P[state][action].")
    start = getattr(inner, "initial_state_distrib", None)
    initial = None if start is None else {int(s): float(start[s]) for s in np.flatnonzero(start)}
    return Environment(pd.DataFrame(lines), initial, limit)


def _end_states(transitions: pd.DataFrame, model: Model) -> list[Any]:
    """List the states in which runs end, and in which none can start or go on."""
    origin, target = (
        np.array([model.states.index(state) for state in transitions[name]])
        for name in ("state", "next_state")
    )
    ending = transitions["terminated"].to_numpy()
    is_live = reached_from(model.initial > 0, origin[~ending], target[~ending])
    ends = np.unique(target[ending & is_live[origin] & ~is_live[target]])
    return [model.states[end] for end in ends.tolist()]


def _time_limit(environment: Any) -> int | None:
    limits = []
    while hasattr(environment, "env"):
        if type(environment).__name__ == "TimeLimit":
            limits.append(vars(environment)["_max_episode_steps"])  # a bare one has no `spec`
        environment = environment.env
    return min(limits, default=None)


def _with_table(environment: Any) -> tuple[Any, list[Any]]:
    """The outermost layer that has a table, and the wrappers around it that change the reward."""
    rewarding = []
    while (
        hasattr(environment, "env")
        and "P" not in vars(environment)
        and not hasattr(type(environment), "P")
    ):
        if (name := type(environment).__name__) in _OF_THE_REWARD:
            rewarding.append(environment)
        elif not name.startswith(_NEUTRAL):
            warn(
                f"the wrapper {name} is ignored, as only the table P inside it is read. If it "
                "changes moves or rewards, give it a table P of its own, or use signals=."
            )
        environment = environment.env
    inner = getattr(environment, "unwrapped", environment)
    return environment if hasattr(environment, "P") else inner, rewarding


def _items(given: Any, place: str) -> Any:
    if not isinstance(given, Mapping | Sequence) or isinstance(given, str):
        raise InputError(f"{place} is {given!r:.60}. Give P[state][action] as a list of outcomes.")
    return given.items() if isinstance(given, Mapping) else enumerate(given)


def _outcomes(table: Any) -> Iterator[tuple[Any, Any, tuple[Any, ...]]]:
    for state, actions in _items(table, "P"):
        for action, outcomes in _items(actions, f"P[{state!r}]"):
            for _, outcome in _items(outcomes, place := f"P[{state!r}][{action!r}]"):
                if not isinstance(outcome, tuple | list) or len(outcome) not in (3, 4):
                    raise InputError(
                        f"{place} has the outcome {outcome!r:.60}. Write (probability, next_state, "
                        "reward, terminated), where the last may be left out."
                    )
                yield state, action, (*outcome, False)[:4]
