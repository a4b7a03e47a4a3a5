"""What a method hands back, before it is put in the user's sign."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rgu_opt.model.arrays import Floats
from rgu_opt.model.occupancy import Kernel
from rgu_opt.problem import Goal, relative_gap
from rgu_opt.proofs.parts import Guarantee, LagrangianBound, Violation
from rgu_opt.proofs.tree import TreeProof

Status = Literal["optimal", "feasible", "infeasible", "unknown"]
Stop = Literal["converged", "method finished", "time limit", "interrupted"]


class Score(NamedTuple):
    """A function's worst case under one policy lies in [attained, high]."""

    high: float
    attained: float
    roundoff: float  # the allowance for rounding within `high`
    kernel: Kernel
    proof: Guarantee
    breach: Violation | None = None  # added at the end of a run, where a constraint is broken

    def meets(self, constraint: Goal) -> bool | None:
        if self.high <= constraint.allowed:
            return True
        return False if self.attained - self.roundoff > constraint.allowed else None


class Scored(NamedTuple):
    policy: Floats
    scores: list[Score]  # per goal

    def meets(self, constraints: Sequence[Goal]) -> bool:
        return all(s.meets(goal) for s, goal in zip(self.scores[1:], constraints, strict=True))


class Bound(NamedTuple):
    """Infinite when no policy meets the constraints."""

    value: float
    proof: LagrangianBound | TreeProof | None  # None: it rests on another solver's word


class Gaps(NamedTuple):
    """Either one is good enough."""

    relative: float
    absolute: float

    def closed(self, value: float, bound: float) -> bool:
        return relative_gap(value, bound) <= self.relative or abs(value - bound) <= self.absolute


class BestLevel(NamedTuple):
    """One constraint alone: the policy that does best on it, and a bound on all others."""

    best: Scored | None
    bound: Bound | None


class Progress(NamedTuple):
    """The state of a run, in the user's sign. What is not proved yet is None."""

    seconds: float
    value: float | None
    bound: float | None
    gap: float | None

    def __str__(self) -> str:
        value, bound = ("-" if x is None else f"{x:.8g}" for x in (self.value, self.bound))
        gap = "-" if self.gap is None else f"{self.gap:.2e}"
        return f"{self.seconds:7.1f} s   value {value}   bound {bound}   gap {gap}"


@dataclass(frozen=True, eq=False)
class Outcome:
    best: Scored | None
    bound: Bound | None
    method: str
    stopped: Stop
    seconds: float
    requested: Gaps
    optimising: bool = True  # False: the policy was given, and the status is about it
    settings: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    prices: Floats | None = None  # per goal
    alone: list[BestLevel] | None = None  # per constraint, when no policy is known to meet them all
    better: "Outcome | None" = None
