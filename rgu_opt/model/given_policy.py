"""A policy that the user gives, as one probability per row."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from rgu_opt.errors import InputError, listing, located
from rgu_opt.model import checks
from rgu_opt.model.arrays import Floats, first_true, normalised, runs, spread, sums
from rgu_opt.model.from_lines import END, STAY
from rgu_opt.model.mdp import Model
from rgu_opt.model.policy import Policy, PolicyByPeriod, find_period, period_key, stages_of
from rgu_opt.model.user_functions import is_function, takes_period


def _in_each_period(model: Model, policy: Any) -> list[Any]:
    """A policy that names no period holds in all."""
    labels = model.period_labels
    if isinstance(policy, PolicyByPeriod):
        policy = policy.periods
    elif takes_period(policy):
        return [partial(policy, period=period_key(label)) for label in labels]
    elif not hasattr(policy, "items"):
        items = list(policy) if isinstance(policy, Iterable) and not isinstance(policy, str) else []
        if len(items) == len(labels) and _are_policies(model, items):
            return items
        return [items or policy] * len(labels)
    elif all(
        isinstance(k, tuple) and len(k) == 2 and model.states.find(k) is None
        for k, _ in policy.items()
    ):
        nested: dict[Any, dict[Any, Any]] = {}
        for (period, state), choice in policy.items():
            nested.setdefault(period, {})[state] = choice
        policy = nested
    elif not any(_is_by_state(own) for _, own in policy.items()):
        return [policy] * len(labels)
    found = {find_period(model, period): own for period, own in policy.items()}
    if missing := [label for label in labels if label not in found]:
        raise InputError(f"the policy has nothing for period {listing(missing)}. Give each one.")
    return [found[label] for label in labels]


def _is_by_state(choice: Any) -> bool:
    """A mixture of actions holds numbers, where a policy holds mixtures or labels."""
    return hasattr(choice, "items") and any(not isinstance(v, Real) for _, v in choice.items())


def _are_policies(model: Model, items: list[Any]) -> bool:
    """Whether each item is a whole policy, and not one state's part of a single one."""
    if not all(isinstance(item, Iterable) and not isinstance(item, str) for item in items):
        return False
    if hasattr(items[0], "items") or isinstance(next(iter(items[0]), ""), Iterable):
        return True
    table = checks.float_array(items, "a policy that is no mapping or table")
    mixtures = table.shape == (model.original.state_count, len(model.actions))
    return not (mixtures and np.allclose(table.sum(axis=1), 1))


def policy_weights(model: Model, policy: Any) -> Floats:
    """One probability per row, period by period, from a `Policy`, a mapping, a function or an
    array.
    """
    if model.horizon is not None:
        parts = zip(
            model.period_labels, model.by_period, _in_each_period(model, policy), strict=True
        )
        each = []
        for label, stage, own in parts:
            with located(f"period {label}"):
                each.append(policy_weights(stage, own))
        return np.concatenate(each)
    if isinstance(policy, PolicyByPeriod):
        raise InputError("the policy depends on the period, and the model has no horizon. Set one.")
    if isinstance(policy, Policy):
        ((_, own, weights),) = stages_of(policy)
        if own.state_start is model.state_start:
            return weights.copy()
        if (
            own.past is not None
            and model.past is not None
            and _same_rows(own.original, model.original)
            and own.events.keys() <= model.events.keys()
        ):
            return _among_more_events(own, weights, model)
    if is_function(policy):
        policy = _as_record(model, _asked(model.original, policy))
    if hasattr(policy, "items"):
        return checked_weights(model, _from_mapping(model, policy))
    if isinstance(policy, str) or not isinstance(policy, Iterable):
        raise InputError(
            f"a policy cannot be of type {type(policy).__name__}. Give a solution's .policy, "
            "{state: action}, {state: {action: probability}}, a function, a table or an array."
        )
    items = list(policy)
    counts = model.state_count, model.original.state_count
    own_objects = model.actions.objects and all(
        model.actions.find(item) is not None for item in items
    )
    if len(items) in counts and (own_objects or all(isinstance(item, str) for item in items)):
        return policy_weights(model, dict(zip(model.states, items, strict=False)))
    if len(items) == counts[1] < counts[0] and model.origin is not None:
        return policy_weights(model.original, items)[model.origin.rows]
    return checked_weights(model, _from_array(model, items))


def _same_rows(model: Model, other: Model) -> bool:
    alike = model.states.texts == other.states.texts and model.actions.texts == other.actions.texts
    return (
        alike
        and np.array_equal(model.state_start, other.state_start)
        and np.array_equal(model.row_action, other.row_action)
    )


def _among_more_events(own: Model, weights: Floats, model: Model) -> Floats:
    """Each state plays as its copy with the same past, as far as the policy knows of it."""
    assert own.past is not None and model.past is not None
    bits = [list(model.events).index(name) for name in own.events]
    known = sum((model.past >> bit & 1) << place for place, bit in enumerate(bits))
    copies = np.tile(np.arange(own.original.state_count), (2 ** len(bits), 1))
    copies[own.past, own.original_state] = np.arange(own.state_count)
    state = copies[known, model.original_state]
    return weights[runs(own.state_start[state], np.diff(model.state_start))]


