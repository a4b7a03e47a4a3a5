"""A model with substeps, as one whose every move is a whole period.

Only its nominal law is kept.
"""

from dataclasses import replace

import numpy as np

from rgu_opt.model.build.from_lines import Lines, model_parts
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.support.arrays import runs
from rgu_opt.support.errors import InputError

MOST_JOINED_LINES = 20_000_000


def in_whole_periods(model: Model) -> Model:
    """Return the model without the states between substeps."""
    return model if model.substep is None else model.each_stage(_joined)


def _joined(model: Model) -> Model:
    if model.scenarios is not None:
        raise InputError("several models with substeps make no table. Take each by itself.")
    count, sizes = model.shown_count, np.diff(model.entry_start)
    entry = np.flatnonzero(model.deciding[model.entry_state])
    paid = {name: model.entry_signal(name) for name in model.signals}
    row, chance = model.entry_row[entry], model.probability[entry]
    signals = {name: amounts[entry] for name, amounts in paid.items()}
    for _ in range(model.steps_per_period - 1):
        ways = sizes[state := model.successor[entry]]
        if ways.sum() > MOST_JOINED_LINES:
            raise InputError(
                f"as whole periods, the substeps make {ways.sum():,} or more transitions, and the "
                f"limit is {MOST_JOINED_LINES:,}. Solve the model as it is."
            )
        entry, row = runs(model.entry_start[state], ways), np.repeat(row, ways)
        chance = np.repeat(chance, ways) * model.probability[entry]
        signals = {n: np.repeat(signal, ways) + paid[n][entry] for n, signal in signals.items()}
    fields = {name: field[:count] for name, field in model.states.fields.items()}
    lines = Lines(
        states=Labels("state", model.states.texts[:count], model.states.objects, fields),
        actions=model.actions,
        terminal=model.terminal[:count],
        state=model.row_state[row],
        action=model.row_action[row],
        successor=model.successor[entry],
        masses={"probability": chance},
        signals=signals,
        at_terminal={name: {} for name in signals},
        scenario=None,
        scenario_names=Labels("scenario", 0),
        where=lambda line: model.name_row(row[line]),
    )
    return replace(
        model,
        **model_parts(lines, False),
        initial=model.initial[:count],
        absent=None if model.absent is None else model.absent[:count],
        final=model.final and {name: amounts[:count] for name, amounts in model.final.items()},
        substep=None,
        noise=None,
        formulas=None,
        off_path=None,
    )
