"""Episodes of a policy: the spread of outcomes, and plain frequencies that discounting hides."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rgu_opt.bellman.trajectories import Simulator
from rgu_opt.deferred import pd
from rgu_opt.errors import InputError
from rgu_opt.model.arrays import spread
from rgu_opt.model.checks import whole_number
from rgu_opt.results.solution import Solution, result_of

MOST_STEPS = 2_000_000_000
LONGEST_HORIZON = 10_000_000
_STEPS_AT_ONCE = 2_000_000


@dataclass(frozen=True, eq=False)
class Simulation:
    """Sampled figures: none of them is a guarantee."""

    totals: pd.DataFrame  # per episode: each signal's discounted total
    summary: pd.DataFrame  # per signal
    horizon: int
    ended: float  # the share of episodes that reached a terminal state

    def __str__(self) -> str:
        return (
            f"{len(self.totals):,} episodes of up to {self.horizon:,} steps; {self.ended:.1%} "
            "ended.\n"
            f"{self.summary.to_string(float_format='{:.4g}'.format)}\n"
            "mean to 95% are of the discounted total. per_step is the plain mean over steps, and\n"
            "ever is the share of episodes in which the signal is ever other than 0."
        )

    def _repr_html_(self) -> str:
        return str(self.summary.to_html(float_format="{:.4g}".format))


def simulate(
    solution: Solution,
    *,
    under: str | int = "nominal",
    episodes: int = 10_000,
    horizon: int | None = None,
    seed: int = 0,
) -> Simulation:
    """Run the solution's policy `under` the "nominal" kernel, the objective's "worst" one, or
    that of a constraint, by name or position. The default horizon is 1,000 steps, or more if
    the discount needs them to fall to 1e-4.
    """

    if not isinstance(solution, Solution):
        raise InputError("simulate takes the result of solve or evaluate.")
    result = result_of(solution)
    model, best = result.instance.model, result.outcome.best
    place = result.goal_place(None if under in ("nominal", "worst") else under)
    assert best is not None
    kernel = model.nominal_kernel if under == "nominal" else best.scores[place].kernel
    if horizon is None:
        horizon = max(1000, model.criterion.steps_until(1e-4))
    steps = whole_number(episodes, "episodes", 2) * whole_number(horizon, "horizon", 1)
    if steps > MOST_STEPS or horizon > LONGEST_HORIZON:
        raise InputError(
            f"{episodes:,} episodes of {horizon:,} steps pass the limits of {MOST_STEPS:,} "
            "steps in "
            f"all and {LONGEST_HORIZON:,} in one. Ask for fewer episodes or a shorter horizon."
        )
    simulator = Simulator(
        model, np.random.default_rng(whole_number(seed, "seed")), kernel.successor
    )
    names = [name for name in model.signals if name != "radius"]
    signals = [
        s.values if s.per_entry else spread(s.values, model.row_start)
        for s in map(model.signal, names)
    ]
    live, weights = (
        ~spread(model.terminal, model.entry_start),
        model.criterion.discount ** np.arange(horizon),
    )
    totals, plain, ever = np.zeros((3, len(names), episodes))
    lived = ended = 0
    for first in range(0, episodes, size := max(_STEPS_AT_ONCE // horizon, 1)):
        own = slice(first, min(first + size, episodes))
        entries = simulator.entries(best.policy, kernel.probability, own.stop - first, horizon)
        lived += int(live[entries].sum())
        ended += int(model.terminal[kernel.successor[entries[:, -1]]].sum())
        for line, signal in enumerate(signals):
            paid = signal[entries]
            totals[line, own], plain[line, own], ever[line, own] = (
                paid @ weights,
                paid.sum(axis=1),
                paid.any(axis=1),
            )
    deviation = totals.std(axis=1, ddof=1)
    summary = {
        "mean": totals.mean(axis=1),
        "standard_error": deviation / math.sqrt(episodes),
        "deviation": deviation,
        **{f"{share}%": np.percentile(totals, share, axis=1) for share in (5, 50, 95)},
        "per_step": plain.sum(axis=1) / max(lived, 1),
        "ever": ever.mean(axis=1),
    }
    return Simulation(
        pd.DataFrame(totals.T, columns=names),
        pd.DataFrame(summary, index=names),
        horizon,
        ended / episodes,
    )
