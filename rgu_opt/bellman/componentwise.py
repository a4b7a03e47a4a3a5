"""Values that are accurate state by state, for models whose numbers differ hugely in size.

The usual stopping rule charges every state the rounding of the largest value, so a cost of 1e12
anywhere hides one of 1e-3 everywhere. Here each state gets a margin m(s), a few roundings of the
numbers in its own step, and iterative refinement solves

    v = T v + m    for an upper bound,    or    v = T v - m    for a lower one.

Then T v - v has the safe sign in every state, and the bound loses only occupancy . m: rounding in
proportion to the numbers that the policy meets. The checker's step gives the bound itself.
(Higham, Accuracy and Stability of Numerical Algorithms, 2002, chapter 12.)
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.answers import Evaluation, LowerBound, SaddlePoint
from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.arithmetic import step_rounding
from rgu_opt.checker.steps import Proved
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.support.arrays import Floats, dot, maxima, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear

# Margins grow with the values, and with a discount near 1 the two can feed each other. No model's
# values are this large, and their squares are still finite.
_DIVERGED = 1e140


class _StateSteps(NamedTuple):
    """Per state, under the kernel of nature's last move."""

    values: Floats
    size: Floats  # the absolute values of its terms
    roughness: Floats  # by how much nature's move itself may be off


class _Refinement:
    """`side` is 1 for an upper bound, and -1 for a lower one."""

    def __init__(
        self,
        bellman: Bellman,
        cost: Linear,
        side: int,
        most_rounds: int = TUNING.most_refinement_rounds,
    ) -> None:
        self._most_rounds = most_rounds
        self._bellman, self._cost, self._side = bellman, cost, side
        self._rate = TUNING.margin * step_rounding(bellman.model)
        self._extra = np.zeros(bellman.model.state_count)  # margin, where a step proved rough

    def _step(self, policy: Floats, values: Floats) -> _StateSteps:
        bellman, cost, model = self._bellman, self._cost, self._bellman.model
        (kernel, successor), start = bellman.kernel, model.row_start
        future, entry = (
            (model.criterion.carry * values)[successor],
            cost.entry if len(cost.entry) else 0.0,
        )
        paid, sizes = cost.row_cost(policy), np.abs(future) + np.abs(entry)
        masses = kernel + bellman.nature.center
        rows = (
            paid + sums(kernel * (entry + future), start),
            np.abs(paid) + abs(cost.entropy) * (policy < 1) + sums(masses * sizes, start),
            4 * bellman.nature.precision * maxima(sizes * (masses > 0), start),
        )
        self.last = _StateSteps(*(sums(policy * row, model.state_start) for row in rows))
        return self.last

    def margin(self) -> Floats:
        return self._rate * self.last.size + self._extra

    def roundoff(self, visits: Floats) -> tuple[float, float]:
        """What the margins cost in all, and a share of their rounding part as a safety margin."""
        constant = 2 * self._rate * abs(self._cost.constant)
        rounding = self._rate * dot(visits, self.last.size) + constant
        return rounding + dot(visits, self._extra), rounding / 8

    def _negligible(self, values: Floats) -> float:
        level = self._bellman.criterion.value_of(np.abs(values))
        return TUNING.negligible_residual * level + 1e-60 * float(np.abs(values).max())

    def iterate(
        self,
        move: Callable[[Floats], object],
        correct: Callable[[Floats, Floats], Floats],
        policy: Floats,
        values: Floats,
        clock: Clock,
    ) -> Floats:
        """Until each state's residual is its margin, to within a half. It ends with a `move`."""
        last, stuck = np.full(len(values), np.inf), np.zeros(len(values))
        for remaining in reversed(range(self._most_rounds)):
            move(values)
            step, margin = self._step(policy, values), self.margin()
            residual = step.values + self._side * margin - values
            # Linear solves err in proportion to their largest input, so settled states give 0.
            residual[np.abs(residual) <= margin / 2 + self._negligible(values)] = 0.0
            if not (remaining and residual.any()) or clock.expired:
                break
            if np.abs(values).max() > _DIVERGED:
                break
            last, stuck = (
                np.abs(residual),
                np.where(np.abs(residual) > last / 2, stuck + 1, stuck / 2),
            )
            rough = (stuck >= 2) & (last <= step.roughness) | (stuck >= 6) & (
                last <= 1e-6 * step.size
            )
            self._extra += 2 * last * rough
            values = correct(values, residual)
        return values

    def evaluate(self, policy: Floats, values: Floats, clock: Clock) -> Floats:
        """Nature's policy iteration."""
        bellman = self._bellman

        def correct(values: Floats, residual: Floats) -> Floats:
            bellman.chain.load(policy, bellman.kernel)
            change = bellman.chain.values(residual)
            # What is left of a value of 0 is the solve's error. A true small value comes back.
            error = min(bellman.criterion.accumulated(1e-12), 1e-3) * np.abs(change).max()
            return np.where(np.abs(values + change) > error, values + change, 0.0)

        return self.iterate(
            lambda current: bellman.respond(self._cost, policy, current),
            correct,
            policy,
            values,
            clock,
        )

    def optimise(self, policy: Floats, values: Floats, clock: Clock) -> Floats:
        """Robust policy iteration. Writes the policy."""
        return self.iterate(
            lambda current: self._bellman.update(self._cost, policy, current),
            lambda current, _: self.evaluate(policy, current, clock),
            policy,
            values,
            clock,
        )

    def widen(self, proved: Proved, values: Floats) -> bool:
        """Make room where the checker's step went past the values. False if it did nowhere."""
        past = self._side * (proved.stepped - values) > 2 * self._negligible(values)
        self._extra += 2 * np.abs(proved.stepped - self.last.values) * past
        return bool(past.any())


