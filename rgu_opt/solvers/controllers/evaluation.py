"""The worst case of a controller: nature's policy iteration, on its nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from rgu_opt.checker.controller import ControllerSteps
from rgu_opt.checker.fields import Rejected, Uncheckable
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.policies.controller import Controller, Nodes
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import nature_on_nodes
from rgu_opt.proofs.parts import (
    ControllerGuarantee,
    ControllerViolation,
    NodeValues,
    WitnessedKernel,
)
from rgu_opt.proofs.scores import Score, Scored
from rgu_opt.solvers.controllers.chain import ControllerChain, carry_of, pooled_occupancy
from rgu_opt.solvers.controllers.settings import TUNING
from rgu_opt.solvers.scoring.scorer import PolicyScoring, Scorer, StoppingRule
from rgu_opt.support.arrays import EPSILON, Bools, Floats, Ints, frozen, sums
from rgu_opt.support.clock import Clock
from rgu_opt.support.digraph import reached_from
from rgu_opt.terms.function import Linear


class NodeNature:
    """Nature's responses in the nodes, to one linear cost."""

    def __init__(self, nodes: Nodes, nature: Any, cost: Linear) -> None:
        self.nodes, self._nature, self.cost = nodes, nature, cost
        self.row_cost = cost.row[nodes.origin.rows]
        self._entry_cost = cost.entry[nodes.origin.entries] if len(cost.entry) else 0.0
        rows, self._every = len(self.row_cost), np.arange(len(nodes))
        self.response = Response(
            nature.working_kernel(nature.center),
            np.zeros(rows, dtype=bool),
            np.zeros(rows),
            *np.zeros((2, len(nodes))),
        )
        self.multipliers: list[Floats] | None = None

    def respond(self, policy: Floats, payoff: Floats, active: Ints | None = None) -> Floats:
        """Per node, its level. `payoff` is per entry."""
        model, nature = self._nature.model, self._nature
        fixed = model.state_start, model.row_start, frozen(model.successor), nature.center
        stage = StageGame(*fixed, self.row_cost, payoff, np.zeros(len(self.nodes)))
        self.multipliers = nature.respond(
            stage, self._every if active is None else active, frozen(policy), self.response
        )
        return self.response.lower

    def payoff(self, controller: Controller, values: Floats, leak: float) -> Floats:
        ahead = controller.ahead(values) * carry_of(self.cost.model, leak)[self.nodes.successor]
        return ahead[self.nodes.entry_move] + self._entry_cost

    def evaluate_average(
        self, controller: Controller, values: Floats, reached: Bools, clock: Clock
    ) -> Floats:
        """Relative values, whose residual is as flat as it gets on the nodes that are reached."""
        best, spans = values, [math.inf] * TUNING.average_patience
        for turn in range(TUNING.most_evaluations):
            residual = (
                self.respond(controller.policy, self.payoff(controller, values, 0.0)) - values
            )
            span = float(np.ptp(residual[reached]))
            best, spans = values if span < min(spans) else best, [*spans, span]
            recent, before = (
                min(part) for part in np.split(spans, [-TUNING.average_patience])[::-1]
            )
            flat = span <= 1e-10 * self.cost.largest_cost + 1e-13 * np.abs(values).max()
            if flat or recent > TUNING.progress * before or (turn and clock.expired):
                break
            chain = ControllerChain(controller, self.cost.model, self.response.kernel, 0.0)
            values = values + chain.solve(
                np.where(reached, residual, residual[reached].mean()), 0.0
            )
        self.respond(controller.policy, self.payoff(controller, best, 0.0))
        return best

    def evaluate(
        self,
        controller: Controller,
        values: Floats,
        accuracy: float,
        clock: Clock,
        leak: float = TUNING.leak,
        fee: Floats | float = 0.0,
    ) -> Floats:
        """To a residual of `accuracy`. `fee` is paid at each step. It leaves its response."""
        last = math.inf
        for turn in range(TUNING.most_evaluations):
            residual = (
                self.respond(controller.policy, self.payoff(controller, values, leak))
                + fee
                - values
            )
            size = float(np.max(np.abs(residual) - 1e-15 * np.abs(values)))
            stalled = size > last / 2 and size < 1e3 * self._nature.precision * np.abs(values).max()
            if not size > accuracy or stalled or (turn and clock.expired):
                break
            chain = ControllerChain(controller, self.cost.model, self.response.kernel, leak)
            values, last = (
                values + chain.solve(residual, max(accuracy, 1e-3 * size if turn < 2 else 0.0)),
                size,
            )
        return values


