"""The signals of a fitted table: as logged, and guessed for the moves that were not."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from rgu_opt.studies.logs import KEYS, ROW, Tally
from rgu_opt.support.arrays import Floats
from rgu_opt.support.deferred import pd, sparse_linalg

# What a signal may be a function of, simplest first.
_DEPENDENCES = (
    ["state"],
    ["action"],
    ["next_state"],
    ROW,
    ["action", "next_state"],
    ["state", "next_state"],
)


def dependence(log: Tally, name: str) -> list[str] | None:
    """List the columns of the log that determine a signal.

    It is None if the signal is noisy, or needs the whole transition.
    """
    for keys in _DEPENDENCES:
        ends = log.signals[name].groupby(level=keys, sort=False).agg({"min": "min", "max": "max"})
        if (ends["min"] == ends["max"]).all():
            return keys
    return None


def fill_signal(table: pd.DataFrame, log: Tally, name: str, keys: list[str] | None) -> list[str]:
    """Adds its column, and returns what the audit must say of it."""
    logged, by = log.signals[name].assign(count=log.counts), keys or KEYS
    found = logged.groupby(level=by, sort=False).agg(
        {"sum": "sum", "count": "sum", "min": "min", "max": "max"}
    )
    found["value"] = found["min"].where(found["min"] == found["max"], found["sum"] / found["count"])
    table[name] = table[by].merge(found.reset_index(), on=by, how="left")["value"]
    notes = []
    if (logged["min"] != logged["max"]).any():
        notes.append(
            f"{name!r} is noisy. Its means are used, and the confidence does not cover them. If "
            "it is no signal, name it in --ignore."
        )
    elif keys:
        words = " and ".join(keys).replace("_", " ")
        notes.append(f"{name!r} is a function of {words} in the log, and is taken to be one.")
    if (unseen := table[name].isna()).any():
        table.loc[unseen, name] = _guessed(logged.reset_index(), table[unseen])
        notes.append(
            f"{name!r} is guessed for {unseen.sum():,} moves that were never seen, as a part for "
            "the state and action plus one for the next state. Check it, or give a signals table."
        )
    return notes


def _guessed(seen: pd.DataFrame, moves: pd.DataFrame) -> Floats:
    """Least squares. An action's price and an arrival's penalty both carry over this way."""
    rows, row_names = pd.MultiIndex.from_frame(seen[ROW]).factorize()
    targets, target_names = pd.factorize(seen.next_state)
    means, lines = (seen["sum"] / seen["count"]).to_numpy(), np.tile(np.arange(len(seen)), 2)
    design = sparse.csr_array((np.ones(len(lines)), (lines, np.r_[rows, len(row_names) + targets])))
    # Row means first, so that what the data leave open is put down to the row.
    of_row = np.bincount(rows, means) / np.bincount(rows)
    parts = sparse_linalg.lsqr(design, means - of_row[rows], atol=1e-14, btol=1e-14, iter_lim=500)[
        0
    ]
    of_target = pd.Series(parts[len(row_names) :], target_names)
    usual = np.average(of_target.to_numpy()[targets], weights=seen["count"])
    by_row = pd.Series(of_row + parts[: len(row_names)] + usual, row_names)
    by_action = moves.action.map(by_row.groupby(level=1).mean()).fillna(by_row.mean())
    guess = by_row.reindex(pd.MultiIndex.from_frame(moves[ROW])).to_numpy()
    guess = np.where(np.isnan(guess), by_action, guess)
    guess += moves.next_state.map(of_target - usual).fillna(0).to_numpy()
    # A signal that kept one sign keeps it.
    low, high = (0 if means.min() >= 0 else -np.inf), (0 if means.max() <= 0 else np.inf)
    digits = 9 - int(np.log10(np.abs(means).max() or 1.0))
    return guess.clip(low, high).round(min(digits, 100)) + 0.0
