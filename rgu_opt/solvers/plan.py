"""The plan of a solve: which stages run for a problem, and in which order.

    the problem                                        its stages
    a tail of the total, such as its cvar              TailSearch
    a linear objective alone, a rectangular set        DynamicProgramming
    no ambiguity, and any stationary policy counts     ConvexProgram
    any other, under a rectangular set                 _under_rectangular_set
    a set that states share, or a class of policies    _against_listed_kernels

`stages_for` puts more stages around these for a class, and has a list of its own for memory.

By then the model is reduced (`problem/formulation.py`): a horizon is unrolled into a copy of each
state per period, and events are part of the state. So the stages see one stationary model.

Stages run from top to bottom. Those `in_rounds` take turns, again and again, and each goes on where
it stopped. Lists of them that follow each other make one rotation. A round has a unit of work,
which doubles each time, and a stage's `share` is the most units that it gets (`schedule.py`). Each
stage says in `declines` which problems it skips. Once the gap is met, only the stages after the
rounds still run, to finish the result. `problem.plan()` prints all this, and each stage's purpose.
"""

import math
from dataclasses import dataclass
from functools import partial

from rgu_opt.model.checks import whole_number
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.bounds.first_bounds import BoundByLagrangian
from rgu_opt.solvers.controllers.budgets import gains_from_memory
from rgu_opt.solvers.controllers.stages import Budgets, RestartingBudgets, StationaryStart
from rgu_opt.solvers.controllers.stationary_bound import BoundByMemory
from rgu_opt.solvers.dynamic_programming import (
    BackwardInduction,
    OptimisticPolicyIteration,
    RobustPolicyIteration,
)
from rgu_opt.solvers.guarantees import FinalScoring, Rescoring
from rgu_opt.solvers.heuristics.nominal_start import NominalStart
from rgu_opt.solvers.heuristics.rounding import Rounding
from rgu_opt.solvers.heuristics.stages import (
    ConditionalGradient,
    ConvexRepair,
    Descents,
    LogSumSearch,
    MirrorSearch,
    PricedPolicies,
    Prices,
    QuasiNewtonSearch,
    SeveralKernels,
    SwapRestarts,
)
from rgu_opt.solvers.method import (
    LINEAR,
    NO_AMBIGUITY,
    NO_CLASS,
    RECTANGULAR,
    UNROLLED,
    Method,
    method_stages,
)
from rgu_opt.solvers.rectangular_start import RectangularStart
from rgu_opt.solvers.stage import Stage, accepting, in_rounds
from rgu_opt.solvers.subproblems import (
    BoundWithoutTheClass,
    EachConstraintAlone,
    OwnOptima,
    WithoutTheClass,
)
from rgu_opt.solvers.tails.stages import BudgetGridSearch, TailMembers, TailRescoring, WithoutMemory
from rgu_opt.solvers.trees.multi_model.stages import (
    BoundByKernels,
    BoundByOnePoint,
    ExchangeDescents,
    KernelTree,
    LastDigits,
    MemberEnumeration,
    MemberTable,
    RandomRestarts,
    StatewiseDescent,
    TreeOverActions,
)
from rgu_opt.solvers.trees.rectangular.stages import SpatialTree


def best_method(instance: Instance) -> Method:
    """The method that proves most. It is what "auto" stands for."""
    if instance.tails is not None:
        return TailSearch()
    if instance.is_dynamic_program:
        return DynamicProgramming()
    return ConvexProgram() if instance.is_convex else Global()


def stages_for(instance: Instance, method: Method) -> list[Stage]:
    """The stages of a solve. `PREPARATION` runs before them, and `DIAGNOSIS` after."""
    if instance.adaptive:
        return _with_memory(instance)
    if instance.policy_class is None or instance.tails is not None:
        return method_stages(method, instance)
    free = instance.unrestricted
    return [
        *in_rounds(WithoutTheClass(0.3, inner=_without_tree(free, restarts=0))),
        *method_stages(method, instance),
        BoundWithoutTheClass(inner=best_stages(free)),
    ]


def best_stages(instance: Instance) -> list[Stage]:
    """The stages of a solve within a solve."""
    return _inner(best_method(instance), instance)


def without_rounding(stages: list[Stage]) -> list[Stage]:
    """Leave rounding out, for a solve that is run for its bound or for a start."""
    return [stage for stage in stages if not isinstance(stage, Rounding)]


PREPARATION = [OwnOptima(share=0.6, planner=best_stages)]
DIAGNOSIS = [EachConstraintAlone(planner=best_stages)]


@dataclass(frozen=True)
class DynamicProgramming(Method):
    """The exact method for a linear objective, less policy entropy, without constraints."""

    name = "dynamic-programming"
    _requirements = RECTANGULAR, NO_CLASS, LINEAR

    def _stages(self, instance: Instance) -> list[Stage]:
        if instance.is_optimistic:
            return [OptimisticPolicyIteration()]
        return [RobustPolicyIteration(), BackwardInduction()]