class ControllerScoring(PolicyScoring):
    """Finds a controller's worst cases, and proves them with the checker's own steps."""

    def __init__(self, instance: Instance, controller: Controller) -> None:
        self._instance, self.controller, self._nodes = instance, controller, controller.nodes
        self._nature = nature_on_nodes(instance, controller.nodes)
        self._natures, self._values = dict[Linear, NodeNature](), dict[Linear, Floats]()

    @cached_property
    def _edges(self) -> tuple[Ints, Ints]:
        return self.controller.edges()

    def values(self, cost: Linear, clock: Clock, start: Floats | None = None) -> Floats:
        """Without a discount, they have a margin that makes their inequalities strict."""
        if cost not in self._values:
            nature = self._natures[cost] = NodeNature(self._nodes, self._nature, cost)
            start = np.zeros(len(self._nodes)) if start is None else start
            if cost.model.criterion.is_average:
                values = nature.evaluate_average(self.controller, start, self._reached, clock)
            else:
                values = nature.evaluate(self.controller, start, 0.0, clock, TUNING.proof_leak)
            if not cost.model.criterion.unit_mass:
                fee = self._fee(cost, values)
                values = nature.evaluate(
                    self.controller, values * (fee > 0), 0.0, clock, TUNING.proof_leak, fee
                ) * (fee > 0)
            self._values[cost] = values
        return self._values[cost]

    def _fee(self, cost: Linear, values: Floats) -> Floats:
        """None where nothing can be paid any more, as the values are exactly 0 there."""
        nodes, (origin, target) = self._nodes, self._edges
        pays = (
            sums(np.abs(cost.by_entry()), cost.model.row_start)[nodes.origin.rows]
            * self.controller.policy
        )
        paying = reached_from(sums(pays, nodes.row_start) > 0, target, origin)
        met = np.abs(values[self._reached & (np.abs(values) < 1e9 * cost.largest_cost)])
        return paying * (TUNING.proof_margin * met.max(initial=0.0) + 1e-100)

    @cached_property
    def _reached(self) -> Bools:
        first = self.controller.start * self._instance.model.initial[self._nodes.state] > 0
        return reached_from(first, *self._edges)

    def _envelope(
        self, cost: Linear, values: Floats, residual: Callable[[], Floats]
    ) -> Floats | None:
        """It leaves out the nodes that are never reached."""
        if cost.model.criterion.contracts:
            return None
        if not cost.model.criterion.is_average:
            return 1.0 * ~self._reached
        # The tables of a result are normalised again when they are read, which moves last digits.
        stepped = residual() + 32 * EPSILON * (np.ptp(values) + cost.largest_cost)
        return np.where(self._reached, stepped[self._reached].max(), stepped.max())

    def _steps(self, cost: Linear) -> ControllerSteps:
        return ControllerSteps(self.controller, cost.model, self._nature, False, with_margin=True)

    def _level(self, cost: Linear, values: Floats) -> float:
        return float(
            cost.model.criterion.source()[self._nodes.state] * self.controller.start @ values
            + cost.constant
        )

    def score(self, goal: Goal, clock: Clock) -> Score:
        found = []
        for cost in (case.tangent(np.empty(0)) for case in goal.function.cases()):
            cost = next((value for value in self._values if _alike(value, cost)), cost)
            values, steps = self.values(cost, clock), self._steps(cost)
            gains = partial(steps.gains, steps.cost(cost), steps.policy, values)
            multipliers = self._nature.all_multipliers(gains)
            residual = partial(steps.highest_residual, cost, values, multipliers)
            proof = NodeValues(values, multipliers, self._envelope(cost, values, residual))
            try:
                high = float(steps.highest(cost, *proof))
            except Rejected:
                high = math.inf
            level = high if cost.model.criterion.is_average else self._level(cost, values)
            found.append((high + 1e-14 * abs(high), level, cost, proof))
        high, cost = max(values[0] for values in found), max(found, key=lambda values: values[1])[2]
        kernel = self._natures[cost].response.kernel
        occupancy = pooled_occupancy(self.controller, cost.model, kernel)
        attained, proofs = (
            min(cost.value(occupancy), high),
            ControllerGuarantee([values[3] for values in found]),
        )
        return Score(
            high,
            attained,
            1e-11 * cost.magnitudes().value(occupancy),
            occupancy.kernel,
            proofs,
            choice=kernel,
        )

    def scored(self, clock: Clock) -> Scored:
        model = self._instance.model
        scores = [self.score(goal, clock) for goal in self._instance.goals]
        nominal = pooled_occupancy(
            self.controller, model, model.probability[self._nodes.origin.entries]
        )
        return Scored(nominal.policy, scores, self.controller)

    def scorer(self, goal: Goal) -> Scorer:
        return _OneGoal(partial(self.score, goal))

    def worst_occupancy(self, goal: Goal, score: Score) -> Occupancy:
        assert score.choice is not None
        return pooled_occupancy(self.controller, goal.model, score.choice)

    def violation(self, goal: Goal, score: Score, clock: Clock) -> ControllerViolation | None:
        assert score.choice is not None
        nodes, kernel = self._nodes, Kernel(score.choice, self._nature.model.successor)
        witnessed = WitnessedKernel(kernel, self._nature.all_witnesses(score.choice))
        for place, case in enumerate(goal.function.cases()):
            cost = case.tangent(np.empty(0))
            steps, chain = (
                self._steps(cost),
                ControllerChain(self.controller, cost.model, score.choice, TUNING.proof_leak),
            )
            paid = sums(
                score.choice * cost.by_entry()[nodes.origin.entries], nodes.origin.row_start
            )
            values = chain.solve(paid := sums(self.controller.policy * paid, nodes.row_start), 0.0)
            if not cost.model.criterion.unit_mass:
                values = chain.solve(paid - (fee := self._fee(cost, values)), 0.0) * (fee > 0)
            try:
                member = steps.member(*witnessed)
                residual = partial(steps.negated_lowest_residual, cost, member, values)
                proof = NodeValues(values, [], self._envelope(cost, values, residual))
                lower = steps.lowest(cost, member, values, proof.unreached)
            except (Rejected, Uncheckable):
                continue
            if lower - 1e-13 * abs(lower) > goal.allowed:
                return ControllerViolation(place, witnessed, proof)
        return None

    def with_all_proofs(self, scored: Scored, clock: Clock) -> Scored:
        """As `finished`, which draws nothing at random here."""
        return self.finished(self._instance.constraints, scored, np.random.default_rng(0), clock)


class _OneGoal(Scorer):
    """A controller's goals are piecewise linear, so one evaluation of each piece is exact."""

    def __init__(self, score: Callable[[Clock], Score]) -> None:
        self._score = score

    def run(
        self, stop: StoppingRule, random: np.random.Generator, clock: Clock, branching: bool = True
    ) -> Score:
        return self._score(clock)


def _alike(first: Linear, second: Linear) -> bool:
    same = first.model is second.model and first.constant == second.constant
    return (
        same and np.array_equal(first.row, second.row) and np.array_equal(first.entry, second.entry)
    )
