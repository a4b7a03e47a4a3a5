"""Policies with memory under a long-run average.

A discounted controller is run, and at each step its memory starts afresh with the chance that the
discount takes. The average is then a mean of its discounted levels from those starts. As that
chance falls, the policy learns for longer which goal nature works against.

So nature gains only by playing one kernel against all goals. Where every state can reach every
other, the best Lagrangian is therefore the optimum, and no other bound is needed (Aumann and
Maschler, Repeated Games with Incomplete Information, 1995).
"""

import warnings
from dataclasses import replace

import numpy as np

from rgu_opt.bellman.solving import optimise
from rgu_opt.model.mdp import Model
from rgu_opt.policies.controller import Controller, Nodes
from rgu_opt.problem.building import build_instance
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces
from rgu_opt.proofs.parts import Tangent
from rgu_opt.proofs.scores import Bound
from rgu_opt.results.outcome import Gaps
from rgu_opt.solvers.controllers.budgets import BudgetSearch
from rgu_opt.solvers.controllers.evaluation import ControllerScoring
from rgu_opt.solvers.controllers.settings import TUNING
from rgu_opt.solvers.finishing import lagrangian_cost
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats, offsets
from rgu_opt.support.clock import Clock
from rgu_opt.support.errors import ModelWarning
from rgu_opt.terms.function import NOTHING


class RestartingControllers:
    """Offers controllers that restart ever more seldom, and the bounds at their prices."""

    def __init__(self, search: Search) -> None:
        self._search, self._chances = search, list(TUNING.restart_chances)
        self._growing: tuple[BudgetSearch, Gaps] | None = None  # for the first of `_chances`

    def run(self, clock: Clock) -> None:
        search = self._search
        while self._chances and not (search.settled or clock.expired):
            budgets, gaps = self._growing = self._growing or self._begin(clock.limit)
            budgets.run(gaps.closed, lambda *_: search.report(), clock)
            finished = not clock.cut_short
            _offer_policy(search, budgets, self._chances[0], clock.limit)
            _offer_bound(search, budgets.prices(0), clock.limit)
            if finished:
                self._growing, self._chances = None, self._chances[1:]

    def _begin(self, clock: Clock) -> tuple[BudgetSearch, Gaps]:
        search = self._search
        gap = max(search.gap / 3, TUNING.restart_gap * min(search.reached_gap, 0.1))
        gaps = search.gaps._replace(relative=gap)
        discounted = Search(_discounted(search, 1 - self._chances[0]), 0.0, gaps, 0, None)
        return BudgetSearch(discounted, [discounted.instance], clock), gaps


def _discounted(search: Search, discount: float) -> Instance:
    """It starts about where the long run is spent, and in every state with some chance."""
    instance, bellman = search.instance, search.bellman
    policy = instance.model.uniform_policy() if search.best is None else search.best.policy
    visits = bellman.occupancy(policy, bellman.center).of_state + 0.01 / instance.model.state_count
    stated = instance.specification
    model = replace(stated.model, discount=discount, initial=visits / visits.sum(), final=None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        return build_instance(stated._replace(model=model), all_successors=True)


def _restarting(controller: Controller, model: Model, chance: float) -> Controller:
    nodes, first = controller.nodes, np.flatnonzero(controller.start > 0)
    state, counts = nodes.state[first], np.bincount(nodes.state[first])
    target = np.repeat(nodes.start[:-1, None], counts.max(), axis=1)
    share, place = np.zeros(target.shape), np.arange(len(first)) - offsets(counts)[state]
    target[state, place], share[state, place] = first, controller.start[first]
    return controller._replace(
        nodes=Nodes(model, np.diff(nodes.start), nodes.base),
        target=np.c_[controller.target, target[nodes.successor]],
        share=np.c_[(1 - chance) * controller.share, chance * share[nodes.successor]],
    )


def _offer_policy(search: Search, budgets: BudgetSearch, chance: float, clock: Clock) -> None:
    """The average differs a little from the discounted level, so the limits are corrected."""
    instance = search.instance
    goal, shifts = [place for place, _ in linear_pieces(instance)], np.zeros(len(instance.goals))
    aims = np.array([goal.aim for goal in instance.goals])
    for turn in range(TUNING.limit_corrections):
        found = None if turn and clock.expired else budgets.policy_from_each_state(shifts[goal])
        if found is None:
            return
        scoring = ControllerScoring(instance, _restarting(found[0], instance.model, chance))
        for (_, cost), values in zip(linear_pieces(instance), found[1].T, strict=True):
            scoring.values(cost, clock, values - np.median(values))
        scored, before = scoring.scored(clock), search.value
        levels = np.array([score.high for score in scored.scores])
        if feasible := scored.meets(instance.constraints):
            search.adopt(scoring.with_all_proofs(scored, clock))
            search.prices = budgets.prices(0) if search.value < before else search.prices
        excess, prices = (levels - aims)[1:], budgets.prices(0)
        worth = prices[1:] @ np.abs(excess) > TUNING.restart_gap * (levels[0] - search.lower)
        hopeless = levels[0] + prices[1:] @ excess > search.value
        if search.settled or hopeless or not np.isfinite(levels).all() or (feasible and not worth):
            return
        shifts[1:] += excess + 0.05 * 2**turn * np.abs(excess) + 1e-7 * np.abs(levels[1:])


def _offer_bound(search: Search, prices: Floats, clock: Clock) -> None:
    """The Lagrangian is not concave in the prices, and these lead to its highest peak."""
    instance = search.instance
    if search.settled or len(linear_pieces(instance)) > len(instance.goals) or not prices[0] > 0:
        return
    tangents = [
        Tangent(goal, price / prices[0], NOTHING) for goal, price in enumerate(prices) if price > 0
    ]
    found = optimise(search.bellman, lagrangian_cost(instance, tangents), clock)
    search.offer_bound(Bound(found.bound, found.lagrangian_bound(tangents)))
