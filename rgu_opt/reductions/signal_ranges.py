"""Signals that depend on parameters become chances that do.

An outcome whose signal c lies from l to h is split into one that pays l and one that pays h, with
the share (c - l) / (h - l). Every expectation stays the same. With m such signals, each gets an
outcome of its own, at an m-th of that share, in which it pays l + m (h - l).
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rgu_opt.model.formula import are_formulas, nominal_values
from rgu_opt.model.formulas import Formulas, ranges_of
from rgu_opt.model.mdp import FLOW, Model, Signal
from rgu_opt.reductions.base import Reduction
from rgu_opt.support.arrays import normalised


class SignalRanges(Reduction):
    """Splits entries, and changes no row."""

    purpose = ""

    def apply(self, model: Model) -> Model:
        if not any(stage.formulas and stage.formulas.signals for stage in model.distinct_stages):
            return model
        self.purpose = "A signal that depends on parameters becomes a choice between its ends."
        split = {stage: _split(stage) for stage in model.distinct_stages}
        return model.with_stages([split[stage] for stage in model.by_period])


def _split(model: Model) -> Model:
    if (formulas := model.formulas) is None:
        return model
    varying = {n: signal for n, signal in formulas.signals.items() if not n.startswith(FLOW)}
    chance, ranges = formulas.chance.copy(), {}
    for name, amounts in varying.items():
        ranges[name] = ranges_of(amounts, -np.inf, lambda k: model.name_row(model.entry_row[k]))
    wide = {
        name: are_formulas(amounts) & (ranges[name][1] > ranges[name][0])
        for name, amounts in varying.items()
    }
    counts, rest = sum(wide.values(), np.zeros(len(chance))), np.ones(len(chance), dtype=object)
    added: dict[
        str, tuple[Any, Any, Any]
    ] = {}  # each signal's entries, their chances and its value
    for name, amounts in varying.items():
        entries = np.flatnonzero(wide[name])
        low, high = (end[entries] for end in ranges[name])
        share = (amounts[entries] - low) / (counts[entries] * (high - low))
        added[name] = entries, chance[entries] * share, low + counts[entries] * (high - low)
        rest[entries] -= share
    chance[counts > 0] *= rest[counts > 0]
    source = np.concatenate([np.arange(len(chance)), *(pair[0] for pair in added.values())])
    order = np.argsort(source, kind="stable")
    row_start = np.searchsorted(source[order], model.row_start)
    chance = np.concatenate([chance, *(pair[1] for pair in added.values())])[order]
    signals = {}
    for name, signal in model.signals.items():
        values = ranges[name][0] if name in ranges else model.entry_signal(name)
        parts = (paid if other == name else values[at] for other, (at, _, paid) in added.items())
        signals[name] = Signal.from_entries(
            np.concatenate([values, *parts])[order], row_start, signal.at_terminal
        )
    return replace(
        model,
        row_start=row_start,
        successor=model.successor[source[order]],
        probability=normalised(nominal_values(chance), row_start),
        signals=signals,
        formulas=Formulas(chance, {}),
        noise=None,
        counts=None,
    )
