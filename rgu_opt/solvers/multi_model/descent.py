"""Descent among randomised policies, by linear programs in a trust region.

Each step minimises the risk of the cuts' first-order models. It is taken if it lowers
    objective + sum of penalty * excess over a limit,
with penalties above the program's prices. A step that curvature spoils is solved again with the
errors that it showed (a second-order correction: Fletcher, 1982).
"""

import math

import numpy as np

from rgu_opt.clock import Clock
from rgu_opt.model.arrays import Floats, Ints, minima, normalised, pure_at, spread, sums
from rgu_opt.solvers.multi_model.cuts import Cut, Cuts, Members, Point
from rgu_opt.solvers.multi_model.minimax import Columns, Optimum
from rgu_opt.solvers.multi_model.settings import TUNING


class Limits:
    """A search aims at `aims`, and accepts levels up to `allowed`. The objective's are unused."""

    def __init__(self, members: Members, margins: Floats) -> None:
        self.aims = np.array([goal.aim for goal in members.instance.goals]) - margins
        self.allowed = self.aims + 0.9 * (members.allowed - margins - self.aims)
        self._sizes = np.maximum(np.abs(self.aims), 1e-100)

    def merit(self, levels: Floats, penalties: Floats) -> Floats:
        return levels[..., 0] + np.maximum(levels - self.aims, 0.0)[..., 1:] @ penalties[1:]

    def met(self, point: Point) -> bool:
        return bool((point.levels <= self.allowed)[1:].all())

    def rank(self, point: Point) -> tuple[float, float]:
        excess = (np.maximum(point.levels - self.allowed, 0.0) / self._sizes)[1:].sum()
        return float(excess), float(point.levels[0])


class LinearModel:
    """The cuts at one policy, to first order."""

    def __init__(self, members: Members, cuts: Cuts, point: Point) -> None:
        self.cuts, self.point, self._model = cuts, point, members.instance.model
        visits, self._advantages = cuts.first_order_at(point)
        self.levels, self.slopes = cuts.levels_at(point), visits * self._advantages
        self._visits, self._unreached = visits.mean(axis=1), visits.max(axis=1) <= 1e-15
        self._weights = np.zeros(len(self.levels))
        # Per goal: about what a whole step could gain.
        gains = (np.maximum(-self.slopes, 0.0) + np.abs(self.slopes) * point.policy[:, None]).sum(
            axis=0
        )
        gains = np.array([gains[cuts.goal == goal].max() for goal in range(len(point.levels))])
        self.sizes = np.maximum(gains, 1e-6 * np.abs(point.levels))
        self.sizes[self.sizes < 1e-100] = 1.0

    def promising_rows(self, weights: Floats) -> Ints:
        """The played rows, and the best of the others."""
        played, start = self.point.policy > 0, self._model.state_start
        hopeful = (self.slopes.min(axis=1) < 0) | spread(sums(1 * played, start) > 1, start)
        others = np.flatnonzero(hopeful & ~played)
        if len(others) > TUNING.most_columns:
            slopes = self.slopes @ weights + TUNING.tie_breaking * self._visits * (
                self._advantages @ weights
            )
            lead = (slopes - spread(minima(slopes, start), start))[others]
            others = others[np.argsort(lead + slopes[others])[: TUNING.most_columns]]
        played[others] = True
        return np.flatnonzero(played & spread(sums(1 * played, start) > 1, start))

    def step(
        self, rows: Ints, radii: Floats, aims: Floats, clock: Clock, errors: Floats | float = 0.0
    ) -> tuple[Floats, Optimum] | None:
        """`radii` are per state. Returns the next policy."""
        state, policy = self._model.row_state[rows], self.point.policy.copy()
        scale, reach = float(radii.max()), radii[state]
        ends = -np.minimum(policy[rows], reach) / scale, reach / scale
        # Without this, a state that only slack members visit would be left to chance.
        ties = TUNING.tie_breaking * self._visits[rows] * (self._advantages[rows] @ self._weights)
        columns = Columns(self.slopes[rows] * scale, state, *ends, 0.0, ties * scale)
        limits = np.r_[self.point.levels[0], aims[1:]]
        found = self.cuts.minimax.solve(
            self.levels + errors, columns, limits, self.sizes * scale, clock
        )
        if found is None:
            return None
        policy[rows] += scale * found.amounts
        return normalised(policy * (policy > 1e-14), self._model.state_start), found

    def completed(self, policy: Floats, weights: Floats) -> Floats:
        """With good actions where no member goes, as these decide whether going there pays."""
        if not self._unreached.any():
            return policy
        greedy = pure_at(-(self._advantages @ weights), self._model.state_start)
        return np.where(self._unreached, greedy, policy)

    def predicted(self, policy: Floats) -> Floats:
        return self.levels + (policy - self.point.policy) @ self.slopes

    def first_weights(self, known: dict[Cut, float]) -> Floats:
        weights = np.array([known.get(cut, 0.0) for cut in self.cuts.each])
        worst = (
            self.cuts.minimax.worst_weights(self.levels)
            * (self.sizes[0] / self.sizes)[self.cuts.goal]
        )
        self._weights = weights + worst * (0.01 if weights.any() else 1.0)
        return self._weights


