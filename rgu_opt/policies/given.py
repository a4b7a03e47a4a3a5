"""A policy that the user gives, as one probability per row."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.build.from_lines import END, STAY
from rgu_opt.model.identity import Numbering, is_compound, is_mapping, label_of
from rgu_opt.model.mdp import Model
from rgu_opt.model.user_functions import is_function, takes_period
from rgu_opt.policies.event_copies import event_bits, label_in_force, state_and_past
from rgu_opt.policies.policy import (
    Policy,
    PolicyByPeriod,
    find_period,
    period_key,
    policy_record,
    stages_of,
)
from rgu_opt.support.arrays import Floats, Ints, first_true, normalised, offsets, runs, spread, sums
from rgu_opt.support.errors import InputError, listing, located, warn


def in_each_period(model: Model, policy: Any) -> list[Any]:
    """Return the policy of each period. One that names no period holds in all."""
    labels = model.period_labels
    if isinstance(policy, PolicyByPeriod):
        policy = policy.periods
    elif takes_period(policy):
        return [partial(policy, period=period_key(label)) for label in labels]
    elif not is_mapping(policy):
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
    elif not any(_is_by_state(entry) for _, entry in policy.items()):
        return [policy] * len(labels)
    found = {find_period(model, period): entry for period, entry in policy.items()}
    if missing := [label for label in labels if label not in found]:
        raise InputError(f"the policy has nothing for period {listing(missing)}. Give each one.")
    return [found[label] for label in labels]


def _is_by_state(choice: Any) -> bool:
    """A mixture of actions holds numbers, where a policy holds mixtures or labels."""
    return is_mapping(choice) and any(not isinstance(v, Real) for _, v in choice.items())


def _are_policies(model: Model, items: list[Any]) -> bool:
    """Whether each item is a whole policy, and not one state's part of a single one."""
    if not all(isinstance(item, Iterable) and not isinstance(item, str) for item in items):
        return False
    if all(is_compound(item) and model.actions.find(item) is not None for item in items):
        return False
    if is_mapping(items[0]) or not isinstance(next(iter(items[0]), ""), Real):
        return True
    table = checks.float_array(items, "a policy that is no mapping or table")
    mixtures = table.shape == (model.original.shown_count, len(model.actions))
    mixtures = mixtures and np.allclose(table.sum(axis=1), 1)
    if mixtures and table.shape[1] == len(table) > 1 and not (table % 1).any():
        warn(
            "the policy is read as probabilities by state and action. If it has an action number "
            "for each period and state, give {(period, state): action}."
        )
    return not mixtures


def policy_weights(model: Model, policy: Any) -> Floats:
    """One probability per row, period by period, from a `Policy`, a mapping, a function or an
    array.
    """
    if model.horizon is not None:
        parts = zip(
            model.period_labels, model.by_period, in_each_period(model, policy), strict=True
        )
        each: list[Floats] = []
        last: tuple[Any, Any] = None, None
        for label, stage, stage_policy in parts:
            with located(f"period {label}"):
                is_repeat = stage is last[0] and _is_same_record(stage_policy, last[1])
                each.append(each[-1] if is_repeat else policy_weights(stage, stage_policy))
            last = stage, stage_policy
        return np.concatenate(each)
    if isinstance(policy, PolicyByPeriod):
        raise InputError("the policy depends on the period, and the model has no horizon. Set one.")
    if isinstance(policy, Policy):
        ((_, stage_policy, weights),) = stages_of(policy)
        if stage_policy.state_start is model.state_start:
            return weights.copy()
        if _same_rows(stage_policy.original, model.original):
            return _among_other_events(stage_policy, weights, model)
        policy = policy_record(policy)
    if is_function(policy):
        policy = _as_record(model, _asked(model.original, policy))
    if is_mapping(policy):
        return checked_weights(model, _from_mapping(model, policy))
    if isinstance(policy, str) or not isinstance(policy, Iterable):
        raise InputError(
            f"a policy cannot be of type {type(policy).__name__}. Give a solution's .policy, "
            "{state: action}, {state: {action: probability}}, a function, a table or an array."
        )
    items = _with_states_between(model, list(policy))
    counts = model.state_count, model.original.state_count
    own_objects = model.actions.objects and all(
        model.actions.find(item) is not None for item in items
    )
    if len(items) in counts and (own_objects or all(isinstance(item, str) for item in items)):
        return policy_weights(model, dict(zip(model.states, items, strict=False)))
    if len(items) == counts[1] < counts[0] and model.origin is not None:
        return policy_weights(model.original, items)[model.origin.rows]
    weights = _from_array(model, items)
    if model.origin is not None:  # a copy with a row of zeros plays as its original
        stated = spread(sums(weights, model.state_start) != 0, model.state_start)
        weights = np.where(stated, weights, weights[model.origin.rows])
    return checked_weights(model, weights)


