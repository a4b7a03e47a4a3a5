"""Replays a tree whose bounds come from a list of kernels. See docs/kernel-tree.md.

A *cut* is a tangent of one goal in one member of a list. Take weights on cuts, such that each
goal's weights are a multiple of some that its risk allows, and the objective's sum to 1. Then

    objective >= sum of weight * (cut - its goal's limit)     for every feasible policy.

At a leaf, each member gets its own best policy of the node for its share of that sum (`batch.py`).
To that is added what the members must lose by sharing one policy (`lookahead.py`). If the objective
has no weight and the result is positive, the node holds no feasible policy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.checker.arithmetic import UNDERFLOW, distributions, double, rational
from rgu_opt.checker.batch import SAFE_SHARE, BatchOffer
from rgu_opt.checker.context import CheckContext
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.kernel_list import Flows, KernelList
from rgu_opt.checker.lookahead import loss_ahead, loss_at
from rgu_opt.checker.walk import leaves
from rgu_opt.policies.cells import (
    WHOLE,
    ActionSplit,
    CellVertices,
    PolicyCells,
    ProbabilitySplit,
    Ties,
)
from rgu_opt.support.arrays import EPSILON, Ints, added_up

MOST_POINTS = 200  # kernels of a set that is not finite
MOST_EXACT_FACTORS = 500_000  # fractions multiplied in one exact look ahead
MOST_NUMBERS_FOR_LEAST_VISITS = 20_000_000  # moves times states times flows


class _Weighted(NamedTuple):
    flows: Flows
    costs: Any  # (rows, flows)
    constant: Any
    optimising: bool


class ModelTreeReplay:
    """Checks that the tree's leaves cover the policies, and finds their least bound."""

    def __init__(
        self,
        context: CheckContext,
        proof: Field,
        offer: BatchOffer,
        own_optimum: Callable[[int], Any],
    ) -> None:
        """`own_optimum` gives a level that a policy reaches in one model, for a regret."""
        self._context, self._proof, self._own_optimum = context, proof, own_optimum
        self._listed = KernelList(context.instance, context.exact, offer)
        self._space, region = context.instance.space, context.instance.region
        if context.instance.model_names is None:
            if len(points := list(proof["parameters"])) > MOST_POINTS:
                proof["parameters"].malformed(f"at most {MOST_POINTS} points")
            for point in points:
                if region is None:
                    kernels = list(point)
                    self._listed.add_joined(
                        list(map(self._listed.context(len(kernels)).kernel, kernels))
                    )
                else:
                    self._listed.add(
                        *self._listed.at_parameters(point.numbers(len(region.center)))[:2]
                    )
        self._cuts, self._weightings = list(proof["cuts"]), list(proof["weightings"])
        self._anchors, self._tables = list(proof["anchors"]), dict[int, Any]()
        cutoff = proof["cutoff"].number_or_none()
        self._cutoff = math.inf if cutoff is None else cutoff
        self._cut, self._weighted = (
            lru_cache(1024)(self._read_cut),
            lru_cache(8)(self._read_weighting),
        )

    def _read_cut(self, place: int) -> tuple[int, int, Any, Any]:
        """Its goal, its member, its cost per row, and its constant."""
        field, listed, context = self._cuts[place], self._listed, self._context
        goal, member = field[0].index(len(context.instance.goals)), field[1].index(len(listed))
        linear, model = context.function(goal).as_linear(), context.model
        if linear is not None and not linear.entropy:
            if goal not in self._tables:
                self._tables[goal] = listed.costs(linear)
            return goal, member, self._tables[goal][member], linear.constant
        function, anchor = listed.goal(goal, member).function, None
        linear = function.tangent(field[2].numbers(function.dual_size))
        if linear.entropy and not context.instance.deterministic:  # sum p log p >= sum p log q
            anchor = self._anchors[field[3].index(len(self._anchors))].unpacked(model.row_count)
            anchor = distributions(np.maximum(anchor, 1e-100), model.state_start)
        return goal, member, listed.costs(linear, member, anchor)[0], linear.constant

    def _admissible(self, goals: Ints, members: Ints, weights: Any) -> Any:
        """The weights, moved to ones that the risks allow. The objective's sum to 1."""
        capped = any(goal.risk.weights is not None for goal in self._context.instance.goals)
        weights = rational(weights) if capped or self._context.exact else weights
        weights = weights / (weights[goals == 0].sum() or 1)
        for place, goal in enumerate(self._context.instance.goals):
            if goal.risk.weights is not None and (of_goal := goals == place).any():
                models, model = np.unique(members[of_goal], return_inverse=True)
                masses = added_up(model, weights[of_goal], len(models))
                if (shares := goal.risk.admissible(masses, models)).sum() != 1:
                    raise Rejected(f"the weights of {goal.name} leave out too many models")
                weights[of_goal] *= (shares * masses.sum() / masses)[model]
        return weights if self._context.exact else double(weights)

    def _read_weighting(self, place: int) -> _Weighted:
        field, context, stated = (
            self._weightings[place],
            self._context,
            self._context.instance.goals,
        )
        cuts = field["cuts"].indices(len(self._cuts))
        weights = field["weights"].numbers(len(cuts))
        if not (len(cuts) and weights.min() >= 1e-100 and weights.max() <= 1e100):
            raise Rejected("a cut has a weight that is not positive, or of an extreme size")
        goals, members, costs, constants = map(
            np.array, zip(*map(self._cut, cuts.tolist()), strict=True)
        )
        weights = self._admissible(goals, members, weights)
        limits = context.convert([goal.allowed for goal in stated])[goals] * (goals > 0)
        if stated[0].risk.is_regret:
            limits[goals == 0] = [
                self._own_optimum(member) for member in members[goals == 0].tolist()
            ]
        rate = 0 if context.exact else (len(cuts) + 4) * EPSILON
        terms = np.r_[weights * context.convert(constants), -weights * limits]
        costs, (flows, flow) = weights[:, None] * costs, self._listed.flows(goals, members)
        costs = added_up(flow, costs - rate * np.abs(costs), len(flows.members)).T
        constant = terms.sum() - context.doubt(rate * np.abs(double(terms)).sum())
        return _Weighted(flows, costs, constant, bool((goals == 0).any()))

    def bound(self) -> Any:
        """Infinite if it proves that no policy meets the constraints."""
        for vertices, ties, step in self._leaves():
            if (bound := self._leaf(vertices, ties, step)) != bound:
                raise Rejected("a number overflows")
            self._cutoff = min(self._cutoff, bound)
        return self._cutoff

    def _leaves(self) -> Iterator[tuple[CellVertices, Ties, Field]]:
        """Those that hold a policy, with their vertices in the checker's numbers."""
        space, convert, steps = self._space, self._context.convert, self._proof["steps"]
        if space.members is not None:  # each has a leaf
            for place, step in enumerate(steps.items(space.members.shape[0])):
                policy = distributions(convert(space.member(place)), space.state_start)
                yield (
                    (corners := CellVertices.of_policy(policy, space.state_start)),
                    Ties(None, corners.state_start),
                    step,
                )
            return
        splits = {"probability": self._split_probability}
        if self._context.instance.deterministic:
            splits = {"actions": self._split_actions}
        for cells, step in leaves(steps, space.cells, splits):
            if not cells.empty:
                corners, ties = space.vertices(cells)
                yield corners._replace(share=convert(corners.share)), ties, step

    def _state(self, step: Field) -> tuple[int, int]:
        """A group of states, with its number of options."""
        start = self._space.start
        return (group := step[1].index(len(start) - 1)), int(start[group + 1] - start[group])

    def _split_actions(self, cells: PolicyCells, step: Field) -> list[PolicyCells]:
        state, count = self._state(step)
        halves = cells.halves(ActionSplit(state, step[2].indices(count).tolist()))
        return list(map(self._space.narrowed, halves))

    def _split_probability(self, cells: PolicyCells, step: Field) -> list[PolicyCells]:
        state, count = self._state(step)
        if not cells.can_split(state, action := step[2].index(count)):
            raise Rejected("a state has too many vertices")
        return cells.halves(ProbabilitySplit(state, action, step[3].index(WHOLE + 1)))

    def _leaf(self, vertices: CellVertices, ties: Ties, step: Field) -> Any:
        context = self._context
        flows, costs, constant, optimising = self._weighted(step[1].index(len(self._weightings)))
        levels = flows.levels(vertices, costs)
        if (levels.least == -math.inf).any():
            return -math.inf
        size = np.abs(double(levels.least)).sum() + abs(float(constant))
        bound = (
            levels.least.sum() + constant - context.doubt((len(levels.least) + 2) * EPSILON * size)
        )
        wanted = self._cutoff if optimising else UNDERFLOW
        if bound < wanted and step[2].data is not None:
            bound += self._loss(
                flows, vertices, ties, levels.advantages, step[2], float(wanted - bound)
            )
            bound -= context.doubt(EPSILON * abs(float(bound)))
        return bound if optimising else math.inf if bound > 0 else -math.inf

    def _loss(
        self,
        flows: Flows,
        vertices: CellVertices,
        ties: Ties,
        advantages: Any,
        how: Field,
        wanted: float,
    ) -> Any:
        convert, model = self._context.convert, self._context.model
        if how.data == "visits":
            size = len(self._listed.moves.successor) * model.state_count * len(flows.members)
            if size > MOST_NUMBERS_FOR_LEAST_VISITS:
                how.malformed("a threshold, on a model of this size")
            loss = loss_at(flows.least_visits(vertices), advantages, vertices.state_start, ties)
            return loss * convert(SAFE_SHARE)
        (moves, source), loss = flows.sure_flow(vertices), 0
        rounded = moves._replace(chance=double(moves.chance)), double(source), double(advantages)
        # On another machine the offer may break a tie differently, and need more branches.
        for threshold in how.number() / 4.0 ** np.arange(3):
            found = self._listed.offer.lookahead(*rounded, threshold)
            # A product's digits grow with its depth.
            factors = sum(depth * len(layer[0]) for depth, layer in enumerate(found.layers, 1))
            if self._context.exact and factors * len(flows.members) > MOST_EXACT_FACTORS:
                raise Uncheckable("so long a look ahead in exact arithmetic")
            found = found._replace(visits=convert(found.visits))
            ahead = loss_ahead(moves, source, advantages, found)  # it checks the visits too
            tied = loss_at(found.visits, advantages, vertices.state_start, ties)
            if (loss := max(loss, max(ahead, tied) * convert(SAFE_SHARE))) >= wanted:
                break
        return loss