def descend(
    members: Members, policy: Floats, limits: Limits, gap: float, clock: Clock
) -> tuple[Point, Floats | None]:
    """The best policy met, and the goals' prices if the descent has ended by itself."""
    best = point = members.at(policy)
    start, held, known = members.instance.state_start, list[Cut](), dict[Cut, float]()
    radii, penalties = np.full(len(start) - 1, TUNING.first_radius), np.zeros(len(point.levels))
    last_step, prices, completions = np.zeros(len(policy)), None, 0
    for _ in range(TUNING.most_steps):
        if clock.expired or not np.isfinite(point.levels).all():
            return best, None
        model = LinearModel(members, members.selected([*held, *members.worst_cuts(point)]), point)
        rows, cuts = model.promising_rows(model.first_weights(known)), model.cuts
        if (stepped := model.step(rows, radii, limits.aims, clock)) is None:
            break
        policy, found = model.completed(stepped[0], stepped[1].weights), stepped[1]
        penalties, prices = np.maximum(2 * found.prices, penalties / 4), found.prices
        merit = limits.merit(point.levels, penalties)
        hoped = merit - limits.merit(cuts.minimax.levels(model.predicted(policy)), penalties)
        enough = (
            TUNING.descent_gap
            * gap
            * abs(point.levels[0])
            * limits.met(point)
            * math.sqrt(radii.max())
        )
        if hoped <= max(enough, 1e-14 * abs(merit)):
            policy = model.completed(point.policy, found.weights)
            if (completions := completions + 1) > TUNING.most_completions or (
                policy == point.policy
            ).all():
                break
            point, best = (own := members.at(policy)), own if best is point else best
            continue
        trials = [members.at(policy)]
        if (
            merit - limits.merit(trials[0].levels, penalties) < 0.7 * hoped
            and cuts.minimax.has_choice
        ):
            errors = cuts.levels_at(trials[0]) - model.predicted(policy)
            if (again := model.step(rows, radii, limits.aims, clock, errors)) is not None:
                trials.append(members.at(model.completed(again[0], found.weights)))
        best = min(best, *trials, key=limits.rank)
        trial = min(trials, key=lambda own: float(limits.merit(own.levels, penalties)))
        known, held = dict(zip(cuts.each, found.weights, strict=True)), cuts.used(found.weights)
        if (ratio := (merit - limits.merit(trial.levels, penalties)) / hoped) > 0:
            # A state that turns back is near its optimum, and takes shorter steps.
            step = trial.policy - point.policy
            turned = sums(step * last_step, start) < 0
            radii = radii * np.where(
                turned, 0.5, 2.0 if ratio > 0.5 else 1.0 if ratio > 0.1 else 0.5
            )
            point, last_step, radii = trial, step, np.minimum(radii, 1.0)
        else:
            held += members.worst_cuts(trial, 0)
            radii = np.minimum(radii, np.abs(policy - point.policy).max()) / 3
        if radii.max() < TUNING.least_radius:
            break
    return best, prices
