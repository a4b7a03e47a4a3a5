"""The best member of a family of policies.

Each is evaluated under the kernels known so far, at first the nominal one. Those that still look
best are scored against the whole set, and their worst kernels then rule out others.
"""

import math

import numpy as np

from rgu_opt.policies.cells import CellVertices, Ties
from rgu_opt.proofs.scores import Bound, Score
from rgu_opt.proofs.tree import ModelTreeProof, TreeNode, WeightedBound
from rgu_opt.results.outcome import MemberLevels
from rgu_opt.solvers.scoring.scorer import StoppingRule
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.trees.multi_model.incumbents import Incumbents
from rgu_opt.solvers.trees.multi_model.members import Members
from rgu_opt.solvers.trees.multi_model.relaxation import Relaxation
from rgu_opt.support.clock import Clock


class MemberSearch:
    """Scores the members of a `Family` in the order of their bounds, until none can win."""

    def __init__(self, search: Search, members: Members) -> None:
        self._search, self._kernels, self._space = search, members, search.instance.space
        self._incumbents, count = Incumbents(search, members), self._space.members.shape[0]
        self._found, self._proved, self._ratios = np.full(
            (3, count, len(members.allowed)), math.nan
        )
        self._steps: list[WeightedBound | None] = [None] * count
        self._seen = np.zeros(
            count, dtype=np.int64
        )  # the number of kernels at each one's last bound
        self._scored = np.zeros(count, dtype=bool)

    def run(self, clock: Clock) -> None:
        search, count = self._search, len(self._steps)
        first_pass = clock.share(0.5)
        for place in np.flatnonzero(self._seen == 0).tolist():
            if not (place and first_pass.expired):
                self._bound(place)
        while True:
            bounds = np.array([-math.inf if step is None else step.bound for step in self._steps])
            waiting = ~self._scored & (bounds < search.value)
            if not waiting.any() or (search.over if search.best is None else clock.expired):
                break
            # Those that were never looked at come last.
            place = int(
                np.flatnonzero(waiting)[
                    np.where(self._seen > 0, bounds, math.inf)[waiting].argmin()
                ]
            )
            if self._seen[place] == len(self._kernels.listed):
                self._score(place)
            self._bound(place)
            if search.clock.cut_short:  # the member is scored again in the next turn
                break
        if len(leaves := [step for step in self._steps if step]) == count:
            bound, root = (
                min(leaf.bound for leaf in leaves),
                TreeNode(halves=tuple(TreeNode([leaf]) for leaf in leaves)),
            )
            if bound == math.inf or (bound > -math.inf and self._kernels.bounds_objective):
                search.offer_bound(
                    Bound(bound, ModelTreeProof(list(self._kernels.points), bound, root))
                )

    def _bound(self, place: int) -> None:
        kernels, policy = self._kernels, self._space.member(place)
        point, self._seen[place] = kernels.at(policy), len(kernels.listed)
        self._found[place] = np.fmax(self._found[place], point.levels)
        self._ratios[place] = np.fmax(self._ratios[place], kernels.ratios(point))
        cuts, vertices = (
            kernels.selected(kernels.deciding_cuts(point)),
            CellVertices.of_policy(policy, self._space.state_start),
        )
        weights = cuts.minimax.worst_weights(cuts.levels_at(point))
        known = dict(zip(cuts.each, weights * (cuts.goal == 0), strict=True))
        relaxation = Relaxation(kernels, vertices, Ties(None, vertices.state_start), cuts, known)
        for goal in np.flatnonzero(point.levels[1:] > kernels.allowed[1:]) + 1:
            relaxation.rules_out(weights * (cuts.goal == goal))
        if (known_step := self._steps[place]) is None or relaxation.bound > known_step.bound:
            self._steps[place] = relaxation.proof(None)

    def _score(self, place: int) -> None:
        search, policy = self._search, self._space.member(place)
        scores = self._incumbents.score(policy, math.inf)
        self._scored[place] = not search.clock.cut_short
        self._note_ratios(place, scores)
        for goal, score in enumerate(scores):
            worse = score.attained - score.roundoff > self._found[place, goal]
            if (
                worse
                and not self._kernels.complete
                and not (goal and score.meets(search.instance.goals[goal]))
            ):
                self._kernels.add_worst(goal, policy, score)
        self._found[place], self._proved[place] = np.array(
            [(score.attained, score.high) for score in scores]
        ).T

    def _note_ratios(self, place: int, scores: list[Score]) -> None:
        for goal, (stated, score) in enumerate(
            zip(self._search.instance.goals, scores, strict=True)
        ):
            if stated.ratio is not None:
                worst = self._search.scoring(self._space.member(place)).worst_occupancy(
                    stated, score
                )
                self._ratios[place, goal] = np.fmax(
                    self._ratios[place, goal], stated.ratio.value(worst)
                )

    def complete_table(self, clock: Clock) -> None:
        """The worst cases of the other members, best first. No claim rests on them."""
        search, order = self._search, np.argsort(self._found[:, 0])
        search.members = MemberLevels(self._found, self._proved, self._ratios)
        for place in order[~self._scored[order]].tolist() if not self._kernels.complete else ():
            policy, stop = self._space.member(place), StoppingRule(search.gap, too_high=-math.inf)
            scores = [
                search.scorer(goal, policy).run(stop, search.random, clock, False)
                for goal in search.instance.goals
            ]
            if clock.expired:
                return
            self._note_ratios(place, scores)
            self._found[place] = np.fmax(self._found[place], [score.attained for score in scores])