def _asked(model: Model, rule: Any) -> dict[str, Any]:
    """It is not asked where there is one action only."""
    if takes_period(rule) and not isinstance(rule, partial):
        raise InputError("the policy takes a period, and the model has no horizon. Set one.")
    choices = {}
    for state in np.flatnonzero(np.diff(model.state_start) > 1).tolist():
        try:
            choices[model.states[state]] = rule(model.states.natural[state])
        except Exception as error:
            miscalled = isinstance(error, TypeError) and "argument" in str(error)
            raise InputError(
                f"the policy failed in state {model.states[state]}: {type(error).__name__}: {error}"
                + ". Write it as rule(state), or rule(state, period) with that name." * miscalled
            ) from error
    return choices


def _as_record(model: Model, choices: dict[str, Any]) -> dict[str, Any]:
    """In the form that is read fastest, if each choice is one action."""
    try:
        found = {own: model.actions.find(own) for own in set(choices.values())}
    except TypeError:  # a mixture
        return choices
    mixes = {own: {model.actions[place]: 1.0} for own, place in found.items() if place is not None}
    return {state: mixes.get(own, own) for state, own in choices.items()}


def checked_weights(model: Model, weights: Floats) -> Floats:
    """States with one action may be left out, and so may a state's copies after an event."""
    weights = checks.checked_masses(weights, "the probability", model.name_row)
    if model.origin is not None:
        stated = spread(sums(weights, model.state_start) > 0, model.state_start)
        weights = np.where(stated, weights, weights[model.origin.rows])
    totals = sums(weights, model.state_start)
    unstated = (totals == 0) & (np.diff(model.state_start) == 1)
    totals[unstated | model.terminal] = 1.0
    if (totals == 0).any():
        missing = listing(model.states[state] for state in np.flatnonzero(totals == 0))
        raise InputError(f"the policy has no action for state {missing}. Give each state one.")
    if (bad := first_true(np.abs(totals - 1) > checks.SUM_TOLERANCE)) is not None:
        raise InputError(
            f"the policy's probabilities in state {model.states[bad]!r} sum to "
            f"{totals[bad]:.9g}. Make them sum to 1."
        )
    return normalised(weights, model.state_start)


def _from_record(model: Model, policy: Any) -> Floats | None:
    """Quickly, if it is exactly as a result file has it. Else None."""
    if type(policy) is not dict or set(map(type, policy.values())) != {dict}:
        return None
    mixes, width = policy.values(), len(model.actions)
    shares = list(chain.from_iterable(map(dict.values, mixes)))
    states, actions = model.states.places(policy), model.actions.places(chain.from_iterable(mixes))
    if states is None or actions is None or set(map(type, shares)) != {float}:
        return None
    keys, wanted = (
        model.row_state * width + model.row_action,
        np.repeat(states, list(map(len, mixes))) * width + actions,
    )
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    if (keys[rows] != wanted).any() or model.terminal[states].any():
        return None
    return np.bincount(rows, shares, model.row_count)


def _from_mapping(model: Model, policy: Any) -> Floats:
    if (weights := _from_record(model, policy)) is not None:
        return weights
    weights = np.zeros(model.row_count)
    for label, choice in policy.items():
        state = model.states.index(label)
        if model.terminal[state]:
            continue
        if isinstance(choice, list | set | np.ndarray):
            raise InputError(
                f"the policy has a list for state {model.states[state]!r}. "
                "Give one action, or {action: probability}."
            )
        for action, mass in choice.items() if hasattr(choice, "items") else [(choice, 1.0)]:
            row = model.row_of(state, action)
            weights[row] += checks.number(mass, f"the probability of {model.name_row(row)}")
    return weights


def _from_action_numbers(model: Model, numbers: Floats) -> Floats:
    positions = np.arange(len(model.actions))
    for number in np.unique(numbers[~model.terminal]):
        if model.actions.find(number) not in (None, number):
            raise InputError(
                f"the policy's action {number:g} is ambiguous: the action with that label is at "
                "another position. Give labels as text, or as {state: action}."
            )
        if number not in positions:
            raise InputError(
                f"the policy has action number {number:g}. Use 0 to {positions[-1]}, or labels."
            )
    return (numbers[:, None] == positions).astype(float)


def _from_array(model: Model, policy: Any) -> Floats:
    array = checks.float_array(policy, "a policy that is no mapping or table")
    shape = model.state_count, len(model.actions)
    # An environment's own policy has nothing for the state and the action that we add.
    own = shape[0] - (model.states[-1] == END), shape[1] - (model.actions[-1] == STAY)
    if array.ndim == 2 and array.size == own[0] and array.shape not in (own, shape):
        array = array.ravel()  # a map of action numbers
    if array.shape[:1] == own[:1] and array.shape[1:] in ((), own[1:], shape[1:]):
        array = np.pad(array, [(0, a - b) for a, b in zip(shape, array.shape, strict=False)])
    if array.shape == shape[:1]:
        array = _from_action_numbers(model, array)
    if array.shape != shape:
        raise InputError(
            f"the policy has shape {array.shape}. Give probabilities of shape {shape}, or "
            f"one action for each of the {shape[0]} states."
        )
    stray = array != 0
    stray[model.row_state, model.row_action] = False
    stray[model.terminal] = False
    for state, action in np.argwhere(stray)[:1]:
        model.row_of(state, model.actions[action])  # raises, naming the state's own actions
    return array[model.row_state, model.row_action]
