"""Proofs about one given policy: its worst case, and how far from optimal it can be."""

import math

import numpy as np

from rgu_opt.policies.controller import Controller
from rgu_opt.policies.memories import GivenPolicy, Memories
from rgu_opt.proofs.scores import Score, Scored
from rgu_opt.solvers.controllers.evaluation import ControllerScoring
from rgu_opt.solvers.cycles import refuse_infinite_scores
from rgu_opt.solvers.plan import best_method, stages_for, without_rounding
from rgu_opt.solvers.schedule import recorded, run_stages
from rgu_opt.solvers.scoring.scorer import StoppingRule
from rgu_opt.solvers.search import Search
from rgu_opt.solvers.settings import TUNING
from rgu_opt.solvers.stage import Work
from rgu_opt.solvers.tails.stages import scored_for_tails
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock


def score_in_full(search: Search, policy: Floats, clock: Clock) -> list[Score]:
    """Every goal to the gap, and every constraint on to a verdict. Quick ones leave their time."""
    goals, random = search.instance.goals, search.random
    scorers = [search.scorer(goal, policy) for goal in goals]
    closing = StoppingRule(
        search.gap * TUNING.objective_scoring_gap,
        report=lambda attained, high: search.report(high, attained),
    )
    quiet = StoppingRule(
        closing.gap, report=lambda *_: search.report(scores[0].high, scores[0].attained)
    )
    scores: list[Score] = []
    for place, scorer in enumerate(scorers):
        share = clock.share(1 / (len(goals) - place))
        scores.append(scorer.run(quiet if place else closing, random, share))
    for place in reversed(range(len(goals))):
        goal = goals[place]
        if place and scores[place].meets(goal) is None:
            scorers[place].run(
                StoppingRule(0.0, goal.allowed, goal.allowed),
                random,
                clock.share(TUNING.constraint_scoring_share),
            )
        scores[place] = scorers[place].run(quiet if place else closing, random, clock)
    # More digits, where they come nearly free.
    scores[0] = scorers[0].run(
        StoppingRule(search.gap * TUNING.more_digits_gap),
        random,
        clock.share(1, TUNING.more_digits_seconds + TUNING.more_digits_share * clock.elapsed),
    )
    return scores


def score_given(search: Search, policy: GivenPolicy, clock: Clock) -> Scored:
    """Score every goal under a policy of the user's, with or without memory."""
    if isinstance(policy, Memories) or search.instance.tails is not None:
        assert not isinstance(policy, Controller)
        return scored_for_tails(search, policy, clock)
    if isinstance(policy, Controller) and len(policy.nodes) > search.instance.model.state_count:
        with np.errstate(all="ignore"):
            scoring = ControllerScoring(search.instance, policy)
            return scoring.with_all_proofs(scoring.scored(clock), clock)
    policy = policy.policy if isinstance(policy, Controller) else policy
    refuse_infinite_scores(
        search.instance, scored := Scored(policy, score_in_full(search, policy, clock))
    )
    return scored


def certify_policy(
    search: Search, policy: GivenPolicy, bounding_seconds: float = math.inf
) -> Search:
    """Give `search` the policy's scores and a bound. Return the search that proved the bound."""
    clock = search.clock.share(TUNING.certification_scoring_share)
    with recorded("given policy", search):
        search.best = scored = score_given(search, policy, clock)
    rival = search.sibling(search.clock.share(1, bounding_seconds))
    rival.adopt(scored)
    stages = stages_for(search.instance, best_method(search.instance))
    run_stages(without_rounding(stages), Work(rival, scored.policy))
    if rival.best and rival.best.is_policy_of(scored):
        search.adopt(rival.best)  # the same policy, scored more exactly
    search.bound = rival.bound
    search.unrestricted, search.members = rival.unrestricted, rival.members
    search.stalled = rival.stalled
    return rival
