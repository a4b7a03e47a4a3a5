"""Scoring under parameters that all states share: branch and bound over their boxes.

In a box, each state may choose its own parameters. That set is rectangular, so its worst case is
proved as usual, and it shrinks to one kernel with the box (parameter lifting: Quatmann, Dehnert,
Jansen, Junges and Katoen, ATVA 2016). Ascent on the parameters gives the attained value.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from rgu_opt.bellman.gradients import Gradient, exact_gradient
from rgu_opt.bellman.operator import Bellman
from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.region import Region
from rgu_opt.oracles.affine import AffineNature, SharedParameters
from rgu_opt.oracles.compiled.region import highest_points
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.members import within_region
from rgu_opt.proofs.parts import Guarantee, ParameterGuarantees, ParameterSplit
from rgu_opt.proofs.scores import Score
from rgu_opt.solvers.scoring.rectangular import RectangularScorer
from rgu_opt.solvers.scoring.scorer import Scorer, StoppingRule
from rgu_opt.solvers.scoring.settings import TUNING
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock, WorkClock

Path = tuple[int, ...]  # the halves that lead to a box


class ParameterAscent:
    """Steps to the best point for the gradient, or else along the projected gradient."""

    def __init__(self, parameters: SharedParameters, goal: Goal, policy: Floats) -> None:
        self._parameters, self._given = parameters, (chain_of(goal.model), goal.function, policy)

    def gradient(self, point: Floats) -> Gradient:
        return exact_gradient(*self._given, self._parameters.probabilities(point))

    def value(self, point: Floats) -> float:
        (chain, function, policy), kernel = self._given, self._parameters.probabilities(point)
        return function.value(chain.occupancy(policy, Kernel(kernel, chain.model.successor)))

    def run(self, point: Floats, clock: Clock) -> tuple[float, Floats]:
        parameters, here, step = self._parameters, self.gradient(point), self._parameters.stride
        full_step = True
        for _ in range(TUNING.most_projected_steps):
            slope = parameters.pull_back(point, here.kernel)
            if clock.expired or not 1e-150 < (length := float(np.linalg.norm(slope))) < math.inf:
                break
            if full_step:
                trial = highest_points(parameters.region, slope[None])[0]
            else:
                trial = parameters.project(point + step * slope / length)
            if not slope @ (trial - point) > TUNING.ascent_gap * abs(here.value):
                break
            if (there := self.gradient(trial)).value > here.value:
                point, here, step = trial, there, step * TUNING.step_growth ** (not full_step)
            else:
                step, full_step = step / TUNING.step_shrinkage, False
        return here.value, point


class _Box(NamedTuple):
    """In a heap, the highest bound comes first."""

    negated: float
    path: Path
    region: Region
    proof: Guarantee | None
    roundoff: float


class ParametricScorer(Scorer):
    """Splits the box of the highest bound, until that bound is near the worst case found."""

    def __init__(self, instance: Instance, goal: Goal, policy: Floats, found: list[Floats]) -> None:
        """Ascents start from the last points of `found`, to which it adds its own."""
        assert isinstance(instance.nature, AffineNature)
        self._instance, self._goal, self._policy, self._found = instance, goal, policy, found
        self._parameters = instance.nature.parameters
        self._ascent = ParameterAscent(self._parameters, goal, policy)
        self._attained, self._worst = -math.inf, self._parameters.start
        self._boxes, self._splits, self._numbers = list[_Box](), dict[Path, ParameterSplit](), 0
        self._root_cut_short = True
        self._gain, self._last_check = math.inf, (0, math.inf)  # as the boxes last doubled

    def run(
        self, stop: StoppingRule, random: np.random.Generator, clock: Clock, branching: bool = True
    ) -> Score:
        if self._attained == -math.inf:
            self._climb_from_afar(random, clock.share(TUNING.parameter_ascent_share))
        in_vain = self._attained > stop.too_high or (self._boxes and clock.expired)
        if self._root_cut_short and not in_vain:
            root = self._box((), self._parameters.region, StoppingRule(stop.gap), random, clock)
            self._boxes = [max([root, *self._boxes], key=lambda box: box.negated)]
            self._root_cut_short = clock.expired
        while branching and self._boxes and not (clock.expired or self._attained > stop.too_high):
            stop.report(self._attained, high := -self._boxes[0].negated)
            close = self._attained + max(
                stop.gap * abs(self._attained), 3 * self._boxes[0].roundoff
            )
            threshold = max(min(close, stop.too_high), stop.low_enough)
            if high <= threshold or self._numbers > TUNING.most_proof_numbers:
                break
            if self._is_hopeless(high, threshold):
                break
            gap = min((high - self._attained) / (4 * abs(self._attained) or 1), 1.0)
            if not self._branch(StoppingRule(max(stop.gap / 2, gap), threshold), random, clock):
                break
        return self._score()

    def _is_hopeless(self, high: float, threshold: float) -> bool:
        """With many parameters, twice the boxes may gain a tenth. Then no time is enough."""
        if len(self._boxes) >= 2 * self._last_check[0]:
            self._gain, self._last_check = self._last_check[1] - high, (len(self._boxes), high)
        many = len(self._boxes) >= TUNING.boxes_before_giving_up
        return many and high - threshold > TUNING.most_doublings * self._gain

    def _climb(self, start: Floats, clock: Clock) -> None:
        if (found := self._ascent.run(start, clock))[0] > self._attained:
            self._attained, self._worst = found

    def _climb_from_afar(self, random: np.random.Generator, clock: Clock) -> None:
        slopes = random.normal(size=(TUNING.scattered_starts // 2, len(self._worst)))
        far = highest_points(self._parameters.region, np.r_[slopes, -slopes])
        near = [*self._found[-TUNING.remembered_starts :], self._parameters.start]
        timer = WorkClock(TUNING.scattered_seconds)
        if len(near) > 1:
            near.sort(key=lambda point: -self._ascent.value(point))
        for start in (*near, *far):
            self._climb(start, clock)
            if clock.expired or timer.expired:
                break
        known = [point for point in self._found if not np.allclose(point, self._worst)]
        self._found[:] = [*known[-TUNING.remembered_starts :], self._worst]

    def _box(
        self,
        path: Path,
        region: Region,
        stop: StoppingRule,
        random: np.random.Generator,
        clock: Clock,
    ) -> _Box:
        part, function = within_region(self._instance, region), self._goal.function
        bellman = Bellman(part.nature, self._goal.model)
        scorer = RectangularScorer(bellman, function, self._policy, part, self._goal.fine_enough)
        score = scorer.run(stop, random, clock, branching=False)
        if not all(case.as_linear() for case in function.cases()):
            score = scorer.run(stop, random, clock.share(TUNING.box_share, TUNING.box_seconds))
        self._numbers += 3 * bellman.model.state_count * function.feature_count
        assert isinstance(score.proof, Guarantee | None)
        return _Box(-score.high, path, region, score.proof, score.roundoff)

    def _branch(self, stop: StoppingRule, random: np.random.Generator, clock: Clock) -> bool:
        box = self._boxes[0]
        if (split := self._split(box.region, clock)) is None:
            return False
        first, second = (
            self._box((*box.path, side), region, stop, random, clock)
            for side, region in enumerate(box.region.halves(*split))
        )
        if clock.expired:  # their bounds may be unfinished
            return False
        self._splits[box.path] = split
        heapq.heapreplace(self._boxes, first)
        heapq.heappush(self._boxes, second)
        return True

    def _split(self, region: Region, clock: Clock) -> ParameterSplit | None:
        """The middle of the coordinate on which the states disagree most."""
        whole, count = self._parameters.region, len(region.center)
        if count * max(count, self._goal.model.state_count) > TUNING.most_slopes:
            return None
        axes = region.coordinates(np.eye(count)).T
        ends = highest_points(region, np.r_[-axes, axes])
        low, high = (np.diag(region.coordinates(end)) for end in (ends[:count], ends[count:]))
        width = (high - low) / np.maximum(whole.upper - whole.lower, 1e-300)
        if width.max() < TUNING.narrowest_split:
            return None
        gradient = self._ascent.gradient(ends.mean(axis=0))
        slopes = np.nan_to_num(self._parameters.slopes_by_state(gradient.kernel, ends.mean(axis=0)))
        points = highest_points(region, np.r_[slopes, slopes.sum(axis=0, keepdims=True)])
        for point in ends.mean(axis=0), points[-1]:
            if self._ascent.value(point) > self._attained:
                self._climb(point, clock)
        apart = region.coordinates(points[:-1] - points[-1])
        lost = np.abs(region.coordinate_slopes(slopes) * apart).sum(axis=0)
        lost += np.nan_to_num(self._parameters.curvature(gradient.kernel, region))
        promise = lost / (lost.sum() or 1) + TUNING.split_by_width * width / width.sum()
        parameter = int((promise * (width >= TUNING.narrowest_split)).argmax())
        return ParameterSplit(parameter, float(low[parameter] + high[parameter]) / 2)

    def _score(self) -> Score:
        kernel = Kernel(self._parameters.probabilities(self._worst), self._goal.model.successor)
        high, roundoff, proof = math.inf, 1e-12 * abs(self._attained), None
        if self._boxes:
            high, roundoff = -self._boxes[0].negated, max(roundoff, self._boxes[0].roundoff)
            leaves = {box.path: box.proof for box in self._boxes if box.proof is not None}
            steps: dict[Path, ParameterSplit | Guarantee] = {**self._splits, **leaves}
            proof = ParameterGuarantees([steps[path] for path in sorted(steps)]) if leaves else None
        attained = self._attained
        if not self._goal.model.criterion.contracts:  # long runs blur what a kernel attains
            attained = min(attained, high)
        return Score(high, attained, roundoff, kernel, proof, choice=self._worst)
