"""A spot check that `step` depends on its arguments alone."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import numpy as np

from rgu_opt.dynamics.calls import Answers, Block, arguments_of, call_text, signal_arrays
from rgu_opt.dynamics.laws import Law
from rgu_opt.model.formula import nominal_values
from rgu_opt.support.arrays import Floats, offsets
from rgu_opt.support.errors import InputError

_MOST_CALLS = 16


def check_repeatable(
    call: Callable[[Sequence[Block]], Answers],
    blocks: Sequence[Block],
    first: Answers,
    signals: Mapping[str, Floats],
) -> None:
    """Makes some of the blocks' calls again, each by itself. `signals` are those of `first`."""
    start = offsets(np.array(first.counts)) if first.counts else range(len(first.successor) + 1)
    stride = len(start) // _MOST_CALLS | 1
    for place, (state, action, *draw) in enumerate(islice(arguments_of(blocks), 0, None, stride)):
        lines = slice(start[place * stride], start[place * stride + 1])
        again = call([Block([state], [action], Law(draw, np.ones(1)) if draw else None)])
        repeated = (
            again.signals if isinstance(again.signals, dict) else signal_arrays(again.signals, str)
        )
        same = np.array_equal(again.successor, first.successor[lines]) and all(
            name in signals
            and np.allclose(
                nominal_values(values), nominal_values(signals[name][lines]), equal_nan=True
            )
            for name, values in repeated.items()
        )
        if not same:
            raise InputError(
                f"for {call_text(state, action, *draw)}, step gave two different answers. It must "
                "depend on its arguments alone: move its random numbers into the noise. In a "
                "vectorised step, look for a max or a sum over the whole array."
            )
