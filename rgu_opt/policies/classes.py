"""Classes of policies that people can deploy, as the user states them."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.model.identity import label_of
from rgu_opt.model.mdp import Model
from rgu_opt.model.user_functions import is_function, takes_period
from rgu_opt.policies.space import Chains, PolicySpace
from rgu_opt.policies.state_fields import StateFields, numbered
from rgu_opt.support.arrays import Floats, Ints, first_true, maxima, offsets, sums
from rgu_opt.support.errors import InputError, listing, located, warn
from rgu_opt.support.hashing import digest_of

MOST_MEMBERS, MOST_DECISIONS = 10_000, 5_000_000  # of a family; and those times its states


class PolicyClass(ABC):
    """The base of `Monotone`, `Tied`, `Family` and `Adaptive`."""

    _deterministic = False

    @abstractmethod
    def _space(
        self, model: Model, fields: StateFields, weights: Callable[[Any], Floats]
    ) -> PolicySpace:
        """`model` is the reduced one, and `weights` puts any policy on its rows."""


def space_of(
    policies: PolicyClass, model: Model, stated: Model, weights: Callable[[Any], Floats]
) -> tuple[PolicySpace, bool]:
    """Bind a class to the reduced model, and say whether its policies are all deterministic."""
    with located(type(policies).__name__):
        return policies._space(model, StateFields(model, stated), weights), policies._deterministic


def _names(given: Any, role: str) -> tuple[Any, ...]:
    if isinstance(given, set | frozenset | Mapping) and role == "order":
        raise InputError('the order must be a list of actions, as in ["wait", "start"].')
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if len(set(texts := list(map(label_of, names)))) < len(names):
        raise InputError(f"{role} lists {max(texts, key=texts.count)!r} twice. Keep one.")
    return names


def _grouped(model: Model, keys: list[Ints], bound: Any, rank: Ints) -> PolicySpace:
    """The `bound` states whose keys agree are a group. Each row has a rank, to order options by."""
    states = np.arange(model.state_count)
    group = numbered([np.where(bound, -1, states), *(key * bound for key in keys)])
    first = np.unique(group, return_index=True)[1]
    group = np.argsort(np.argsort(first))[group]
    option = numbered([group[model.row_state], rank])
    row = np.unique(option, return_index=True)[1]
    common = np.bincount(option) == np.bincount(group)[group[model.row_state[row]]]
    option = np.where(common[option], np.cumsum(common)[option] - 1, -1)
    if (state := first_true(maxima(option, model.state_start) < 0)) is not None:
        others = [model.states[member] for member in np.flatnonzero(group == group[state])]
        raise InputError(
            f"the class holds no policy: the states {listing(others, 4)} must choose alike, and "
            "no action is allowed in all of them. Tell them apart by another field."
        )
    start = offsets(np.bincount(group[model.row_state[row[common]]]))
    return PolicySpace(model.state_start, group, start, option, rank[row[common]])


@dataclass(frozen=True)
class Tied(PolicyClass):
    """The policies that choose alike wherever the fields `by` agree. They may randomise.

    `period` and `state` count as fields. An action that is nowhere one of several, such as a forced
    "stay", ties nothing.
    """

    by: Iterable[str] | str

    def __post_init__(self) -> None:
        object.__setattr__(self, "by", tuple(map(str, _names(self.by, "by"))))

    def _space(
        self, model: Model, fields: StateFields, weights: Callable[[Any], Floats]
    ) -> PolicySpace:
        chosen = np.isin(model.row_action, model.row_action[fields.choosing[model.row_state]])
        bound = (sums(1 * chosen, model.state_start) > 0) & model.deciding & fields.known(self.by)
        space = _grouped(model, [fields.codes(name) for name in self.by], bound, model.row_action)
        return replace(space, settings={"kind": "tied", "by": list(self.by)})


@dataclass(frozen=True)
class Monotone(PolicyClass):
    """The deterministic policies whose action follows some fields, all others being equal.

    `order` lists the actions from the lowest to the highest. The action never falls as a field in
    `increasing` rises, and never rises as one in `decreasing` does. `period` and `state` count as
    fields. A state with one action is exempt if `order` leaves that out.
    """

    order: Iterable[Any]
    increasing: Iterable[str] | str = ()
    decreasing: Iterable[str] | str = ()
    _deterministic = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", _names(self.order, "order"))
        for name in ("increasing", "decreasing"):
            object.__setattr__(self, name, tuple(map(str, _names(getattr(self, name), name))))
        if not _names([*self.increasing, *self.decreasing], "the class"):
            raise InputError('name a field that the action follows, as in increasing=["age"].')

    def _space(
        self, model: Model, fields: StateFields, weights: Callable[[Any], Floats]
    ) -> PolicySpace:
        with located("order"):
            actions = list(map(model.actions.index, self.order))
        rank = np.full(len(model.actions), -1)
        rank[actions] = np.arange(len(actions))
        rank = rank[model.row_action]
        if (row := first_true((rank < 0) & fields.choosing[model.row_state])) is not None:
            raise InputError(f"{model.name_row(row)} is missing from the order. Add the action.")
        signs = dict.fromkeys(self.increasing, 1) | dict.fromkeys(self.decreasing, -1)
        bound = (rank[model.state_start[:-1]] >= 0) & model.deciding & fields.known(signs)
        keys = [sign * fields.ranks(name) for name, sign in signs.items()] + fields.others(signs)
        space = _grouped(model, keys, bound, np.maximum(rank, 0))
        states = np.unique(space.group, return_index=True)[1]
        states, chains = states[bound[states]], []
        for place, (name, key) in enumerate(zip(signs, keys, strict=False)):
            chain = numbered(
                [0 * states, *(key[states] for key in keys[:place] + keys[place + 1 :])]
            )
            order = np.lexsort((key[states], chain))
            if len(set(chain)) == len(chain) and len(set(key[states])) > 1:
                held = [other for other in (*signs, *fields.other_names(signs)) if other != name]
                warn(
                    f"no two states differ in {name} alone, so it orders nothing: the action "
                    f"follows a field while the others ({listing(held, 6)}) are equal. Drop each "
                    f"field that is fixed by {name}, such as a label, from the model."
                )
            chains.append(Chains(space.group[states[order]], chain[order]))
        settings = {"kind": "monotone", "order": [model.actions[action] for action in actions]}
        settings |= {"increasing": list(self.increasing), "decreasing": list(self.decreasing)}
        space = replace(space, chains=tuple(chains), settings=settings)
        if (empty := first_true(sums(1 * space.cells.allowed, space.start) == 0)) is not None:
            raise InputError(
                f"the class holds no policy: no action of state "
                f"{model.states[int(np.argmax(space.group == empty))]!r} fits those that the "
                "states before and after it allow. Check the order, and the fields' directions."
            )
        return space


class Family(PolicyClass):
    """The policies `rule(state, **parameters)`, for each combination of the parameters' values.

    For example `Family(lambda stock, level: max(level - stock, 0), level=range(30))`. The rule
    returns an action, or {action: probability}. It may also take the `period`. A family has at most
    10,000 members, and 5 million pairs of a member and a state.
    """

    def __init__(self, rule: Callable[..., Any], /, **parameters: Iterable[Any]) -> None:
        if not is_function(rule):
            raise InputError("a Family needs a rule: a function of the state and the parameters.")
        if not parameters or "period" in parameters:
            raise InputError(
                "give each parameter's values, as in level=range(30); not the period's."
            )
        self._rule, self._grid = rule, dict[str, list[Any]]()
        for name, values in parameters.items():
            listed = values if isinstance(values, Iterable) and not isinstance(values, str) else ()
            self._grid[name] = list(itertools.islice(listed, MOST_MEMBERS + 1))  # it may be endless
            if not self._grid[name]:
                raise InputError(f"{name} cannot be {values!r}. Give its values, as in range(30).")
        if len(self) > MOST_MEMBERS:
            raise InputError(
                f"the family has over {MOST_MEMBERS:,} members, which is the limit. Use a coarser "
                "grid, and then a finer one around the best member."
            )

    def __len__(self) -> int:
        return math.prod(map(len, self._grid.values()))

    def __repr__(self) -> str:
        return f"Family({len(self):,} members, over {', '.join(self._grid)})"

    def _space(
        self, model: Model, fields: StateFields, weights: Callable[[Any], Floats]
    ) -> PolicySpace:
        return self._listed(model.state_start, weights)

    def _listed(self, state_start: Ints, weights: Callable[[Any], Floats]) -> PolicySpace:
        if len(self) * (count := len(state_start) - 1) > MOST_DECISIONS:
            raise InputError(
                f"{len(self):,} members of {count:,} states pass the limit of "
                f"{MOST_DECISIONS:,} decisions. Use a coarser grid."
            )
        members, rule = [], self._rule
        for chosen in combinations(self._grid):
            with located(", ".join(f"{name}={label_of(value)}" for name, value in chosen.items())):
                members.append(sparse.csr_array(weights(_with_parameters(rule, chosen))[None]))
        space = listed_space(state_start, sparse.vstack(members, format="csr"), members_of(self)[1])
        return replace(space, parameters=self._grid)


@dataclass(frozen=True)
class Adaptive(PolicyClass):
    """All policies, with any memory of the run. The one returned remembers its remaining budget.

    It needs a rectangular set, and goals that are linear or maxima of linear terms.
    """

    def _space(
        self, model: Model, fields: StateFields, weights: Callable[[Any], Floats]
    ) -> PolicySpace:
        return PolicySpace.whole(model.state_start)


def family_space(
    family: Family, state_start: Ints, weights: Callable[[Any], Floats]
) -> PolicySpace:
    """List a family's members, where a policy has the rows of one period after another."""
    with located("Family"):
        return family._listed(state_start, weights)