@dataclass(frozen=True)
class TailSearch(Method):
    """Dynamic programming on the state and the total so far, for the tails of that total."""

    name = "tails"
    _requirements = ()

    def _stages(self, instance: Instance) -> list[Stage]:
        if instance.policy_class is not None:
            return [TailMembers(0.9), BoundWithoutTheClass(inner=[BudgetGridSearch()])]
        return [BudgetGridSearch(0.95), TailRescoring(0.6), WithoutMemory()]


@dataclass(frozen=True)
class ConvexProgram(Method):
    """Without ambiguity, the problem is one convex program in the occupancy (Altman, 1999)."""

    name = "convex"
    _requirements = RECTANGULAR, NO_CLASS, UNROLLED, NO_AMBIGUITY

    def _stages(self, instance: Instance) -> list[Stage]:
        first = BoundByLagrangian(), ConvexRepair(), PricedPolicies(0.2), MirrorSearch(0.5)
        return [*first, Descents(), Prices(), Rounding()]


@dataclass(frozen=True)
class LocalSearch(Method):
    """Descents from the Lagrangian's policies, and from `restarts` random ones."""

    restarts: int = 6

    name = "local"
    _requirements = (UNROLLED,)

    def __post_init__(self) -> None:
        whole_number(self.restarts, "restarts")

    def _stages(self, instance: Instance) -> list[Stage]:
        if not instance.rectangular or instance.policy_class:
            return _against_listed_kernels(instance, self.restarts, trees=[])
        rounds = in_rounds(*_first_policies(), Descents(restarts=self.restarts), Rescoring())
        return [*rounds, FinalScoring(), Prices(), Rounding()]


@dataclass(frozen=True)
class Global(Method):
    """Branch and bound, after local search with `restarts` random starts."""

    restarts: int = 3

    name = "global"
    _requirements = (UNROLLED,)

    def __post_init__(self) -> None:
        whole_number(self.restarts, "restarts")

    def _stages(self, instance: Instance) -> list[Stage]:
        if not instance.rectangular or instance.policy_class:
            return _against_listed_kernels(instance, self.restarts, trees=[KernelTree()])
        return _under_rectangular_set(instance, self.restarts)


def _first_policies() -> list[Stage]:
    """The first bound under a rectangular set, and the heuristics that start local search."""
    return [
        ConditionalGradient(),  # from a given start
        BoundByLagrangian(),
        ConvexRepair(),
        LogSumSearch(),
        QuasiNewtonSearch(),
        SeveralKernels(2.0),
        NominalStart(0.3, planner=best_stages),
        PricedPolicies(),
        ConditionalGradient(),
        MirrorSearch(),
    ]


def _under_rectangular_set(instance: Instance, restarts: int) -> list[Stage]:
    over_actions = [
        *in_rounds(*_descents_against_kernels(restarts=0), KernelTree(), Rescoring()),
        LastDigits(),
    ]
    rounds = in_rounds(
        *_first_policies(),
        Descents(0.6, restarts=restarts),
        BoundByMemory(),
        Rescoring(),
        SpatialTree(3.0),
        TreeOverActions(0.5, inner=accepting(over_actions, instance)),
        SwapRestarts(),
    )
    return [*rounds, FinalScoring(), Prices(), Rounding()]


def _against_listed_kernels(instance: Instance, restarts: int, trees: list[Stage]) -> list[Stage]:
    """For `Models`, `Shared` and `AffineKernel`, and for `Monotone`, `Tied` and `Family`."""
    if instance.policy_class is not None and instance.policy_class.members is not None:
        return [*in_rounds(MemberEnumeration(), Rescoring()), FinalScoring(), MemberTable()]
    start = RectangularStart(2.0, planner=partial(_without_tree, restarts=0))
    rounds = in_rounds(
        start, BoundByOnePoint(), *_descents_against_kernels(restarts), Rescoring(), *trees
    )
    return [*rounds, *([LastDigits()] if trees else []), FinalScoring(), Rounding()]


def _descents_against_kernels(restarts: int) -> list[Stage]:
    return [
        BoundByKernels(0.3),
        ExchangeDescents(0.5),
        BoundByKernels(0.5),  # again, with the kernels and the weights that the descents have found
        ExchangeDescents(0.3),
        StatewiseDescent(0.5),  # only for `Shared` and `AffineKernel`
        RandomRestarts(0.3, restarts=restarts),
    ]


def _with_memory(instance: Instance) -> list[Stage]:
    """For `Adaptive`. The stationary start is brief where a controller is sure to overtake it."""
    contracts = all(goal.model.criterion.contracts for goal in instance.goals)
    most_work = 1.0 if contracts and gains_from_memory(instance) else math.inf
    stationary = _without_tree(instance.unrestricted, restarts=1)
    return in_rounds(StationaryStart(0.5, stationary, most_work), Budgets(), RestartingBudgets())


def _without_tree(instance: Instance, restarts: int) -> list[Stage]:
    method = best_method(instance)
    return _inner(LocalSearch(restarts) if isinstance(method, Global) else method, instance)


def _inner(method: Method, instance: Instance) -> list[Stage]:
    return without_rounding(accepting(method_stages(method, instance), instance))
