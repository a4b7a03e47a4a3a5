"""Looks for the reference, and the policy, whose log-sum bound is least (`checker/divergence.py`).

It is a game. Nature takes a step of policy iteration, the reference moves towards the flow that
she causes (fictitious play), and the policy takes a step of mirror descent.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rgu_opt.bellman.operator import Bellman
from rgu_opt.checker.divergence import LEAST_VISITS, ReferenceChain, divergence_terms
from rgu_opt.checker.next_states import NextStateLaws
from rgu_opt.linalg.factors import factorise
from rgu_opt.model.mdp import Kernel
from rgu_opt.solvers.scoring.settings import TUNING
from rgu_opt.support.arrays import Floats, minima, normalised, spread, sums
from rgu_opt.support.work import count_work
from rgu_opt.terms.function import Linear


class _CompiledLaws(NextStateLaws):
    """With the solvers' own oracle, which is quicker and charges no rounding."""

    def __init__(self, bellman: Bellman, policy: Floats) -> None:
        self._bellman, self._played = bellman, spread(policy, bellman.model.row_start)
        super().__init__(bellman.checker, policy)

    def reply(self, slopes: Floats) -> tuple[Floats, Floats]:
        """Nature's chances, by entry and by move."""
        kernel = self._bellman.worst_kernel(self.policy, slopes[self.move_of_entry])
        return kernel, np.bincount(self.move_of_entry, self._played * kernel, len(slopes))

    def _most(self, slopes: Floats) -> Floats:
        return sums(self.reply(slopes)[1] * slopes, self.start)


class DivergenceGame:
    """Its values are in units of the price of a divergence, so that they are the tilt."""

    def __init__(self, bellman: Bellman, parts: tuple[Linear, float], policy: Floats) -> None:
        self._bellman, self._flow, self.policy = bellman, bellman.checker.flow, policy
        self._laws = _CompiledLaws(bellman, policy)
        self._per_log = 1 / self._flow.accumulated(1.0)
        self._linear = parts[0] * (self._per_log / parts[1])
        self._centre, self._values = self._laws.centre, np.zeros(bellman.model.state_count)
        self._visits = self._occupancy(self._factors(self._centre))

    @property
    def reference(self) -> ReferenceChain:
        return ReferenceChain(self._visits, self._centre, self._values)

    def _factors(self, chances: Floats) -> Any:
        laws, count = self._laws, len(self._values)
        moves = sparse.csr_array((chances, (laws.origin, laws.target)), (count, count))
        factors = factorise(self._flow.discount * moves)
        count_work(3e-4 + 1e-7 * factors.nnz)
        return factors

    def _occupancy(self, factors: Any) -> Floats:
        return np.maximum(factors.solve(self._flow.source, "T"), LEAST_VISITS)

    def _natures_step(self) -> tuple[Floats, Floats, Floats]:
        """Her kernel, the chance of each move, and the occupancy."""
        model, laws = self._bellman.model, self._laws.around(self._centre)
        ahead, best = self._values[laws.target], np.full(model.state_count, -np.inf)
        kernel, chances = np.empty(model.entry_count), np.empty(len(ahead))
        for slopes, levels in laws.planes(partial(divergence_terms, laws.centre)):
            answer, moves = laws.reply(slopes + ahead)
            is_higher = (found := sums((slopes + ahead) * moves + levels, laws.start)) > best
            np.copyto(kernel, answer, where=spread(is_higher, model.entry_start))
            np.copyto(chances, moves, where=is_higher[laws.origin])
            best = np.maximum(best, found)
        paid = self._linear.expected_entry_cost(Kernel(kernel, model.successor))
        paid = sums(self.policy * (self._linear.row_cost(self.policy) + paid), model.state_start)
        paid += self._flow.discount * (best - sums(ahead * chances, laws.start))
        factors = self._factors(chances)
        self._values = factors.solve(paid + self._per_log * np.log(self._visits))
        return kernel, chances, self._occupancy(factors)

    def _policys_step(self, kernel: Floats, chances: Floats, length: float) -> None:
        model, laws = self._bellman.model, self._laws
        slopes = np.log((chances + 1e-12) / (self._centre + 1e-12)) + self._values[laws.target]
        costs = self._flow.discount * sums(kernel * slopes[laws.move_of_entry], model.row_start)
        costs += self._linear.row_cost(self.policy)
        costs += self._linear.expected_entry_cost(Kernel(kernel, model.successor))
        costs -= spread(minima(costs, model.state_start), model.state_start)
        length /= 1 + length * self._linear.entropy
        self.policy = normalised(self.policy * np.exp(-length * costs) + 1e-12, model.state_start)
        self._laws = _CompiledLaws(self._bellman, self.policy)

    def play(self, progress: float, moves_policy: bool) -> None:
        """One round. The steps shrink as `progress` goes from 0 to 1."""
        kernel, chances, visits = self._natures_step()
        share = TUNING.reference_step * (1 - progress)
        before = self._laws.centre
        if moves_policy:
            self._policys_step(kernel, chances, TUNING.policy_step * (1 - progress))
        laws, mixed = self._laws, (1 - share) * self._visits + share * visits
        pull = np.clip(share * visits / mixed, share / 2, 2 * share)[laws.origin]
        centre = self._centre + pull * (chances - self._centre) + laws.centre - before
        self._centre = normalised(laws.around(centre).centre, laws.start)
        self._visits = self._occupancy(self._factors(self._centre))

    def settle(self) -> None:
        """Let nature's values catch up with the reference."""
        for _ in range(3):
            self._natures_step()
