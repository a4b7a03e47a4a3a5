"""What the solvers offer to `checker/batch.py`, both in a search and when a result is verified."""

from __future__ import annotations

from functools import cached_property

from rgu_opt.bellman import averages, totals
from rgu_opt.bellman.batch import Batch
from rgu_opt.bellman.lookahead import Explorer
from rgu_opt.bellman.players import policy_against
from rgu_opt.checker.batch import Lookahead, OrdinarySteps
from rgu_opt.checker.steps import Proved
from rgu_opt.model.mdp import Model
from rgu_opt.policies.cells import CellVertices
from rgu_opt.policies.moves import Moves
from rgu_opt.problem.instance import Instance
from rgu_opt.support.arrays import Floats, pure_at, sums
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import Linear


class Batches:
    """Holds a `Batch` for each criterion, and so provides `checker.batch.BatchOffer`."""

    def __init__(self, instance: Instance, clock: Clock | None = None) -> None:
        self._instance, self._clock = instance, clock or Clock()

    @cached_property
    def of(self) -> dict[Model, Batch]:
        """By a goal's model."""
        moves = Moves.of(self._instance.model)[0]
        return {
            model: Batch(model, moves) for model in {goal.model for goal in self._instance.goals}
        }

    def optimum(
        self, model: Model, moves: Moves, vertices: CellVertices, costs: Floats
    ) -> tuple[Floats, Floats]:
        return self.of[model].optimum(moves, vertices, costs, self._clock)

    def undiscounted(
        self, steps: OrdinarySteps, costs: Floats, values: Floats
    ) -> tuple[Floats, Floats | None]:
        return proved_values(steps, costs, values, self._clock)

    def explorer(self, moves: Moves, source: Floats) -> Explorer:
        batch = self.of[self._instance.model]
        return Explorer(moves, source, batch.order, batch.largest_component == 1)

    def lookahead(
        self, moves: Moves, source: Floats, advantages: Floats, threshold: float
    ) -> Lookahead:
        return self.explorer(moves, source).lookahead(advantages, threshold)


def proved_values(
    steps: OrdinarySteps, costs: Floats, values: Floats, clock: Clock
) -> tuple[Floats, Floats | None]:
    """Turn values near the best into some that prove a lower bound without a discount."""
    model, steps = steps.model, steps.with_margin()
    ahead = costs + sums(model.probability * values[model.successor], model.row_start)
    player = policy_against(model, pure_at(-ahead, model.state_start), model.probability)

    def check(paid: Linear, candidate: Floats, envelope: Floats | None) -> Proved:
        return steps.lower_bound(paid.row, candidate, envelope)

    cost = Linear(model, costs)
    if model.criterion.unit_mass:
        return averages.proved(cost, values, -1, lambda: player, check, clock)[1:]
    return totals.lower_bound(cost, player, lambda *claimed: check(cost, *claimed), clock)[1:]
