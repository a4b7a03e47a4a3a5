"""Sets made of other sets: their intersection, or a different one in each state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rgu_opt.errors import InputError
from rgu_opt.model.arrays import Bools, Floats, Ints, spread
from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.oracles.compiled.nominal import Nominal
from rgu_opt.oracles.compiled.steps import Response, StageGame
from rgu_opt.oracles.conic.nature import ConicNature, ConstrainedSet
from rgu_opt.sets.base import AmbiguitySet, Multipliers, Nature, described


def _checked(part: object) -> AmbiguitySet:
    if not isinstance(part, AmbiguitySet):
        raise InputError(f"{part!r} is no ambiguity set. Give one, such as L1(0.2).")
    return part


@dataclass(frozen=True, eq=False)
class Intersection(ConstrainedSet):
    parts: tuple[AmbiguitySet, ...]

    @staticmethod
    def of(*sets: AmbiguitySet) -> Intersection:
        nested = (s.parts if isinstance(s, Intersection) else (_checked(s),) for s in sets)
        return Intersection(tuple(part for parts in nested for part in parts))

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        forms = [part._forms(model) for part in self.parts]
        return lambda state: ConeForm.meet([form(state) for form in forms])

    def _follows_support(self) -> bool:
        return all(part._follows_support() for part in self.parts)

    def _holds_nominal(self) -> bool:
        return all(part._holds_nominal() for part in self.parts)

    def _deciding(self) -> list[AmbiguitySet]:
        """The parts that have a say in the support."""
        opinionated = [part for part in self.parts if not part._follows_support()]
        wide = [part for part in self.parts if part._settings()["support"] == "all"]
        return opinionated or wide or list(self.parts)

    def _spare(self, model: Model, every: bool) -> Ints:
        return functools.reduce(np.minimum, (part._spare(model, True) for part in self._deciding()))

    def _settings(self) -> dict[str, Any]:
        wide = all(part._settings()["support"] == "all" for part in self._deciding())
        parts = " & ".join(f"({described(part._settings())})" for part in self.parts)
        shape = {"rectangular": "s", "support": "all" if wide else "listed"}
        return {"set": "intersection", "of": parts, **shape}


@dataclass(frozen=True, eq=False)
class PerState(AmbiguitySet):
    """A set for each listed state, and `default` for the others. None is the nominal kernel."""

    sets: Mapping[Any, AmbiguitySet | None]
    default: AmbiguitySet | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.sets, Mapping):
            raise InputError('PerState takes a mapping, as in PerState({"worn": L1(0.2)}).')
        object.__setattr__(self, "sets", dict(self.sets))
        self._distinct()

    def _distinct(self) -> list[AmbiguitySet | None]:
        given = (self.default, *self.sets.values())
        return list({id(s): None if s is None else _checked(s) for s in given}.values())

    def _follows_support(self) -> bool:
        return all(part is None or part._follows_support() for part in self._distinct())

    def _assigned(self, model: Model) -> tuple[list[AmbiguitySet], Ints]:
        """The sets in use, and each state's place among them."""
        distinct, owner = self._distinct(), np.zeros(model.state_count, dtype=np.int64)
        places = {id(part): place for place, part in enumerate(distinct)}
        for label, part in self.sets.items():
            owner[model.states.index(label)] = places[id(part)]
        used, owner = np.unique(owner, return_inverse=True)
        return [distinct[place] or Nominal() for place in used], owner

    def _spare(self, model: Model, every: bool) -> Ints:
        parts, owner = self._assigned(model)
        spare = np.zeros(model.row_count, dtype=np.int64)
        for place, part in enumerate(parts):
            spare = np.where(owner[model.row_state] == place, part._spare(model, every), spare)
        return spare

    def _forms(self, model: Model) -> Callable[[int], ConeForm]:
        parts, owner = self._assigned(model)
        forms = functools.cache(lambda place: parts[place]._forms(model))
        return lambda state: forms(owner[state])(state)

    def _nature(self, model: Model) -> Nature:
        parts, owner = self._assigned(model)
        compiled = [place for place, part in enumerate(parts) if not part._by_constraints]
        natures = [parts[place]._nature(model) for place in compiled]
        rest = np.flatnonzero(~np.isin(owner, compiled))
        owner = np.searchsorted(compiled, owner)
        if len(rest):
            owner[rest] = len(natures)
            natures.append(ConicNature(model, self._forms(model), rest))
        return PerStateNature(model, natures, owner)

    def _settings(self) -> dict[str, Any]:
        settings = [(part or Nominal())._settings() for part in self._distinct()]
        kinds = ", ".join(dict.fromkeys(setting["set"] for setting in settings))
        wide = any(setting["support"] == "all" for setting in settings)
        shape = {"rectangular": "s", "support": "all" if wide else "listed"}
        return {"set": "per-state", "of": kinds, **shape}


class PerStateNature(Nature):
    """`owner` is each state's place in `natures`."""

    def __init__(self, model: Model, parts: list[Nature], owner: Ints) -> None:
        self.natures, self.owner = parts, owner
        super().__init__(model, self._pieced(lambda part: part.center, model.entry_start))
        self.precision = max(part.precision for part in parts)
        self.compiled = all(part.compiled for part in parts)

    def _pieced(self, of: Callable[[Nature], Any], start: Ints) -> Any:
        owner, whole = spread(self.owner, start), of(self.natures[0])
        for place, part in enumerate(self.natures[1:], 1):
            whole = np.where(owner == place, of(part), whole)
        return whole

    def respond(
        self, stage: StageGame, states: Ints, policy: Floats, response: Response
    ) -> Multipliers:
        multipliers = []
        for place, part in enumerate(self.natures):
            found = part.respond(stage, states[self.owner[states] == place], policy, response)
            multipliers += found or [np.empty(0)] * len(part.parts())
        return None if self.compiled else multipliers

    def update(
        self, stage: StageGame, states: Ints, entropy: float, policy: Floats, response: Response
    ) -> None:
        for place, part in enumerate(self.natures):
            part.update(stage, states[self.owner[states] == place], entropy, policy, response)

    def form(self, state: int) -> ConeForm:
        return self.natures[self.owner[state]].form(state)

    def project(self, point: Floats) -> Floats:
        return self._pieced(lambda part: part.project(point), self.model.entry_start)

    def row_by_row(self) -> Nature | None:
        parts = [own for part in self.natures if (own := part.row_by_row()) is not None]
        return (
            PerStateNature(self.model, parts, self.owner)
            if len(parts) == len(self.natures)
            else None
        )

    def fixed_rows(self) -> Bools:
        return self._pieced(lambda part: part.fixed_rows(), self.model.state_start)

    def surely_fixed_rows(self) -> Bools:
        return self._pieced(lambda part: part.surely_fixed_rows(), self.model.state_start)

    def parts(self) -> list[tuple[Nature, Ints]]:
        nested = (
            (place, *pair) for place, part in enumerate(self.natures) for pair in part.parts()
        )
        return [(part, states[self.owner[states] == place]) for place, part, states in nested]
