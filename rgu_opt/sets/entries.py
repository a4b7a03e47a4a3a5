"""One state's probabilities, by label."""

from collections import defaultdict

from rgu_opt.model.identity import label_of
from rgu_opt.model.mdp import Model
from rgu_opt.support.errors import InputError, suggestion

# (action, next state). A third part counts from 1 among repeated outcomes of that transition.
Key = tuple[str, ...]


class Entries:
    """Finds the places of one state's probabilities, from actions and next states."""

    def __init__(self, model: Model, state: int) -> None:
        self._model, self._state = model, state
        entries = model.entries_of(state)
        self.size = entries.stop - entries.start
        self.places: dict[Key, list[int]] = defaultdict(list)
        rows, successors = model.entry_row[entries].tolist(), model.successor[entries].tolist()
        for place, (row, successor) in enumerate(zip(rows, successors, strict=True)):
            self.places[model.action_of(row), model.states[successor]].append(place)

    def keys(self) -> list[Key]:
        """One for each entry, in order."""
        named = {
            place: pair if len(places) == 1 else (*pair, str(count))
            for pair, places in self.places.items()
            for count, place in enumerate(places, 1)
        }
        return [named[place] for place in range(self.size)]

    def of_action(self, action: object) -> range:
        model = self._model
        row = model.row_of(self._state, action) - model.state_start[self._state]
        return range(*model.local_start(self._state)[row : row + 2])

    def find(self, key: tuple[object, ...]) -> list[int]:
        """The entries whose sum `key` names."""
        if len(key) not in (2, 3):
            raise InputError(f"{key!r} names no probability. Write (action, next_state).")
        action, target, *outcome = map(label_of, key)
        if (action, target) not in self.places:
            row = self._model.row_of(self._state, action)
            hint = "List it in the transition table, with probability 0 if need be."
            if self._model.states.find(target) is None:
                hint = suggestion(target, self._model.states)
            raise InputError(f"{self._model.name_row(row)} has no successor {target!r}. {hint}")
        places = self.places[action, target]
        numbered = {str(count): [place] for count, place in enumerate(places, 1)}
        if outcome and outcome[0] not in numbered:
            raise InputError(f"{key!r} has no such outcome. Count from 1 to {len(places)}.")
        return numbered[outcome[0]] if outcome else places
