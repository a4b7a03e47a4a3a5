"""One Bellman step in many models at once, over the policies of some cells.

A *flow* is one model under one criterion, with costs of its own. For any values v, with the
advantages a = c + P v - v of the cells' vertices, each policy with the occupancy x costs

    source . v + x . a  >=  level + x . (a - least of a),     level = source . v + least of a.

Values for every model at every leaf would make a result huge. So the checker is offered them as it
goes, and nothing rests on their being good ones.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from rgu_opt.checker.arithmetic import Arithmetic, double
from rgu_opt.checker.criteria import FlowData
from rgu_opt.checker.fields import Rejected
from rgu_opt.checker.steps import Cost, Envelope, Proved, RepairedKernel, Steps
from rgu_opt.model.mdp import Model
from rgu_opt.policies.cells import CellVertices
from rgu_opt.policies.moves import Moves
from rgu_opt.support.arrays import EPSILON, Floats, Ints, owners

_ACCURACY = 1e-11  # relative. A level that loses more to rounding gets values with a margin
_AVERAGE_ACCURACY = 1e-7
SAFE_SHARE = 1 - 2.0**-30  # of a product of numbers that are never negative: it covers rounding


class Lookahead(NamedTuple):
    """See `lookahead.py`."""

    visits: Floats  # (states, flows)
    layers: list[tuple[Ints, Ints]]  # of branches: each one's parent in the layer before, and move


class BatchOffer(Protocol):
    """The solvers' suggestions for many models at once. The checker trusts none of them."""

    def optimum(
        self, model: Model, moves: Moves, vertices: CellVertices, costs: Floats
    ) -> tuple[Floats, Floats]:
        """Each flow's best values (states, flows), and its policy (rows, flows)."""

    def undiscounted(
        self, steps: OrdinarySteps, costs: Floats, values: Floats
    ) -> tuple[Floats, Floats | None]:
        """From values near the best, some that prove a lower bound, and their envelope."""

    def lookahead(
        self, moves: Moves, source: Floats, advantages: Floats, threshold: float
    ) -> Lookahead: ...


class Levels(NamedTuple):
    """The last axis is by flow."""

    least: Any
    advantages: Any  # per vertex, and never negative
    # These two are estimates. The first is by how much a replay's `least` may be lower.
    roundoff: Floats
    policy: Floats


class OrdinarySteps:
    """The steps of one ordinary MDP, whose chances are right to a rounding of their sizes."""

    def __init__(self, model: Model, chance: Any, size: Any, exact: bool, rate: float) -> None:
        self.model, self._steps = model, Steps(model, [], exact)
        self._kernel, self._steps.arithmetic.rate = (
            RepairedKernel(chance, model.successor, size, 0),
            rate,
        )

    def restart(self, initial: Any) -> None:
        self._steps.flow.restart(initial)

    def with_margin(self) -> OrdinarySteps:
        chance, size = map(double, (self._kernel.probability, self._kernel.size))
        return OrdinarySteps(self.model, chance, size, False, 3 * self._steps.arithmetic.rate)

    def _cost(self, costs: Any) -> Cost:
        return Cost(costs, np.zeros(self.model.entry_count, dtype=costs.dtype), 0.0, 0)

    def lower_bound(self, costs: Any, values: Floats, envelope: Floats | None) -> Proved:
        steps, whole = self._steps, None if envelope is None else Envelope(envelope)
        return steps.lower_bound(
            self._cost(costs), [self._kernel], steps.convert(values), False, whole
        )

    def advantages(self, costs: Any, values: Floats) -> Any:
        return self._steps.advantages(self._cost(costs), self._kernel, self._steps.convert(values))


