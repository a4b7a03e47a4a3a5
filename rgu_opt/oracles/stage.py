"""One step of the game between the policy and nature: what an oracle reads, and what it writes.

In a state, with the policy's mixture pi over its rows, and a kernel p of the state's set:

    q_a(p) = row_cost(a) + sum over e in row a of p(e) (entry_cost(e) + future(successor(e)))

    a response is      max over p of  pi . q(p)
    an update is       min over pi, max over p of  pi . q(p) + entropy * sum(pi log pi)

(Wiesemann, Kuhn and Rustem, Robust Markov Decision Processes, 2013.)
"""

import math
from typing import NamedTuple, Protocol

from rgu_opt.support.arrays import Bools, Floats, Ints

# Oracles may ignore a gain below this, so that its reciprocal stays finite.
NEGLIGIBLE = 1e-150
# An action this many entropy weights behind the best has probability below 1e-17.
OUT_OF_REACH = 40.0


class StageGame(NamedTuple):
    """What an oracle reads: the model's rows, the costs, and the next states' values."""

    state_start: Ints
    row_start: Ints
    successor: Ints
    center: Floats  # a kernel in the set
    row_cost: Floats
    entry_cost: Floats  # empty when there is none
    future: Floats  # discounted values
    # A Gauss-Seidel sweep overwrites `future` with feedback * (value - drift) as it goes.
    feedback: float = 0.0
    drift: float = 0.0
    # For action elimination: since the last update, no row's value has risen by less than `rise`,
    # and a row that was `safe_lead` above its state's value still cannot be optimal.
    rise: float = 0.0
    safe_lead: float = math.inf
    widest: float = math.inf  # no two payoffs of a row differ by more


class Response(NamedTuple):
    """What an oracle writes: nature's kernel, and bounds on each state's value."""

    kernel: Floats  # always in the set
    moved: Bools  # per row: False promises that the kernel equals the center there
    row_value: Floats  # at most that under `kernel`; a response fills the played rows only
    lower: Floats  # per state: what `kernel` attains
    upper: Floats  # per state, from a response: what no kernel in the set exceeds


class VectorisedUpdate(Protocol):
    """An update without entropy that writes no kernel, and is faster for that."""

    def set_costs(self, row_cost: Floats, entry_cost: Floats) -> None: ...

    def update(self, future: Floats, policy: Floats) -> Floats | None:
        """Return each state's value, which is also the worst case of the policy that it writes.

        `policy` holds zeros at first. None if it fails.
        """
