"""Unrolling: a model with a horizon, as one whose states are the pairs of a period and a state.

Nature then chooses anew in each period. The last period's moves lead to one more state, where the
flow stops (Puterman, Markov Decision Processes, 1994, section 4.2).
"""

import numpy as np
from scipy import sparse

from rgu_opt.model.criteria.horizon import Horizon, Schedule
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.origin import Origin
from rgu_opt.model.periods import next_states
from rgu_opt.policies.off_path import as_table, nearest_periods
from rgu_opt.reductions.base import MOST_COPIED_ENTRIES, Reduction, copied_model
from rgu_opt.support.arrays import Floats, offsets, runs, sums
from rgu_opt.support.errors import InputError

_PAST_THE_HORIZON = "(past the horizon)"


class Unrolling(Reduction):
    """Turns a horizon into a total over a model without cycles."""

    purpose = "The horizon is unrolled: each state has a copy for each period."

    def __init__(self, schedule: Schedule, every_state: bool) -> None:
        """Unless it keeps `every_state`, it drops the pairs that the start cannot reach."""
        self._schedule, self._every_state = schedule, every_state

    def apply(self, model: Model) -> Model:
        stages, distinct = model.by_period, model.distinct_stages
        kept, size, reached = [], 0, model.initial > 0
        for step, stage in enumerate(stages):
            if self._every_state and not step % self._schedule.steps_per_period:
                reached = reached | ~stage.between
            kept.append(np.flatnonzero(reached))
            reached = next_states(stage, reached, True)
            if (size := size + np.diff(stage.entry_start)[kept[-1]].sum()) > MOST_COPIED_ENTRIES:
                raise InputError(
                    f"this problem needs a copy of the model for each period, and period "
                    f"{step // self._schedule.steps_per_period + 1:,} passes the limit of "
                    f"{MOST_COPIED_ENTRIES:,} transitions. Shorten the horizon, or use a built-in "
                    "set, a linear objective and no constraints, which need no copies."
                )
        counts = np.array([*map(len, kept), 1])
        layers, period = offsets(counts), np.repeat(np.arange(len(counts)), counts)
        places = {stage: place for place, stage in enumerate(distinct)}
        parts = np.array([*(places[stage] for stage in stages), len(distinct)])
        origin = Origin(distinct, parts[period], np.concatenate([*kept, [0]]))

        successor = origin.per_entry(lambda stage: stage.successor)
        ends = origin.row_start[origin.state_start[layers]]
        for now, following in enumerate(kept[1:]):
            entries = slice(ends[now], ends[now + 1])
            successor[entries] = layers[now + 1] + np.searchsorted(following, successor[entries])
        successor[ends[-3] :] = layers[-2]

        initial, names = np.zeros(len(period)), list(model.states)
        initial[: counts[0]] = model.initial[kept[0]]
        pairs = zip(model.period_labels, kept, strict=True)
        labels = [
            f"{names[state]} in period {now}" for now, states in pairs for state in states.tolist()
        ]
        self._stages = stages
        first_rows = offsets(np.array([stage.row_count for stage in stages]))
        self._rows = np.concatenate(
            [
                first + runs(stage.state_start[states], np.diff(stage.state_start)[states])
                for first, stage, states in zip(first_rows, stages, kept, strict=False)
            ]
        )
        return copied_model(
            origin,
            states=Labels("state", [*labels, _PAST_THE_HORIZON]),
            successor=successor,
            initial=initial,
            discount=model.discount,
            chosen_criterion=Horizon(self._schedule, initial, period),
        )

    def invert(self, policy: Floats) -> Floats:
        """A pair that was dropped plays as in the nearest period that kept the state.

        If that has other actions, or there is none, it plays its first action.
        """
        stages = self._stages
        whole = np.zeros(sum(stage.row_count for stage in stages))
        whole[self._rows] = policy[:-1]
        if self._every_state:
            return whole
        parts = np.split(whole, np.cumsum([stage.row_count for stage in stages])[:-1])
        kept = np.array(
            [sums(*pair) > 0 for pair in zip(parts, (s.state_start for s in stages), strict=True)]
        )
        nearest = nearest_periods(kept & ~np.array([stage.terminal for stage in stages]))
        tables = list(map(as_table, stages, parts))
        played, count = sparse.vstack(tables, format="csr"), stages[0].state_count
        for stage, part, known, source in zip(stages, parts, kept, nearest, strict=True):
            if not len(rows := np.flatnonzero(~known[stage.row_state])):
                continue
            state = stage.row_state[rows]
            part[rows] = played[source[state] * count + state, stage.row_action[rows]]
            unfit = ~known & (
                (source < 0) | ~np.isclose(sums(part, stage.state_start), 1, 0, 1e-12)
            )
            part[unfit[stage.row_state]] = 0.0
            part[stage.state_start[:-1][unfit]] = 1.0
        return whole

    def lift(self, policy: Floats) -> Floats:
        return np.r_[policy[self._rows], 1.0]
