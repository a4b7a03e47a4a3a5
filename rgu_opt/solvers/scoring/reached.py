"""Proves that a policy reaches a level under one kernel of the set."""

import numpy as np

from rgu_opt.bellman.operator import Bellman
from rgu_opt.bellman.solving import attained_at_least
from rgu_opt.checker.fields import Uncheckable
from rgu_opt.checker.steps import Envelope
from rgu_opt.proofs.parts import Violation, WitnessedKernel
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.terms.function import NOTHING, Function


def level_reached(
    bellman: Bellman,
    function: Function,
    policy: Floats,
    kernel: WitnessedKernel,
    enough: float,
    clock: Clock,
) -> tuple[float, Violation]:
    """Return a level below the function's, with its proof. It stops once that passes `enough`."""
    dual_point = NOTHING
    if function.dual_size:
        dual_point = function.dual_point_at(bellman.occupancy(policy, kernel.kernel))
    cost, played = function.tangent(dual_point), bellman.member(kernel)
    if np.abs(played.probability - kernel.kernel.probability).max() > 1e-6:
        raise Uncheckable("a kernel for which no witness was found")
    lower, values, envelope = attained_at_least(bellman, cost, policy, played, enough, clock)
    whole = None if envelope is None else Envelope(envelope)
    return lower - 1e-13 * abs(lower), Violation(dual_point, values, kernel, whole)
