"""The figures that a result about tails shows beside its proofs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from rgu_opt.bellman.tails.runs import Runs
from rgu_opt.checker.tails.claims import timelines_inside
from rgu_opt.linalg.law import TotalLaw, law_of_total
from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.model.mdp import Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.model.running_total import payments
from rgu_opt.policies.memories import Memories
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.tails.goals import signals_and_discount
from rgu_opt.problem.tails.product import policy_product
from rgu_opt.problem.tails.timeline import Step, Timeline, steps_to_follow
from rgu_opt.proofs.scores import Scored
from rgu_opt.proofs.tails import TailGuarantee
from rgu_opt.results.outcome import Gaps
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.tails.scoring import worst_runs
from rgu_opt.support.arrays import Floats, Ints, dot, normalised, spread, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.composition import function_of
from rgu_opt.terms.expression import Atom, Expression, constant_of, weighted_atoms

_CLOSE = Gaps(1e-2, 1e-9)


def memories_of(instance: Instance, scored: Scored) -> Memories:
    """Return a scored policy in the form that the passes take, whether it has memory or not."""
    assert instance.tails is not None
    return scored.memories or instance.tails.without_memory(scored.policy)


class TailAnalysis:
    """It provides `results.outcome.Analysis`, and the policy's runs."""

    def __init__(self, instance: Instance, scored: Scored | None) -> None:
        assert instance.tails is not None
        self._instance, self._problem, self._scored = instance, instance.tails, scored
        self._laws: dict[tuple[str, int | None], TotalLaw] = {}
        self._flows: dict[int | None, list[Floats]] = {}

    @cached_property
    def fixed_row_count(self) -> int:
        nature = self._instance.nature
        with Clock(TUNING.brief_seconds).running():
            return int(nature.fixed_rows().sum() - nature.model.terminal.sum())

    def runs(self, goal: int | None) -> list[tuple[float, Runs]]:
        """Under a goal's worst case, or with None the nominal one. Several models have weights."""
        assert self._scored is not None
        problem, policy = self._problem, memories_of(self._instance, self._scored)

        def under(timeline: Timeline) -> Runs:
            return Runs(timeline, policy_product(timeline, policy))

        if goal is None:
            return [(1.0, under(problem.nominal))]
        proof, choice = self._scored.scores[goal].proof, self._scored.scores[goal].choice
        if problem.has_parameters:
            return [(1.0, under(timelines_inside(problem, choice)[0]))]
        if choice is not None:
            return [(float(choice[k]), under(problem.covering[k])) for k in np.flatnonzero(choice)]
        if problem.rectangular.is_fixed or not (isinstance(proof, TailGuarantee) and proof.cases):
            return [(1.0, under(problem.rectangular))]
        alone = problem.goals.alone(goal)
        return [(1.0, worst_runs(problem.rectangular, alone, policy, proof.cases[0]))]

    def flows(self, goal: int | None, clock: Clock | None = None) -> list[Floats]:
        """Per step of a horizon, each entry's chance. Without one, their discounted sum."""
        if goal not in self._flows:
            has_steps = bool(self._instance.by_period)
            discount = 1.0 if has_steps else self._instance.model.criterion.discount
            found = [np.zeros(stage.entry_count) for stage in self._problem.stages]
            for weight, runs in self.runs(goal):
                for now, (flow, _) in enumerate(runs.flows(discount, clock or Clock())):
                    found[now * has_steps] += weight * flow
            self._flows[goal] = found
        return self._flows[goal]

    def occupancies(self, goal: int | None) -> Iterator[Occupancy]:
        """The policy and the kernel are averaged over the memories, which keeps the occupancy."""
        instance, criterion = self._instance, self._instance.model.criterion
        visits = criterion.source()
        for now, (stage, flow) in enumerate(
            zip(self._problem.stages, self.flows(goal), strict=True)
        ):
            policy, kernel = _averaged(stage, flow)
            if not isinstance(criterion, Horizon):
                yield chain_of(instance.model).occupancy(policy, kernel)
                return
            model = stage.under(Horizon(criterion.schedule, criterion.start, now))
            yield (found := Occupancy(model, policy, kernel, visits))
            visits = criterion.discount * np.bincount(kernel.successor, found.flow, len(visits))

    def law(self, total: Expression, goal: int | None) -> TotalLaw:
        """Of a sum of totals, under a goal's worst case, or with None the nominal one."""
        if (key := (str(total), goal)) not in self._laws:
            self._laws[key] = TotalLaw.mixed(
                [(w, self._law_of(runs, total)) for w, runs in self.runs(goal)]
            )
        return self._laws[key]

    def _law_of(self, runs: Runs, total: Expression) -> TotalLaw:
        model, timeline = self._problem.model, runs.timeline
        signals, discount = signals_and_discount(total, model)

        @lru_cache(2)
        def paid_in(step: Step) -> Floats:
            return payments(
                step.stage, signals, discount, step.is_last and not timeline.is_truncated
            )[0]

        def moves(now: int, points: Ints) -> tuple[Ints, Floats, Ints, Floats]:
            start, entry, chance, target, _ = runs.moves(now, points)
            paid = paid_in(timeline.steps[0 if timeline.loops else now])[entry]
            return start, chance, target, paid * timeline.scale(now, discount)

        steps, ends = steps_to_follow(model, model.discount), model.horizon is not None
        found = law_of_total(runs.points, runs.mass, moves, steps, ends)
        return found._replace(
            values=found.values + constant_of(total),
            is_exact=found.is_exact and not timeline.is_truncated,
        )

    def nominal_level(self, goal: int) -> float:
        """Without ambiguity it is the proved level, if that is close. Else it is an estimate."""
        assert self._scored is not None
        high, low = self._scored.scores[goal][:2]
        if self._instance.unambiguous and _CLOSE.closed(high, low):
            return high
        expression, timeline = self._problem.goals.stated[goal].expression, self._problem.nominal
        level, linear = constant_of(expression), list[tuple[float, Atom]]()
        for weight, atom in weighted_atoms(expression):
            if atom.measure == "tail":
                level += weight * tail_level(self.law(atom.arguments[0], None), atom, weight)
            elif self._instance.by_period:
                linear.append((weight, atom))
            else:
                (nominal,) = self.occupancies(None)
                level += weight * function_of(Expression.of(atom), nominal.model).value(nominal)
        for now, flow in enumerate(self.flows(None) if linear else ()):
            level += dot(flow, timeline.linear_costs(now, tuple(linear), 0))
        return level + timeline.paid_at_start(tuple(linear))

    def best_case(self, goal: int) -> None:
        return None


def tail_level(law: TotalLaw, atom: Atom, weight: float) -> float:
    """Return a tail term's level, if its total has this law and the goal gives it this weight."""
    _, number, kind = atom.arguments
    if kind == "cvar":
        return law.cvar(number) if weight > 0 else -law.negated().cvar(number)
    if kind in ("above", "from"):
        return law.above(number, kind == "from")
    return law.quantile(number) if kind == "quantile" else law.excess(number)


def _averaged(stage: Model, flow: Floats) -> tuple[Floats, Any]:
    by_row = sums(flow, stage.row_start)
    kernel = np.where(
        spread(by_row > 1e-200, stage.row_start),
        normalised(flow, stage.row_start),
        stage.probability,
    )
    kernel = np.where(np.abs(kernel - stage.probability) > 1e-12, kernel, stage.probability)
    return normalised(by_row, stage.state_start), stage.nominal_kernel._replace(probability=kernel)
