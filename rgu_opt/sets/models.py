"""A finite set of models, one of which holds in all states and for good."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rgu_opt.model import checks
from rgu_opt.model.identity import is_mapping
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.risk import Risk
from rgu_opt.oracles.models import ModelsNature
from rgu_opt.policies.moves import Moves
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.sets.scenarios import Scenarios
from rgu_opt.support.arrays import Floats, first_true
from rgu_opt.support.errors import InputError, listing, located, warn

MOST_MODEL_NUMBERS = 50_000_000


@dataclass(frozen=True, eq=False)
class Models(AmbiguitySet):
    """One of the table's scenarios is the true model, in every state and period.

    `risk` says what counts: the `"worst"` model, the `"mean"`, the mean of the worst share `level`
    of them (`"cvar"`), or the largest shortfall from a model's own optimum (`"regret"`). Regret
    is made small, also under `maximize`.

    `weights` are equal by default. They are a list in the models' order, or a mapping by name, and
    are divided by their sum. Constraints hold in every model, or as `constraint_risk` says.
    """

    risk: Literal["worst", "mean", "cvar", "regret"] = "worst"
    level: float | None = field(default=None, kw_only=True)
    weights: Mapping[Any, float] | Iterable[float] | None = field(default=None, kw_only=True)
    constraint_risk: Literal["worst", "mean", "cvar"] = field(default="worst", kw_only=True)

    def __post_init__(self) -> None:
        checks.check_choice("risk", self.risk, ("worst", "mean", "cvar", "regret"))
        checks.check_choice("constraint_risk", self.constraint_risk, ("worst", "mean", "cvar"))
        if "cvar" not in (self.risk, self.constraint_risk):
            if self.level is not None:
                raise InputError('a level belongs to the risk "cvar". Choose that, or remove it.')
        elif self.level is None or not 0 < checks.number(self.level, "level") <= 1:
            raise InputError(
                "cvar needs a level above 0 and at most 1. For the worst tenth of the models, "
                "write level = 0.1 (--level 0.1)."
            )
        if self.risk == "regret" and self.constraint_risk != "worst":
            raise InputError(
                "regret compares with each model's own optimum, which keeps the constraints in "
                'that model. Use constraint_risk = "worst".'
            )
        if isinstance(self.weights, str) or not isinstance(self.weights, Iterable | None):
            raise InputError(
                f"weights cannot be {self.weights!r}. Give a list with one for each model, or a "
                "mapping by name, as in a=2,b=1."
            )
        if isinstance(self.weights, Iterable):
            given: Any = self.weights
            object.__setattr__(self, "weights", dict(given) if is_mapping(given) else list(given))
            if not {self.risk, self.constraint_risk} & {"mean", "cvar"}:
                warn(f'the weights change no guarantee: "{self.risk}" counts every model in full.')

    def _nature(self, model: Model) -> ModelsNature:
        names = scenario_names(model, "the set of models")
        if (size := len(names) * len(Moves.of(model)[0].successor)) > MOST_MODEL_NUMBERS:
            raise InputError(
                f"{len(names):,} models of {size // len(names):,} transitions pass the limit of "
                f"{MOST_MODEL_NUMBERS:,} numbers. Use fewer models, or a shorter horizon."
            )
        with located("weights"):
            weights = self._weights(names)
        objective, constraints = (
            Risk(name, weights, float(self.level or 1) if name == "cvar" else 1.0)
            if name in ("mean", "cvar")
            else Risk(name)
            for name in (self.risk, self.constraint_risk)
        )
        return ModelsNature(model, scenario_kernels(model), names, (objective, constraints))

    def _weights(self, names: Labels) -> Floats:
        given = self.weights
        if given is None:
            return np.ones(len(names))
        if isinstance(given, Mapping):
            by_place = {names.index(name): weight for name, weight in given.items()}
            if missing := [name for place, name in enumerate(names) if place not in by_place]:
                raise InputError(f"model {listing(missing, 3)} has none. Give one to each model.")
            given = [by_place[place] for place in range(len(names))]
        if len(given := list(given)) != len(names):
            raise InputError(
                f"there are {len(given):,}, for {len(names):,} models ({listing(names, 3)}). Give "
                "one to each model."
            )
        pairs = zip(given, names, strict=True)
        weights = np.array(
            [checks.number(weight, f"that of model {name!r}") for weight, name in pairs]
        )
        if (bad := first_true(weights < 0)) is not None:
            raise InputError(f"model {names[bad]!r} has {weights[bad]:g}. Write 0 or more.")
        if not weights.any():
            raise InputError("all are 0. Give a positive weight to one model or more.")
        return weights

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"set": "models", "risk": self.risk}
        settings |= {} if self.level is None else {"level": float(self.level)}
        settings |= {} if self.weights is None else {"weights": "given"}
        if self.constraint_risk != "worst":
            settings["constraint_risk"] = self.constraint_risk
        return settings | {"rectangular": "non", "support": "listed"}

    def _state_by_state(self, model: Model) -> AmbiguitySet:
        return Scenarios()

    def _worst_case(self) -> AmbiguitySet:
        return Models()


def scenario_names(model: Model, subject: str) -> Labels:
    """Return the names of the model's scenarios, and refuse a model that has none."""
    if (listed := model.original.scenarios) is None:
        raise InputError(
            f"{subject} needs a column 'scenario' in the transition table, or MDP.from_models."
        )
    return listed.names


def scenario_kernels(model: Model) -> Any:
    """Sparse, (scenarios, entries)."""

    def kernels(model: Model) -> Any:
        model.check_rows_in_every_scenario()
        assert model.scenarios is not None
        return model.scenarios.by_name(model.entry_start[:-1][model.terminal])

    return model.sparse_per_entry(kernels, 1.0)