def member_rule(family: Family, parameters: dict[str, Any]) -> Callable[..., Any]:
    """One member of a family, as a policy function."""
    return _with_parameters(family._rule, parameters)


def _with_parameters(rule: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    if takes_period(rule):
        return lambda state, period: rule(state, period=period, **parameters)
    return partial(rule, **parameters)


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    value = value.item() if isinstance(value, np.generic) else value
    plain = isinstance(value, int | str | None) or (
        isinstance(value, float) and math.isfinite(value)
    )
    return value if plain else label_of(value)


def combinations(grid: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """List every combination of the parameters' values, in the order of a family's members."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def listed_space(state_start: Ints, members: Any, grid: dict[str, list[Any]]) -> PolicySpace:
    """Return the class whose only policies are the rows of `members`."""
    arrays = [
        np.asarray(array, dtype=float) for array in (members.indptr, members.indices, members.data)
    ]
    settings = {"kind": "family", "parameters": grid, "members": digest_of(arrays)}
    return replace(PolicySpace.whole(state_start), members=members, settings=settings)


def class_from(settings: Mapping[str, Any]) -> PolicyClass:
    """Build the class that a model file or a result states."""
    given = dict(settings)
    keys = {"monotone": ("order", "increasing", "decreasing"), "tied": ("by",), "adaptive": ()}
    if (kind := str(given.pop("kind", "")).lower()) not in keys:
        cure = "A family has a rule, so it is written in Python." * (kind == "family")
        raise InputError(
            f"kind cannot be {kind!r}. {cure or 'Write ' + ' or '.join(map(repr, keys)) + '.'}"
        )
    if keys[kind] and keys[kind][0] not in given:
        raise InputError(f"the kind {kind!r} needs {keys[kind][0]}. Add it.")
    for key in given.keys() - set(keys[kind]):
        raise InputError(f"the kind {kind!r} takes no {key}. Remove it.")
    return {"monotone": Monotone, "tied": Tied, "adaptive": Adaptive}[kind](**given)


def class_words(settings: Mapping[str, Any]) -> str:
    """Which policies it holds, to follow "among"."""
    if settings["kind"] == "family":
        count = math.prod(map(len, settings["parameters"].values()))
        return f"the {count:,} members of a family over {', '.join(settings['parameters'])}"
    if settings["kind"] == "tied":
        return f"policies that depend on {' and '.join(settings['by']) or 'nothing'} alone"
    ways = (("rises", "increasing"), ("falls", "decreasing"))
    follows = [f"{verb} with {' and '.join(settings[key])}" for verb, key in ways if settings[key]]
    return f"policies whose action {', and '.join(follows)}"


def members_of(family: Family) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """Return a family's parameters as the user gave them, and as JSON can hold them."""
    return family._grid, {name: list(map(_plain, values)) for name, values in family._grid.items()}
