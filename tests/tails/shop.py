"""The small shop on which the tails are tested."""

import json

import rgu_opt as rgu

CVAR, BALL = "cvar(total(cost), 0.2)", rgu.L1(0.1, "sa")
DEMAND = {0: 0.3, 1: 0.4, 2: 0.2, 4: 0.1}


def shop_step(stock, order, demand):
    lost = max(demand - stock - order, 0)
    left = min(max(stock + order - demand, 0), 3)
    return left, {"cost": 2 * order + left + 6 * lost, "lost": lost}


DEMAND = {0: 0.3, 1: 0.4, 2: 0.2, 4: 0.1}


def shop(noise=DEMAND, **timing):
    timing = timing or {"horizon": 4}
    return rgu.MDP.from_dynamics(shop_step, initial=0, actions=range(4), noise=noise, **timing)


def solved(problem, **settings):
    solution = problem.solve(**settings)
    verdict = rgu.verify(problem, json.loads(solution.to_json()))
    assert verdict, str(verdict)
    return solution


def solved_shop():
    return (problem := rgu.Problem(shop(), minimize=CVAR, ambiguity=BALL)), solved(problem)
