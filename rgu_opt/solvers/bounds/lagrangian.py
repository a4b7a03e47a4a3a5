"""Bounds from the Lagrangian: one robust MDP whose cost is a weighted sum of tangents.

For any weights w >= 0, and any tangents c_k of the goals,

    optimum >= min over policies, max over kernels of  c_0 . x + sum of w_k (c_k . x - limit_k).

If that is positive without the objective's term, no policy meets the constraints. Without ambiguity
the best weights and tangents give the optimum. With it a gap stays, as all goals are made to share
one kernel. The weights come from a convex program, or from Dantzig-Wolfe column generation
(Altman, Constrained Markov Decision Processes, 1999).
"""

import math
from collections.abc import Sequence

import numpy as np

from rgu_opt.bellman.answers import SaddlePoint
from rgu_opt.bellman.solving import optimise
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.proofs.parts import Tangent
from rgu_opt.proofs.scores import Bound
from rgu_opt.solvers.bounds.entropy_program import EntropyProgram
from rgu_opt.solvers.bounds.programs import Column, FlowProgram, MixtureProgram, ProgramSolution
from rgu_opt.solvers.bounds.settings import TUNING
from rgu_opt.solvers.cycles import refuse_infinite_optimum
from rgu_opt.solvers.finishing import lagrangian_cost
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats, normalised, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.entropy import entropy_parts


