"""The figures that a result shows beside its proofs. Most users never ask for some of them."""

from functools import cached_property

from rgu_opt.bellman.chain import Chain
from rgu_opt.bellman.iteration import evaluate
from rgu_opt.bellman.operator import Bellman
from rgu_opt.clock import Clock
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.problem import Instance
from rgu_opt.proofs.scores import Scored
from rgu_opt.solvers.settings import TUNING


class PolicyAnalysis:
    """It provides `results.outcome.Analysis`, and works each figure out once."""

    def __init__(self, instance: Instance, scored: Scored | None, run_seconds: float) -> None:
        self._instance, self._scored, self._run_seconds = instance, scored, run_seconds
        self._occupancies: dict[int | None, Occupancy] = {}

    @cached_property
    def fixed_row_count(self) -> int:
        """Terminal states' rows are not counted, nor those that would take long to decide."""
        with Clock(TUNING.brief_seconds).running():
            fixed = self._instance.nature.fixed_rows()
        return int(fixed.sum() - self._instance.model.terminal.sum())

    def occupancy(self, goal: int | None) -> Occupancy:
        assert self._scored is not None
        if goal not in self._occupancies:
            model, (policy, scores) = self._instance.model, self._scored
            kernel = model.nominal_kernel if goal is None else scores[goal].kernel
            self._occupancies[goal] = Chain(model).occupancy(policy, kernel)
        return self._occupancies[goal]

    def nominal_level(self, goal: int) -> float:
        return self._instance.goals[goal].function.value(self.occupancy(None))

    def best_case(self, goal: int) -> tuple[float, Kernel] | None:
        return self._best_cases.get(goal)

    @cached_property
    def _best_cases(self) -> dict[int, tuple[float, Kernel]]:
        """The worst case of each linear goal's negative, as far as there is time."""
        instance, found = self._instance, dict[int, tuple[float, Kernel]]()
        if self._scored is None or not instance.rectangular:
            return found
        bellman, policy = Bellman(instance.nature), self._scored.policy
        clock = Clock(TUNING.brief_seconds + TUNING.best_case_share * self._run_seconds)
        with clock.running():
            for place, goal in enumerate(instance.goals):
                if (cost := goal.function.as_linear()) is not None and not clock.expired:
                    best = evaluate(bellman, cost * -1, policy, clock, gap=1e-9)
                    if not clock.expired:
                        found[place] = -best.high, best.kernel
        return found
