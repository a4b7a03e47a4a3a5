"""The fields of a reduced model's states, which are copies of the user's by period and by event."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.model.identity import Numbering, is_compound
from rgu_opt.model.labels import unused_name
from rgu_opt.model.mdp import Model
from rgu_opt.policies.policy import period_key
from rgu_opt.support.arrays import Bools, Ints, first_true
from rgu_opt.support.errors import InputError, suggestion


def numbered(keys: Sequence[Ints]) -> Ints:
    """Each combination of the keys gets a number, in their order."""
    found = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        distinct, place = np.unique(key, return_inverse=True)
        found = np.unique(found * len(distinct) + place, return_inverse=True)[1]
    return found


def past_of(model: Model) -> Ints:
    """Return, for each state, one bit for each event that has happened before it."""
    if model.past is not None:
        return model.past
    return (
        np.zeros(model.state_count, np.int64)
        if model.origin is None
        else model.origin.per_state(past_of)
    )


class StateFields:
    """Looks up the user's fields, the period and the events of a reduced model's states."""

    def __init__(self, model: Model, stated: Model) -> None:
        """`stated` is the user's model."""
        self._model, self.choosing = model, np.diff(model.state_start) > 1
        self._states, stated_fields = stated.states, dict(stated.states.fields)
        self._state, self._period = (
            unused_name(name, stated_fields) for name in ("state", "period")
        )
        named = {self._state: stated.states.natural} | stated_fields
        # Per field: its values, and each state's place among them.
        self._fields = {
            name: (list(values), model.original_state) for name, values in named.items()
        }
        if isinstance(criterion := model.criterion, Horizon):
            labels = [*map(period_key, stated.period_labels), None]
            self._fields[self._period] = labels, np.asarray(criterion.period)

    def _field(self, name: str) -> tuple[list[Any], Ints]:
        if name not in self._fields:
            state = self._model.states[int(self.choosing.argmax())]
            cure = "Set a horizon." if name == "period" else suggestion(name, self._fields)
            raise InputError(
                f"state {state!r} has no field {name!r}, and nor has any other. {cure}"
            )
        return self._fields[name]

    def value(self, name: str, state: int) -> Any:
        values, place = self._field(name)
        return values[place[state]]

    def known(self, names: Iterable[str]) -> Bools:
        """The states that have all these fields. Those with a choice must."""
        known = np.ones(len(self.choosing), dtype=bool)
        for name in names:
            values, place = self._field(name)
            if name != self._state:
                known &= np.array([value is not None for value in values])[place]
            if (state := first_true(self.choosing & ~known)) is not None:
                raise InputError(
                    f"state {self._model.states[state]!r} has a choice of actions, but no value "
                    f"of the field {name!r}. Give it one."
                )
        return known

    def codes(self, name: str) -> Ints:
        values, place = self._field(name)
        return np.array(list(map(Numbering(), values)))[place]

    def ranks(self, name: str) -> Ints:
        """Of a field of numbers. Periods are in their own order, whatever their labels."""
        values, place = self._field(name)
        if name == self._period:
            return place
        numbers = np.array([isinstance(value, Real | np.bool_) for value in values])
        if (state := first_true(self.choosing & ~numbers[place])) is not None:
            raise InputError(
                f"the {name} of state {self._model.states[state]!r} is "
                f"{self.value(name, state)!r}, which has no order. Use a field of numbers."
            )
        values = [
            float(value) if known else -np.inf for value, known in zip(values, numbers, strict=True)
        ]
        return np.unique(values, return_inverse=True)[1][place]

    def other_names(self, names: Iterable[str]) -> list[str]:
        """The state fixes all fields but the period, so neither is held equal beside the other."""
        names = {*names}
        hidden = self._fields.keys() - {self._period} if self._state in names else {self._state}
        if names == {self._period} and len(self._fields) == 2:
            hidden = set()
        return [name for name in self._fields if name not in names | hidden]

    def kinds(self, names: Iterable[str]) -> list[str]:
        """Each of the user's states' type, where types differ and `names` leave the state open."""
        objects = () if self._state in names else self._states.objects
        kinds = [type(label).__name__ if is_compound(label) else "" for label in objects]
        return kinds if len(set(kinds) - {""}) > 1 else [""] * len(self._states)

    def others(self, names: Iterable[str]) -> list[Ints]:
        """The codes of all that a policy may depend on beside these fields."""
        kinds = np.unique(self.kinds(names), return_inverse=True)[1][self._model.original_state]
        return [*map(self.codes, self.other_names(names)), self.past, kinds]

    @property
    def past(self) -> Ints:
        """One bit for each event that has happened."""
        return past_of(self._model)
