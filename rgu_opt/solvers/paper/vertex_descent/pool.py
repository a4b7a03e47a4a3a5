"""The vertices that vertex descent looks at: all of them, or those that nature has played."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.gradients import LEAST_PROBABILITY, exact_gradient
from rgu_opt.bellman.operator import Bellman
from rgu_opt.linalg.flow import FlowEquations
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.paper.settings import TUNING
from rgu_opt.solvers.scoring.ascent import ascend, random_cost, respond_to
from rgu_opt.support.arrays import Floats, Ints, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Function


class VertexValues(NamedTuple):
    """The goals' values under one policy, at each vertex of the pool."""

    policy: Floats
    kernels: Floats
    values: list[Floats]  # per goal: (cases, kernels)

    @property
    def levels(self) -> Floats:
        return np.array([values.max() for values in self.values])


class VertexPool:
    """Scores a policy at the vertices, and gives its gradients there."""

    def __init__(
        self, instance: Instance, every: Floats | None, random: np.random.Generator
    ) -> None:
        self._bellman, self._model, self._random = Bellman(instance.nature), instance.model, random
        self._cases = [goal.function.cases() for goal in instance.goals]
        self._flow, self._generating = FlowEquations(instance.model), every is None
        self._kernels = instance.nature.center[None] if every is None else every
        self._batch = max(TUNING.numbers_per_batch // instance.model.state_count**2, 1)

    def _occupancies(self, policy: Floats, kernels: Floats) -> list[Occupancy]:
        model = self._model
        if model.state_count > TUNING.dense_states:
            return [self._bellman.occupancy(policy, Kernel(p, model.successor)) for p in kernels]
        batches = (kernels[at : at + self._batch] for at in range(0, len(kernels), self._batch))
        return [
            occupancy for batch in batches for occupancy in self._flow.occupancies(policy, batch)
        ]

    def _values(self, policy: Floats, kernels: Floats) -> list[Floats]:
        found = self._occupancies(policy, kernels)
        return [np.array([list(map(case.value, found)) for case in cases]) for cases in self._cases]

    def score(self, policy: Floats, clock: Clock) -> VertexValues:
        scored = VertexValues(policy, self._kernels, self._values(policy, self._kernels))
        if not self._generating:
            return scored
        new = np.array(
            [
                k
                for pair in zip(self._cases, scored.values, strict=True)
                for case, values in zip(*pair, strict=True)
                for k in self._generate(case, policy, values, clock)
            ]
        )
        kernels = np.vstack((self._kernels, new))
        values = list(map(np.hstack, zip(scored.values, self._values(policy, new), strict=True)))
        # Each kernel's best rank for any case. Of twins, one stays.
        distinct = np.unique(kernels.round(12), axis=0, return_index=True)[1]
        ranks = np.argsort(np.argsort(-np.vstack(values)[:, distinct], axis=1), axis=1).min(axis=0)
        kept = distinct[np.argsort(ranks, kind="stable")[: TUNING.most_generated]]
        self._kernels = kernels[kept]
        return VertexValues(policy, self._kernels, [value[:, kept] for value in values])

    def _generate(
        self, case: Function, policy: Floats, values: Floats, clock: Clock
    ) -> list[Floats]:
        """Climb from the worst known kernel, and from a random one."""
        bellman = self._bellman
        if (cost := case.as_linear()) is not None:
            return [respond_to(bellman, case, policy, cost, clock).occupancy.kernel.probability]
        known = self._occupancies(policy, self._kernels[[values.argmax()]])[0]
        costs = case.tangent_at(known), random_cost(case, self._random)
        bad_kernels = (
            ascend(bellman, case, respond_to(bellman, case, policy, c, clock), clock) for c in costs
        )
        return [worst.occupancy.kernel.probability for worst in bad_kernels]

    def refreshed(self, scored: VertexValues) -> VertexValues:
        """With the vertices that have been generated since."""
        if not self._generating:
            return scored
        kernels = np.unique(np.vstack((scored.kernels, self._kernels)), axis=0)
        return VertexValues(scored.policy, kernels, self._values(scored.policy, kernels))

    def gradients(self, scored: VertexValues, goal: int, cases: Ints, kernels: Ints) -> Floats:
        """In the policy: one line for each pair of a case and a kernel."""
        model, policy, functions = self._model, scored.policy, [self._cases[goal][c] for c in cases]
        chosen = scored.kernels[kernels]
        if model.state_count > TUNING.dense_states or len(chosen) > self._batch:
            pairs = zip(functions, chosen, strict=True)
            return np.array(
                [exact_gradient(self._bellman.chain, f, policy, p).policy for f, p in pairs]
            )
        found, floored = self._occupancies(policy, chosen), np.maximum(policy, LEAST_PROBABILITY)
        tangents = [f.tangent_at(occupancy) for f, occupancy in zip(functions, found, strict=True)]
        paid = np.array(
            [
                t.row_cost(floored) + t.expected_entry_cost(o.kernel)
                for t, o in zip(tangents, found, strict=True)
            ]
        )
        means = sums(policy * paid, model.state_start)[..., None]
        values = np.linalg.solve(self._flow.systems(policy, chosen), means)[..., 0]
        future = sums(chosen * values[:, model.successor], model.row_start)
        visits = np.array([occupancy.of_state for occupancy in found])
        return visits[:, model.row_state] * (paid + model.criterion.discount * future)