def _is_same_record(policy: Any, other: Any) -> bool:
    """Only texts are compared, as Python takes `Buy(1)` and `Sell(1)` for equal."""
    with suppress(ValueError):  # an array has no one truth value
        is_equal = type(policy) is dict and type(other) is dict and policy == other
        return is_equal and (policy is other or (_is_of_texts(policy) and _is_of_texts(other)))
    return False


def _is_of_texts(record: dict[Any, Any]) -> bool:
    if set(map(type, record.values())) != {dict}:
        return False
    return set(map(type, chain(record, chain.from_iterable(record.values())))) == {str}


def _with_states_between(model: Model, items: list[Any]) -> list[Any]:
    """A list by state says nothing of those between substeps. They get their only row."""
    for layout in (model, model.original) if model.substep is not None else ():
        if len(items) == layout.shown_count:
            only: Any = 0
            if all(model.actions.find(item) is not None for item in items):
                only = model.actions.as_given[0]
            elif isinstance(items[0], Iterable):
                only = [0] * len(list(items[0]))
            shown = iter(items)
            return [only if hidden else next(shown) for hidden in layout.between]
    return items


def _same_rows(model: Model, other: Model) -> bool:
    alike = model.states.texts == other.states.texts and model.actions.texts == other.actions.texts
    return (
        alike
        and np.array_equal(model.state_start, other.state_start)
        and np.array_equal(model.row_action, other.row_action)
    )


def _among_other_events(source: Model, weights: Floats, model: Model) -> Floats:
    """Each state plays as its copy with the same past, as far as the policy knows of it."""
    past, first = np.zeros(source.state_count, dtype=np.int64), source.original.state_count
    if source.past is not None:
        named = int(np.bitwise_or.reduce(source.past[first:], initial=0))
        used = {name: bit for bit, name in enumerate(source.events) if named >> bit & 1}
        for bit, ours in zip(used.values(), event_bits(model, list(used)), strict=True):
            past[first:] |= (source.past[first:] >> bit & 1) * ours
    state = label_in_force(model, source.original_state, past)
    return weights[runs(source.state_start[state], np.diff(model.state_start))]


def _asked(model: Model, rule: Any) -> dict[str, Any]:
    """It is not asked where there is one action only."""
    if takes_period(rule) and not isinstance(rule, partial):
        raise InputError("the policy takes a period, and the model has no horizon. Set one.")
    choices = {}
    for state in np.flatnonzero(np.diff(model.state_start) > 1).tolist():
        try:
            choice = rule(model.states.natural[state])
        except Exception as error:
            raise policy_failure(model.states[state], error) from error
        is_vector = isinstance(choice, list) or getattr(choice, "ndim", 0) > 0
        if is_vector and not is_mapping(choice):
            choice = _as_mixture(model, model.states[state], choice)
        choices[model.states[state]] = choice
    return choices


def _as_mixture(model: Model, state: str, vector: Any) -> dict[str, float]:
    """It has a probability for each of the model's actions, in their order."""
    shares = checks.float_array(vector, f"the policy's vector in state {state}").ravel()
    count = len(model.actions) - (model.actions[-1] == STAY)
    if len(shares) not in (count, len(model.actions)):
        raise InputError(
            f"the policy has a list of {len(shares)} for state {state}. Give one action, "
            f"{{action: probability}}, or a probability for each of the {count} actions."
        )
    return {model.actions[place]: share for place, share in enumerate(shares.tolist()) if share}


