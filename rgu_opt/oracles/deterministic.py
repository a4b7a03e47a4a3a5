"""The Bellman update when only deterministic policies count.

    T v(s) = min over a, max over p of  q_a(p)

One action is played, so it meets the state's whole budget (Wiesemann, Kuhn and Rustem, 2013).
"""

from itertools import takewhile

import numpy as np

from rgu_opt.model.cone_form import ConeForm
from rgu_opt.oracles.nature import Multipliers, RectangularNature
from rgu_opt.oracles.stage import Response, StageGame, VectorisedUpdate
from rgu_opt.policies.policy import nth_actions
from rgu_opt.support.arrays import Bools, Floats, Ints, frozen, minima, pure_at, spread, sums
from rgu_opt.support.clock import run_is_late


class DeterministicNature(RectangularNature):
    """Each row meets nature's whole budget, as it is played alone.

    An update's kernel joins rows of different kernels of the set, and no policy has entropy.
    """

    def __init__(self, nature: RectangularNature) -> None:
        super().__init__(nature.model, nature.center)
        self._nature, self.precision = nature, nature.precision
        self.rows_alone, self.compiled = nature.row_by_row(), nature.compiled

    def respond(
        self, stage: StageGame, states: Ints, policy: Floats, response: Response
    ) -> Multipliers:
        return self._nature.respond(stage, states, policy, response)

    def update(
        self, stage: StageGame, states: Ints, entropy: float, policy: Floats, response: Response
    ) -> None:
        if self.rows_alone is not None:
            return self.rows_alone.update(stage, states, 0.0, policy, response)
        model, trial = self.model, Response(*(np.array(array) for array in response))
        payoff = stage.future[stage.successor] + (stage.entry_cost if len(stage.entry_cost) else 0)
        response.kernel[:] = self.center  # for the rows that there is no time for
        response.row_value[:] = stage.row_cost + sums(self.center * payoff, model.row_start)
        for pure in takewhile(lambda _: not run_is_late(), nth_actions(model)):
            self._nature.respond(stage, states, frozen(pure), trial)
            np.copyto(response.row_value, trial.row_value, where=pure > 0)
            np.copyto(response.kernel, trial.kernel, where=spread(pure > 0, model.row_start))
        response.moved[:] = True
        response.lower[:] = minima(response.row_value, model.state_start)
        policy[:] = pure_at(-response.row_value, model.state_start)
        return None

    def vectorised(self) -> VectorisedUpdate | None:
        return None if self.rows_alone is None else self.rows_alone.vectorised()

    def parts(self) -> list[tuple[RectangularNature, Ints]]:
        return self._nature.parts()

    def form(self, state: int) -> ConeForm:
        return self._nature.form(state)

    def project(self, point: Floats) -> Floats:
        return self._nature.project(point)

    def fixed_rows(self) -> Bools:
        return self._nature.fixed_rows()
