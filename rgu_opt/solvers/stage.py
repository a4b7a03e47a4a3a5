"""A stage is one step of a solve: a heuristic, a bound or a tree. `plan.py` puts them in order."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

from rgu_opt.checker.tails.lookups import BudgetGrid
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock

State = TypeVar("State")


@dataclass
class Work:
    """What the stages of one solve hand on to each other."""

    search: Search
    start: Floats | None = None  # the policy that the solve was given
    starts: list[Floats] = field(default_factory=list)  # more policies for local search
    other_limits: Sequence[Search] = ()  # of a sweep: the same problem with other limits
    grids: Sequence[BudgetGrid] = ()  # of budgets. A sweep hands them from one solve to the next
    _states: dict[object, Any] = field(default_factory=dict)

    def state(self, kind: Callable[[Search], State]) -> State:
        """The solve's one object of a kind, such as its Lagrangian. It is made on first use."""
        if kind not in self._states:
            self._states[kind] = kind(self.search)
        return self._states[kind]

    def has_state(self, kind: Callable[[Search], Any]) -> bool:
        return kind in self._states

    @property
    def settled(self) -> bool:
        return all(search.settled for search in (self.search, *self.other_limits))


@dataclass(frozen=True)
class Stage(ABC):
    """The first paragraph of a stage's docstring tells users what it does, in `problem.plan()`."""

    share: float = 1.0  # of a round, if it takes turns. Else of the time that is left, at most
    inner: Sequence[Stage] = ()  # those of the solve that it runs within itself
    takes_turns: bool = field(default=False, kw_only=True)  # with the stages next to it, in rounds

    name: ClassVar[str]
    repeats: ClassVar[bool] = False  # True: what other stages find can give it more to do

    @property
    def purpose(self) -> str:
        return " ".join((inspect.getdoc(self) or "").split("\n\n")[0].split())

    def declines(self, instance: Instance) -> str | None:
        """Why the stage does not suit the problem, if it does not."""
        return None

    def is_due(self, search: Search) -> bool:
        """Whether the run still needs the stage when its turn comes."""
        return not search.over

    def is_starting(self, work: Work) -> bool:
        """Whether its gains are still to come, so that their lack must not shorten its turns."""
        return False

    @abstractmethod
    def run(self, work: Work, clock: Clock) -> None:
        """Offer policies and bounds to `work.search`, until done or until the clock expires.

        What it needs in order to go on in its next turn, it keeps in `work.state`.
        """


def accepting(stages: Iterable[Stage], instance: Instance) -> list[Stage]:
    """List the stages that do not decline the problem."""
    return [stage for stage in stages if stage.declines(instance) is None]


def in_rounds(*stages: Stage) -> list[Stage]:
    """Have the stages take turns, in rounds of growing work."""
    return [replace(stage, takes_turns=True) for stage in stages]