def policy_failure(state: str, error: Exception) -> InputError:
    """Return the error for a policy function that raised one in this state."""
    miscalled = isinstance(error, TypeError) and "argument" in str(error)
    return InputError(
        f"the policy failed in state {state}: {type(error).__name__}: {error}"
        + ". Write it as rule(state), or rule(state, period) with that name." * miscalled
    )


def _as_record(model: Model, choices: dict[str, Any]) -> dict[str, Any]:
    """In the form that is read fastest, if each choice is one action."""
    try:
        numbers = list(map(distinct := Numbering(), choices.values()))
    except TypeError:  # a mixture
        return choices
    places = zip(distinct.listed, map(model.actions.find, distinct.listed), strict=True)
    mixes = [choice if place is None else {model.actions[place]: 1.0} for choice, place in places]
    return dict(zip(choices, map(mixes.__getitem__, numbers), strict=True))


def checked_weights(model: Model, weights: Floats) -> Floats:
    """States with one action may be left out."""
    weights = checks.checked_masses(weights, "the probability", model.name_row)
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


def weights_by_label(
    model: Model, labels: Any, label: Ints, action: Ints, share: Floats
) -> tuple[Floats, int | None]:
    """Build a policy from lines that each give an action's share under one of the labels.

    The labels are as by `state_and_past`. Also returns a line whose state lacks its action.
    """
    state, past = np.array(labels, dtype=np.int64).reshape(-1, 2).T
    _, first, same = np.unique(past * model.state_count + state, True, True)
    original, width, label = model.original, len(model.actions), same[label]
    state, past = state[first], past[first]
    keys, wanted = original.row_state * width + original.row_action, state[label] * width + action
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    live = ~original.terminal[state[label]]
    if (bad := first_true(live & ((keys[rows] != wanted) | (action < 0)))) is not None:
        return np.empty(0), bad
    start = offsets(np.diff(original.state_start)[state])
    places = (start[label] + rows - original.state_start[state[label]])[live]
    by_label = np.bincount(places, share[live], start[-1] + model.most_actions)
    return by_label[
        runs(start[label_in_force(model, state, past)], np.diff(model.state_start))
    ], None


def _from_mapping(model: Model, policy: Any) -> Floats:
    keys, mixes = _keys_and_mixes(policy)
    if (places := model.original.states.places(keys)) is None:
        labels: Any = [state_and_past(model, key) for key in keys]
    else:
        labels = np.c_[places, 0 * places]
    actions = list(chain.from_iterable(mixes))
    if (codes := model.actions.places(actions)) is None:
        found = map(model.actions.find, actions)
        codes = np.array([-1 if place is None else place for place in found], dtype=np.int64)
    label = np.repeat(np.arange(len(keys)), list(map(len, mixes)))
    shares = list(chain.from_iterable(map(dict.values, mixes)))
    for line in () if set(map(type, shares)) <= {float} else range(len(shares)):
        place = f"state {label_of(keys[label[line]])!r}, action {label_of(actions[line])!r}"
        checks.number(shares[line], f"the probability of {place}")
    weights, bad = weights_by_label(model, labels, label, codes, np.array(shares, dtype=float))
    if bad is not None:
        model.row_of(labels[label[bad]][0], actions[bad])  # raises, naming the state's own actions
    return weights


def _keys_and_mixes(policy: Any) -> tuple[list[Any], list[dict[Any, Any]]]:
    if type(policy) is dict and set(map(type, policy.values())) <= {dict}:
        return list(policy), list(policy.values())
    keys, mixes = [], []
    for key, choice in policy.items():
        if isinstance(choice, list | set | np.ndarray):
            raise InputError(
                f"the policy has a list for state {label_of(key)!r}. "
                "Give one action, or {action: probability}."
            )
        keys.append(key)
        mixes.append(dict(choice.items()) if is_mapping(choice) else {choice: 1.0})
    return keys, mixes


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
    users_shape = shape[0] - (model.states[-1] == END), shape[1] - (model.actions[-1] == STAY)
    if array.ndim == 2 and array.size == users_shape[0] and array.shape not in (users_shape, shape):
        array = array.ravel()  # a map of action numbers
    if array.shape[:1] == users_shape[:1] and array.shape[1:] in ((), users_shape[1:], shape[1:]):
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
