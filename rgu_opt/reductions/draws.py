"""One entry for each draw of the noise, for sets that tell draws with one outcome apart."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.model.noise import Noise, NoiseLaw
from rgu_opt.reductions.base import Reduction
from rgu_opt.support.arrays import Ints, frozen, offsets
from rgu_opt.support.errors import InputError


def numeric_order(law: NoiseLaw) -> Ints | None:
    """Return the places of the draws from the least to the greatest, if all are numbers."""
    return _numeric_order(law.draws.as_given)


def _numeric_order(draws: Sequence[Any]) -> Ints | None:
    try:
        return np.argsort([float(draw) for draw in draws], kind="stable")
    except (TypeError, ValueError):
        return None


def rising_order(draws: Sequence[Any]) -> Ints:
    """Return the draws' numeric order, or else their own."""
    return np.arange(len(draws)) if (order := _numeric_order(draws)) is None else order


def draw_order(noise: Noise) -> Ints:
    """List the draws law by law, each in its numeric order if it has one."""
    pairs = zip(noise.laws, noise.start, strict=False)
    return np.concatenate([first + rising_order(law.draws.as_given) for law, first in pairs])


class EntryPerDraw(Reduction):
    """A row's entries become its law's draws, in `draw_order`. It changes no row."""

    purpose = "Draws that have the same outcome are kept apart, as the set is of the noise's law."

    def apply(self, model: Model) -> Model:
        split = {stage: _split(stage) for stage in model.distinct_stages}
        return model.with_stages([split[stage] for stage in model.by_period])


def _split(model: Model) -> Model:
    if (noise := model.noise) is None:
        return model
    if noise.share is not None:
        raise InputError(
            "a draw has several lines in one row, and this set needs one outcome for each draw. "
            "Give each line a draw of its own, or use Shared."
        )
    plain = np.flatnonzero(np.bincount(noise.entry, minlength=model.entry_count) == 0)
    rank = np.argsort(draw_order(noise))
    source, place = np.r_[noise.entry, plain], np.r_[rank[noise.draw], 0 * plain]
    order = np.argsort(model.entry_row[source] * len(rank) + place, kind="stable")
    entries, lines = source[order], np.argsort(order)[: len(noise.entry)]
    probability = model.probability[entries]
    probability[lines] = noise.masses.get("probability", np.nan * rank)[noise.draw]
    if np.isnan(probability).any():
        raise InputError("this set lies around the noise's law. Give the table a probability.")
    signals = {
        name: signal._replace(values=frozen(signal.values[entries])) if signal.per_entry else signal
        for name, signal in model.signals.items()
    }
    return replace(
        model,
        row_start=offsets(np.bincount(model.entry_row[entries])),
        successor=model.successor[entries],
        probability=probability,
        signals=signals,
        lower=None,
        upper=None,
        noise=noise._replace(entry=lines),
    )
