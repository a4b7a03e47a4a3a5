"""What every kind of simulation records and reports."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rgu_opt.model.checks import whole_number
from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.reductions.events import visit_marks
from rgu_opt.support.arrays import Bools, Floats, Ints
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError

MOST_STEPS = 2_000_000_000
LONGEST_HORIZON = 10_000_000
MOST_TOTALS = 100_000_000  # episodes x signals, which are all kept
STEPS_AT_ONCE = 2_000_000


@dataclass(frozen=True, eq=False)
class Simulation:
    """Sampled figures: none of them is a guarantee."""

    totals: pd.DataFrame  # per episode: each signal's total, at the model's discount
    summary: pd.DataFrame  # per signal
    horizon: float  # in steps, or with rates in units of time
    ended: float  # the share of episodes that reached a terminal state
    discount: float = 1.0

    def __str__(self) -> str:
        mean, unit = (
            ("per_time", "units of time") if "per_time" in self.summary else ("per_step", "steps")
        )
        return (
            f"{len(self.totals):,} episodes of up to {self.horizon:,} {unit}; {self.ended:.1%} "
            f"ended.\n{self.summary.to_string(float_format='{:.4g}'.format)}\n"
            f"mean to 95% are of the {'discounted ' * (self.discount < 1)}total. {mean} is the "
            f"plain mean over {unit}, and\n"
            "ever is the share of episodes in which the signal is ever other than 0."
        )

    def _repr_html_(self) -> str:
        return str(self.summary.to_html(float_format="{:.4g}".format))


class EpisodeSums:
    """Per signal: its plain sum and, by episode, its total and whether it was ever other than 0."""

    def __init__(self, given: Model, reduced: Model, episodes: int) -> None:
        listed = (*reduced.shown_signals, *given.of_states, *(given.final or ()))
        self.names = list(dict.fromkeys(listed))
        if given.source and "radius" in self.names:  # in a table, that is the set's column
            self.names.remove("radius")
        if episodes * len(self.names) > MOST_TOTALS:
            raise InputError(
                f"the totals of {episodes:,} episodes, for {len(self.names):,} signals, pass the "
                f"limit of {MOST_TOTALS:,} numbers. Ask for fewer episodes, with several seeds."
            )
        self.totals = np.zeros((len(self.names), episodes))
        self.ever, self.plain = np.zeros(self.totals.shape, dtype=bool), np.zeros(len(self.names))
        self._given, self.lived = given, 0

    def _marks(self, name: str, period: int) -> Bools:
        """The states in which the signal counts as happening, by a visit alone."""
        stages = self._given.stages or self._given.by_period
        return visit_marks(stages[min(period, len(stages) - 1)], name)

    def start(self, episodes: slice, model: Model, states: Ints) -> None:
        original = model.original_state[states]
        for line, name in enumerate(self.names):
            self.ever[line, episodes] = self._marks(name, 0)[original]
            if (final := by_name(self._given.final or {}, name)) is not None:
                self.totals[line, episodes] = final[original] * model.terminal[states]

    def add(self, episodes: slice, model: Model, kernel: Kernel, entries: Ints, first: int) -> None:
        """`entries` has each episode's moves from the step `first` on."""
        discount, each = self._given.discount, self._given.steps_per_period
        steps, within = np.divmod(first + np.arange(entries.shape[1]), each)
        live, arrived = ~model.terminal[model.entry_state[entries]], kernel.successor[entries]
        last = (steps + 1 == self._given.horizon) & (within + 1 == each)
        ending = live & (model.always_terminal[arrived] | last)
        arrived = arrived if model.origin is None else model.original_successor[entries]
        self.lived += int(live[:, within == 0].sum())
        for line, name in enumerate(self.names):
            paid = model.entry_signal(name)[entries] if name in model.signals else 0.0 * live
            visited = self._marks(name, int(steps[-1]) + 1)[arrived] & live
            happened = paid.any(axis=1) | (
                visited[:, -1] if self._given.period else visited.any(axis=1)
            )
            self.ever[line, episodes] |= happened
            if (final := by_name(self._given.final or {}, name)) is not None:
                paid = paid + discount * final[arrived] * ending
            self.plain[line] += paid.sum()
            self.totals[line, episodes] += paid @ discount**steps


def summarised(
    totals: Floats,
    names: list[str],
    means: dict[str, Floats],
    horizon: float,
    ended: int,
    discount: float,
) -> Simulation:
    deviation, episodes = totals.std(axis=1, ddof=1), totals.shape[1]
    summary = {
        "mean": totals.mean(axis=1),
        "standard_error": deviation / math.sqrt(episodes),
        "deviation": deviation,
        **{f"{share}%": np.percentile(totals, share, axis=1) for share in (5, 50, 95)},
    }
    return Simulation(
        pd.DataFrame(totals.T, columns=names, copy=False),
        pd.DataFrame(summary | means, index=names),
        horizon,
        ended / episodes,
        discount,
    )


def check_size(episodes: int, steps: float) -> None:
    if whole_number(episodes, "episodes", 2) * steps > MOST_STEPS or steps > LONGEST_HORIZON:
        raise InputError(
            f"{episodes:,} episodes of {steps:,.0f} steps pass the limits of {MOST_STEPS:,} steps "
            f"in all and {LONGEST_HORIZON:,} in one. Ask for fewer episodes or a shorter horizon."
        )