def evaluate(
    bellman: Bellman, cost: Linear, policy: Floats, values: Floats, clock: Clock
) -> Evaluation:
    """Refine a policy's values until each state's error is small beside its own numbers."""
    refinement = _Refinement(bellman, cost, 1)
    for _ in range(TUNING.most_checks):
        values = refinement.evaluate(policy, values, clock)
        proved, multipliers, _ = bellman.checked_upper_bound(cost, policy, values)
        if clock.expired or not refinement.widen(proved, values):
            break
    occupancy = bellman.occupancy(policy, kernel := bellman.saved_kernel())
    roundoff, safety = refinement.roundoff(occupancy.of_state)
    low, high = cost.value(occupancy) - roundoff, float(proved.bound) + safety
    return Evaluation(low, high, roundoff, values, kernel, multipliers)


def optimise(
    bellman: Bellman, cost: Linear, values: Floats, clock: Clock, most_rounds: int
) -> SaddlePoint:
    """Refine the optimal values until each state's error is small beside its own numbers."""
    refinement = _Refinement(bellman, cost, -1, most_rounds)
    policy = np.empty(bellman.model.row_count)
    for _ in range(TUNING.most_checks):
        values = refinement.optimise(policy, values, clock)
        members = bellman.bounding_kernels(cost, kernel := bellman.saved_kernel(), values)
        proved = bellman.checked_lower_bound(cost, members, values)
        if clock.expired or not refinement.widen(proved, values):
            break
    roundoff, safety = refinement.roundoff(bellman.occupancy(policy, kernel).of_state)
    worst = evaluate(bellman, cost, policy, values, clock)
    return SaddlePoint(
        policy, worst, float(proved.bound) - safety, roundoff, values, kernel, members
    )


def under_one_kernel(model: Model, kernel: Kernel) -> Bellman:
    """Return the Bellman operator of the ordinary MDP that has this kernel."""
    fixed = replace(
        model, probability=kernel.probability, successor=kernel.successor, support_complete=True
    )
    return Bellman(FixedNature(fixed), fixed.under(model.criterion))


def least_values(bellman: Bellman, cost: Linear, clock: Clock) -> Floats:
    """Just below the optimal values, so that no advantage over them is negative."""
    model = bellman.model
    start, policy = np.zeros(model.state_count), np.empty(model.row_count)
    return _Refinement(bellman, cost, -1).optimise(policy, start, clock)


def policy_lower_bound(
    bellman: Bellman,
    cost: Linear,
    policy: Floats,
    check: Callable[[Floats], Proved],
    enough: float,
    clock: Clock,
) -> LowerBound:
    """The least that `check` lets the policy cost under one kernel, and values that prove it."""
    model, refinement = bellman.model, _Refinement(bellman, cost, -1)
    bellman.chain.load(policy, bellman.center)
    paid = cost.row_cost(policy) + cost.expected_entry_cost(bellman.center)
    proved = check(values := bellman.chain.values(sums(policy * paid, model.state_start)))
    for _ in range(TUNING.most_checks if proved.bound <= enough + 1e-9 * abs(enough) else 0):
        proved = check(values := refinement.evaluate(policy, values, clock))
        if clock.expired or not refinement.widen(proved, values):
            break
    return LowerBound(float(proved.bound), values)
