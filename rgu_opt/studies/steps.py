"""A log with a line per step, as one with a line per transition."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.formats.periods import column_named
from rgu_opt.formats.table import Table
from rgu_opt.model.build.from_lines import END
from rgu_opt.model.labels import header_key
from rgu_opt.studies.episode_flags import EpisodeFlags, set_in
from rgu_opt.support.arrays import Bools, first_true
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, suggestion, warn

SHARE = "(share)"  # the column that says how much of each line a sample holds
_USUAL = {
    "id": [
        "id",
        "episode",
        "trajectory",
        "run",
        "unit",
        "patient",
        "subject",
        "customer",
        "machine",
    ],
    "time": [
        "time",
        "t",
        "step",
        "timestep",
        "period",
        "day",
        "week",
        "month",
        "year",
        "date",
        "timestamp",
    ],
}


def _column(table: Table, role: str, given: str | None) -> str | None:
    if given is not None and column_named(table, given) is None:
        raise InputError(
            f"{table.name}: no column {given!r}. {suggestion(given, table.other_columns)}"
        )
    found = [
        column
        for column in table.other_columns
        if (header_key(column).removesuffix("id") or "id") in _USUAL[role]
    ]
    if given is None and len(found) > 1:
        raise InputError(
            f"{table.name}: {found[0]!r} and {found[1]!r} could each be the {role}. Say which: "
            f"--{role} {found[0]}."
        )
    return column_named(table, given) if given else next(iter(found), None)


class StepPairs:
    """Joins each step to the next one of the same id. The log may come in parts.

    A step that is `terminated` ends the process. One that is `truncated` leads to a state that was
    not logged, unless a line with that state alone follows.
    """

    def __init__(
        self, first: Table, id_column: str | None, time_column: str | None, flags: EpisodeFlags
    ) -> None:
        self.id_column, self._time = (
            _column(first, "id", id_column),
            _column(first, "time", time_column),
        )
        in_order = flags.columns and not first.resembling("next_state")
        if self.id_column is None and time_column is None and not in_order:
            try:
                first.require("next_state")
            except InputError as error:
                raise InputError(
                    f"{error} If the log has a line per step, name the columns that say whose step "
                    "it is and when: --id COLUMN, --time COLUMN, or both."
                ) from None
        self._last: pd.DataFrame | None = None  # each id's latest step so far
        self._gaps, self._flags = set[float](), flags
        flags.announce(first)

    def transitions(self, table: Table, is_last: bool) -> Table:
        """Of one part of the log. Steps that wait for the next part are left for then."""
        carried = 0 if self._last is None else len(self._last)
        table = replace(table, frame=pd.concat([self._last, table.frame]))
        # A line with a state alone shows where the step before it led, and is no step itself.
        is_step = ~(bare := self._only_a_state(table))
        ends, cut = set_in(table, ["terminated"], bare), set_in(table, self._flags.last, bare)
        opens = set_in(table, self._flags.first, bare)
        ids = table.labels(self.id_column)[0] if self.id_column else np.zeros(len(table), dtype=int)
        times, order = self._times(table), np.arange(len(table))
        if (
            self.id_column
            or ((np.diff(times) <= 0) & (is_step & ~ends & ~cut)[:-1] & ~opens[1:]).any()
        ):
            order = np.lexsort((times, ids))  # else the clock may start again with each run
            same = ids[order[1:]] == ids[order[:-1]]
            wrong = (np.diff(times[order]) == 0) | (order[1:] < carried)
            self._check_order(table, order, same & wrong)
        codes, labels = table.labels("state")
        table = replace(table, frame=table.frame.iloc[order])
        ids, times = ids[order], times[order]
        is_step, ends, cut = is_step[order], ends[order], cut[order]
        followed, new = np.r_[ids[1:] == ids[:-1], False], order >= carried
        cut = cut | (followed & np.roll(opens[order], -1))
        if "action" in table:  # within a run, no line may lack its action
            last = ends | cut | np.roll(ends | cut, 1) | (np.roll(times, -1) <= times)
            table.only(~is_step & followed & new & ~last).labels("action")
        closed = followed & ~np.roll(is_step, -1)
        arrives = is_step & (closed | (followed & ~ends & ~cut))
        ends = is_step & (ends | (closed & np.roll(ends, -1)))
        self._note_gaps(table, np.diff(times)[arrives[:-1]])
        waiting = ~followed & (~ends | (new & (not is_last)))
        self._last = table.frame[waiting]
        following = np.array(labels, dtype=object)[np.roll(codes[order], -1)]
        table = table.with_column("next_state", np.where(arrives, following, END))
        if "terminated" in table:
            table = table.with_column("terminated", 1.0 * ends)
        frame = table.frame.drop(
            columns=[*filter(None, (self.id_column, self._time)), *self._flags.columns]
        )
        return replace(table, frame=frame).only(arrives | (ends & ~waiting))

    def _only_a_state(self, table: Table) -> Bools:
        """The lines with no action. In a log without actions, those with no flag or signal."""
        if "action" in table:
            return table.blanks("action")
        ours = "state", self.id_column, self._time, SHARE
        others = [name for name in table.frame if name not in ours]
        flagged = "terminated" in table or self._flags.columns
        return np.all([*map(table.blanks, others), np.full(len(table), bool(flagged))], axis=0)

    def _times(self, table: Table) -> Any:
        if self._time is None:
            return np.arange(len(table))
        if not np.isnan(numbers := table.numbers_or_nan(self._time)).any():
            return numbers
        dates = pd.to_datetime(
            table.frame[self._time].astype(str), format="ISO8601", errors="coerce", utc=True
        )
        if (
            bad := first_true(
                dates.isna().to_numpy() & (np.isnan(numbers) | np.isnan(numbers).all())
            )
        ) is not None:
            raise InputError(
                f"{table.where(bad)}: {self._time} is no number, and no date such as 2030-01-31. "
                "Write one."
            )
        return (dates - dates.min()).dt.total_seconds().to_numpy()

    def _check_order(self, table: Table, order: Any, wrong: Any) -> None:
        if (bad := first_true(wrong)) is not None:
            raise InputError(
                f"{table.where(order[bad])} and {table.where(order[bad + 1])}: these steps have "
                "the "
                f"same {self._time}, or are out of order. Keep one line per step, sort the log by "
                "time, and name the column that tells runs apart (--id)."
            )

    def _note_gaps(self, table: Table, gaps: Any) -> None:
        was_even = self._is_even()
        self._gaps |= {float(gaps.min()), float(gaps.max())} if self._time and len(gaps) else set()
        if was_even and not self._is_even():
            warn(
                f"{table.name}: the steps are not evenly spaced in {self._time!r}, and each counts "
                "as one transition. If some are missing, give each unbroken run an id of its own."
            )

    def _is_even(self) -> bool:
        return not self._gaps or max(self._gaps) < 1.5 * min(self._gaps)
