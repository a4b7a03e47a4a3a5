"""The likelihood region: sum center log(center / p) <= radius. A probability of 0 may grow."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from rgu_opt.model.cone_form import Cone, ConeForm, row_sums
from rgu_opt.model.mdp import Model
from rgu_opt.model.set_description import SetDescription
from rgu_opt.oracles.compiled.by_row import row_sweeps
from rgu_opt.oracles.compiled.likely_law import worst_likely_law
from rgu_opt.oracles.compiled.nature import Sweeps
from rgu_opt.oracles.compiled.projection import LIKELIHOOD_DISTANCE
from rgu_opt.oracles.compiled.steps import payoff
from rgu_opt.oracles.compiled.tilted_update import TiltingNature
from rgu_opt.oracles.compiled.tilting import PRECISION, TiltingWorkspace
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.support.arrays import EPSILON, Floats, Ints, frozen, spread
from rgu_opt.support.compiling.loops import helper

# At this radius each row can move all but a negligible mass to any one successor.
WIDEST_RADIUS = 60.0


@helper
def _worst_row(
    stage: StageGame, radii: Floats, row: int, response: Response, work: TiltingWorkspace
) -> tuple[float, float]:
    first, last = stage.row_start[row], stage.row_start[row + 1]
    for entry in range(first, last):
        work.gains[entry - first] = payoff(stage, entry)
    attained, bound, _ = worst_likely_law(
        work.gains[: last - first],
        stage.center[first:last],
        radii[row],
        response.kernel[first:last],
    )
    response.moved[row] = True
    return stage.row_cost[row] + attained, stage.row_cost[row] + bound


_BY_ROW = row_sweeps(_worst_row, seconds=3.0, per_entry=3e-5)


class LikelihoodNature(TiltingNature):
    """Nature among the kernels under which the nominal frequencies are likely."""

    kind = "likelihood"
    divergence = LIKELIHOOD_DISTANCE

    def __init__(self, model: Model, radii: Floats, coupled: bool) -> None:
        super().__init__(model, radii, coupled)
        self.data = frozen(
            np.minimum(radii, WIDEST_RADIUS * (model.most_actions if coupled else 1))
        )
        self.precision = PRECISION + 10 * (model.longest_row + 2) * EPSILON
        # The checker lets no chance fall below 2^-30 of its center. Each unit of mass that does so
        # takes over 19 of the radius, so only a small chance can.
        most_mass = min(float(radii.max()) / 19, 1.0)
        if ((model.probability > 0) & (model.probability <= most_mass)).any():
            self.precision += 2.0**-29 * most_mass

    def describe(self, states: Ints) -> SetDescription:
        return replace(super().describe(states), precision=self.precision)

    @property
    def sweeps(self) -> Sweeps:
        return super().sweeps if self.coupled else _BY_ROW

    def form(self, state: int) -> ConeForm:
        """w >= center log(center / p), as (-w, center, p) in the exponential cone."""
        center, (groups, radii) = self.center[self.model.entries_of(state)], self.budgets(state)
        # Entries that cannot move are equalities: a cone without an interior is hard on solvers.
        fixed = spread(radii, groups) == 0
        size, seen = len(center), np.flatnonzero(~fixed & (center > 0))
        unit, count = sparse.eye_array(size + len(seen), format="csr"), len(seen)
        triples = sparse.vstack((unit[size:], 0 * unit[seen], -unit[seen]), format="csr")
        order = np.arange(3 * count).reshape(3, count).T.ravel()
        constant = np.r_[np.zeros(count), center[seen], np.zeros(count)][order]
        parts = [
            ConeForm.single(size, "zero", unit[np.flatnonzero(fixed)], center[fixed]),
            ConeForm.single(size, "nonnegative", row_sums(groups)[:, seen] @ unit[size:], radii),
            ConeForm(size, triples[order], constant, (Cone("exponential", 3),) * count),
        ]
        return ConeForm.stack(parts).within(radii.max() + len(self.model.rows_of(state)))