class Lagrangian:
    """Looks for the best weights. It offers each bound to the search, and suggests policies."""

    def __init__(self, search: Search) -> None:
        self._search, self._goals, self._scales = (
            search,
            search.instance.relaxed_goals,
            search.scales,
        )
        self._limits = [goal.aim for goal in search.instance.constraints]
        self._columns: list[Column] = []
        self._last: SaddlePoint | None = None
        self.extremes: list[Floats] = []  # per goal, the best policy for its tangent alone
        self.knows_each_goal = False  # True: `extremes` were found without a stop for time
        self._alternation: tuple[Kernel, float, int] | None = None  # kernel, bound, rounds left
        self.nominal: Floats | None = None  # the optimum under the nominal kernel
        self.unconstrained: Floats | None = None  # the best if any occupancy could be reached
        self.policy = search.instance.model.uniform_policy()  # the best guess at an optimum

    def _add_column(self, policy: Floats, kernel: Kernel) -> Column:
        self._columns.append(Column(self._search.bellman.occupancy(policy, kernel)))
        return self._columns[-1]

    def each_goal_alone(self, clock: Clock) -> None:
        """Exact for a linear goal, so it also settles whether one constraint can be met."""
        bellman, self.extremes = self._search.bellman, []
        plain = self._add_column(bellman.model.uniform_policy(), bellman.center).occupancy
        self._bound_by_range(plain, clock)
        for place, goal in enumerate(self._search.instance.goals):
            if place and clock.expired:
                return
            self._last = None
            found = self._price(
                [Tangent(place, 1.0, self._goals[place].function.dual_point_at(plain))],
                clock,
                TUNING.each_goal_gap,
            )
            if goal.function.as_linear() is not None and not clock.expired:
                refuse_infinite_optimum(self._search.instance, place, found)
            self.extremes.append(found.policy)
            best = self._columns[-1]
            if goal.model is not bellman.model:
                best = Column(bellman.under(goal.model).occupancy(found.policy, found.kernel))
            self._scales.learn(place, best.magnitude, best.value(goal.function))
        self.knows_each_goal = not clock.cut_short

    def _bound_by_range(self, plain: Occupancy, clock: Clock) -> None:
        """The tangent at the objective's minimum. For a divergence, it gives 0 and the expert."""
        if (function := self._goals[0].function).smooth_in_states:
            point = function.lowest_dual_point(plain, None)
            found = self._price([Tangent(0, 1.0, point)], clock)
            self.unconstrained = found.policy if function.tangent(point).entropy else None

    def _optimum_under(
        self, kernel: Kernel, clock: Clock
    ) -> tuple[ProgramSolution | None, Floats | None]:
        """The convex program's solution, if it is in reach; and its policy, if that is known."""
        search, model = self._search, self._search.instance.model
        parts = None if self._limits else entropy_parts(self._goals[0].function)
        if parts and TUNING.most_states < model.state_count:
            if model.entry_count > TUNING.most_newton_entries:
                return None, None
            gap = max(search.gap, TUNING.gap_under_ambiguity * (not search.instance.unambiguous))
            return EntropyProgram(*parts, kernel).solve(search.gaps._replace(relative=gap), clock)
        smooth = any(goal.function.smooth_in_states for goal in self._goals)
        most = TUNING.most_states_if_smooth if smooth else TUNING.most_states
        large = model.row_count > TUNING.most_rows
        if model.state_count > most or large or model.entry_count > TUNING.most_entries:
            return None, None
        program = FlowProgram(model, kernel, self._scales, clock)
        return program.solve(self._goals, self._limits, clock), None

    def alternate(self, clock: Clock) -> None:
        """Solve the convex program under one kernel, and let nature answer its duals."""
        search = self._search
        rounds = 1 if search.instance.unambiguous else TUNING.alternations
        kernel, reached, left = self._alternation or (search.bellman.center, -math.inf, rounds)
        while left and not (clock.expired or search.settled):
            solved, policy = self._optimum_under(kernel, clock)
            if solved is None:
                left *= clock.expired
                break
            found = self._price(solved.tangents, clock)
            policy = self._policy_of(solved, TUNING.least_visits) if policy is None else policy
            self.policy = self._scales.restricted(policy, clock)
            if left == rounds:
                self.nominal = self.policy
            self._add_column(self.policy, kernel)
            if clock.expired:
                break
            least_gain = search.gap * TUNING.alternation_gain * abs(found.bound)
            left = left - 1 if solved.feasible and found.bound - reached > least_gain else 0
            kernel, reached = found.kernel, found.bound
        self._alternation = kernel, reached, left

    def generate_columns(
        self, clock: Clock, limits: Sequence[float] | None = None, most: int = TUNING.most_pricings
    ) -> None:
        """Mix the saddle points found so far, and price the mixture's duals for another."""
        search, limits = self._search, self._limits if limits is None else limits
        costly = search.instance.model.entry_count > TUNING.costly_pricing_entries
        accuracy = search.gap * (TUNING.accuracy_if_costly if costly else TUNING.accuracy)
        proved = -math.inf
        for _ in range(most):
            if clock.expired or search.settled:
                return
            program, solved = self._best_mixture(limits, clock)
            if solved is None:
                return
            self._drop_unused(program.weights.value)
            found = self._price(solved.tangents, clock)
            self.policy = self._policy_of(self._without_capped(program, solved, limits, clock))
            # The pricing was for the true limits, and the program was for these.
            moved = sum(
                weight * (self._allowed(goal) - limits[goal - 1])
                for goal, weight, _ in solved.tangents
                if goal
            )
            if not solved.feasible:
                if found.bound + moved >= solved.level * (1 - 1e-6):
                    return
                continue
            proved = max(proved, found.bound + moved)
            if solved.level - proved <= accuracy * abs(proved) + 4 * found.roundoff:
                return

    def connected_policy(self, share: float, clock: Clock) -> Floats | None:
        """A mixture of long-run distributions is one policy's only if it joins their classes.

        A `share` of the uniform policy's does that, wherever the states communicate.
        """
        bellman = self._search.bellman
        uniform = Column(bellman.occupancy(bellman.model.uniform_policy(), bellman.center))
        program = MixtureProgram([uniform, *self._columns], self._scales, share)
        solved = program.solve(self._goals, self._limits, clock)
        return None if solved is None else self._policy_of(solved)

    def _best_mixture(
        self, limits: Sequence[float], clock: Clock
    ) -> tuple[MixtureProgram, ProgramSolution | None]:
        """Solved again whenever its answer shows that a goal was badly scaled."""
        for _ in range(TUNING.most_rescalings):
            program = MixtureProgram(self._columns, self._scales)
            if (solved := program.solve(self._goals, limits, clock)) is None or not solved.feasible:
                break
            goals = range(len(self._goals))
            changed = [self._scales.learn(k, program.magnitude_met, solved.level) for k in goals]
            if not any(changed):
                break
        return program, solved

    def _without_capped(
        self,
        program: MixtureProgram,
        solved: ProgramSolution,
        limits: Sequence[float],
        clock: Clock,
    ) -> ProgramSolution:
        """A trace of a capped column would bring its whole cost into the policy."""
        if program.capped.all() or not (program.weights.value[program.capped] > 0).any():
            return solved
        kept = [
            column
            for column, capped in zip(program.columns, program.capped, strict=True)
            if not capped
        ]
        return MixtureProgram(kept, self._scales).solve(self._goals, limits, clock) or solved

    def _drop_unused(self, weights: Floats) -> None:
        if len(self._columns) > TUNING.most_columns:
            kept = np.sort(
                np.argsort(weights + 1e-12 * np.arange(len(weights)))[
                    -TUNING.most_columns + TUNING.columns_dropped :
                ]
            )
            self._columns = [self._columns[place] for place in kept]

    def _allowed(self, goal: int) -> float:
        return self._goals[goal].allowed if goal else 0.0

    def _price(
        self, tangents: list[Tangent], clock: Clock, gap: float = TUNING.pricing_gap
    ) -> SaddlePoint:
        search = self._search
        cost = lagrangian_cost(search.instance, tangents)
        if search.instance.model.entry_count > TUNING.fine_pricing_entries:
            gap = max(gap, TUNING.large_pricing_gap * search.gap)
        start = None if self._last is None else self._last.values
        found = self._last = optimise(search.bellman, cost, clock, start, gap)
        if any(tangent.goal == 0 for tangent in tangents):
            search.offer_bound(Bound(found.bound, found.lagrangian_bound(tangents)))
        elif found.bound > 0:
            search.offer_bound(Bound(math.inf, found.lagrangian_bound(tangents)))
        self._add_column(found.policy, found.kernel)
        return found

    def _policy_of(self, solved: ProgramSolution, least_visits: float = 0.0) -> Floats:
        """Where the solution never goes, the policy of the last pricing."""
        assert self._last is not None
        model = self._search.instance.model
        visits = sums(solved.of_row, model.state_start)[model.row_state]
        on_the_way = solved.transient_visits + 1e-200 * self._last.policy
        played = np.where(solved.of_row > 1e-11 * visits, solved.of_row, 0.0)
        seen = visits > max(least_visits, 1e-200)
        return normalised(np.where(seen, played, on_the_way), model.state_start)