class BatchSteps:
    """The Bellman steps of many models at once, under one criterion."""

    def __init__(self, model: Model, exact: bool, offer: BatchOffer) -> None:
        self.model, self.arithmetic, self._offer = model, Arithmetic(model, exact), offer
        self.arithmetic.rate *= 4  # chances are also normalised, merged and mixed
        self.convert, self.flow = self.arithmetic.convert, FlowData(model, self.arithmetic)

    def _optimum(self, moves: Moves, vertices: CellVertices, costs: Any) -> tuple[Floats, Floats]:
        if self.arithmetic.exact:
            moves = moves._replace(chance=double(moves.chance), size=None)
            vertices, costs = vertices._replace(share=double(vertices.share)), double(costs)
        values, policy = self._offer.optimum(self.model, moves, vertices, costs)
        if not np.isfinite(values).all():
            raise Rejected("a number overflows")
        return values, policy

    def levels(self, moves: Moves, vertices: CellVertices, costs: Any) -> Levels:
        """`costs` are (rows, flows)."""
        values, policy = self._optimum(moves, vertices, costs)
        if not self.model.criterion.contracts:
            least, advantages = self._undiscounted(moves, vertices, costs, values)
            # The offer's values come from a discount near 1, and have fewer digits.
            roundoff = 100 * _ACCURACY * (np.abs(double(least)) + np.abs(values).max(axis=0))
            if self.model.criterion.unit_mass:
                roundoff = _AVERAGE_ACCURACY * np.abs(policy * double(costs)).max(axis=0)
            return Levels(least, advantages, roundoff, policy)
        least, advantages, size = self._step(moves, vertices, costs, values)
        source = double(self.flow.source)
        estimate, scale = source @ values, source @ np.abs(values)
        roundoff = np.abs(estimate - double(least)) + self.arithmetic.rate * scale
        if (roundoff <= _ACCURACY * scale).all():
            return Levels(least, advantages, 2 * roundoff, policy)
        # A huge value anywhere leaves a large residual there. Values for slightly lower costs
        # give every residual the safe sign, and lose only in proportion to what the policy meets.
        values = self._optimum(
            moves, vertices, costs - self.convert(4 * self.arithmetic.rate) * size
        )[0]
        again, others, _ = self._step(moves, vertices, costs, values)
        least, advantages = np.maximum(again, least), np.where(again > least, others, advantages)
        return Levels(
            least, advantages, 2 * np.abs(estimate - double(least)) + _ACCURACY * scale, policy
        )

    def _step(
        self, moves: Moves, vertices: CellVertices, costs: Any, values: Any
    ) -> tuple[Any, Any, Any]:
        values, start, error = self.convert(values), moves.row_start[:-1], self.arithmetic.error
        ahead = (self.flow.carry[:, None] * values)[moves.successor]
        here, terms = values[self.model.row_state], moves.chance * ahead
        sizes = np.abs(terms) if moves.size is None else moves.size * np.abs(ahead)
        size = np.abs(costs) + np.abs(here) + np.add.reduceat(sizes, start)
        advantages = vertices.means(costs - here + np.add.reduceat(terms, start) - error(size))
        lowest, terms = np.minimum(advantages.min(axis=0), 0), self.flow.source[:, None] * values
        summing = 1 + len(values) * EPSILON / self.arithmetic.rate
        least = terms.sum(axis=0) + lowest - error(summing * np.abs(terms).sum(axis=0) - lowest)
        return least, advantages - lowest, size

    def _undiscounted(
        self, moves: Moves, vertices: CellVertices, costs: Any, values: Floats
    ) -> tuple[Any, Any]:
        mixed, rate, exact = moves.mixed(vertices), self.arithmetic.rate, self.arithmetic.exact
        size = mixed if moves.size is None else moves._replace(chance=moves.size).mixed(vertices)
        costs, found = vertices.means(costs - self.arithmetic.error(np.abs(costs))), []
        for flow, chance in enumerate(mixed.chance.T):
            model, paid = mixed.as_model(self.model, double(chance.copy())), costs[:, flow].copy()
            steps = OrdinarySteps(model, chance, size.chance[:, flow], exact, rate)
            improved, envelope = self._offer.undiscounted(
                steps, double(paid), values[:, flow].copy()
            )
            advantages = steps.advantages(paid, improved)
            if self.model.criterion.unit_mass:  # with no source, they add nothing to a bound
                advantages = (
                    advantages
                    - np.minimum.reduceat(advantages, mixed.state_start[:-1])[
                        owners(mixed.state_start)
                    ]
                )
            found.append(
                (steps.lower_bound(paid, improved, envelope).bound, np.maximum(advantages, 0))
            )
        least, advantages = (np.array(column).T for column in zip(*found, strict=True))
        return least, advantages

    def least_visits(self, moves: Moves, vertices: CellVertices) -> Any:
        """(states, flows): below each policy's occupancy, in the states that have a choice."""
        states, count = np.flatnonzero(np.diff(vertices.state_start) > 1), moves.chance.shape[1]
        visits = self.convert(np.zeros((self.model.state_count, count)))
        if len(states) and self.model.criterion.contracts:
            costs = self.convert(1.0 * (self.model.row_state[:, None] == np.repeat(states, count)))
            moves = moves.of_models(np.tile(np.arange(count), len(states)))
            least = self._step(moves, vertices, costs, self._optimum(moves, vertices, costs)[0])[0]
            visits[states] = np.maximum(least, 0).reshape(-1, count)
        return visits

    def sure_flow(self, moves: Moves) -> tuple[Any, Any]:
        """Below the source (states, flows), and below each move's chance times the carry."""
        safe, size = self.convert(SAFE_SHARE), moves.chance if moves.size is None else moves.size
        chance = np.maximum(moves.chance - self.arithmetic.error(size), 0)
        source = np.repeat(safe * self.flow.source[:, None], chance.shape[1], axis=1)
        return source, chance * (safe * self.flow.carry)[moves.successor, None]
