"""Where each law of a noise holds. A function's laws have only numbers for names."""

import numpy as np

from rgu_opt.model.mdp import Model

_LAWS_SHOWN = 12


def where_laws_hold(model: Model) -> str | None:
    """Name the field that tells the laws apart, or else the first state that has each."""
    if model.noise is None or not model.noise.from_function or len(model.noise.laws) < 2:
        return None
    laws, states, first = model.noise.laws, dict[int, set[int]](), dict[int, str]()
    for stage in model.distinct_stages:
        if (noise := stage.noise) is None:
            continue
        law = np.searchsorted(noise.start, noise.draw, "right") - 1
        for k in np.unique(law)[:_LAWS_SHOWN].tolist():
            used = np.unique(stage.entry_state[noise.entry[law == k]]).tolist()
            states.setdefault(k, set()).update(used)
            if k not in first:
                first[k] = f"first in state {model.states[used[0]]}"
                if model.period is not None:
                    first[k] += f" of period {model.period_labels[model.by_period.index(stage)]}"
    places, shown = first, sorted(first)[:_LAWS_SHOWN]
    for name, field in model.states.fields.items():
        values = [{str(field[state]) for state in states[k]} for k in shown]
        if all(len(each) == 1 for each in values) and len(set().union(*values)) == len(shown):
            places = {k: f"where {name} is {v}" for k, (v,) in zip(shown, values, strict=True)}
            break
    more = [f"and {len(laws) - len(shown):,} more"] * (len(laws) > len(shown))
    return "; ".join([f"{laws[k].name} {places[k]}" for k in shown] + more)
