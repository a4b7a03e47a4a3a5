"""The worst law p with sum c log(c / p) <= radius, around the observed frequencies c.

For any level eta above all gains, no such law gains more than

    eta - exp(-radius) * product of (eta - gain)^c.

The best level has a law p ~ c / (eta - gain) that attains this. If even the highest gain leaves
some of the radius, the rest of the mass goes to that gain's value, which was never seen.
(Nilim and El Ghaoui, Robust Control of Markov Decision Processes, 2005, section 5.)
"""

import math

from rgu_opt.oracles.compiled.tilting import MOST_STEPS, safeguarded
from rgu_opt.oracles.stage import NEGLIGIBLE
from rgu_opt.support.arrays import EPSILON, Floats
from rgu_opt.support.compiling.loops import helper, inlined
from rgu_opt.support.compiling.primitives import exp, expm1, log, log1p, sqrt


@inlined
def _at_the_top(
    gains: Floats, center: Floats, best: int, radius: float, out: Floats
) -> tuple[float, float]:
    """The law for eta = the highest gain. Returns the price, and the mass that it leaves over."""
    logs = 0.0
    for entry in range(len(gains)):
        if center[entry] > 0:
            logs += center[entry] * log(gains[best] - gains[entry])
    price, left = exp(logs - radius), 1.0
    for entry in range(len(gains)):
        out[entry] = center[entry] * price / (gains[best] - gains[entry]) if center[entry] else 0.0
        left -= out[entry]
    out[best] = max(left, 0.0)
    return price, left


@helper
def worst_likely_law(
    gains: Floats, center: Floats, radius: float, out: Floats
) -> tuple[float, float, float]:
    """Write the law. Return its gain, a bound on any law's, and the price of the radius."""
    best, mean, width, variance, inverse = 0, 0.0, 0.0, 0.0, 0.0
    for entry in range(len(gains)):
        best = entry if gains[entry] > gains[best] else best
        mean += center[entry] * gains[entry]
    top = gains[best]
    for entry in range(len(gains)):
        out[entry] = center[entry]
        width += center[entry] * (top - gains[entry])
        variance += center[entry] * (gains[entry] - mean) ** 2
    if radius == 0 or width <= NEGLIGIBLE:
        return mean, mean if radius == 0 else max(top, mean), 0.0
    for entry in range(len(gains) if center[best] == 0 else 0):
        if center[entry] > 0:
            inverse += center[entry] / (top - gains[entry]) if gains[entry] < top else math.inf
    if 0 < inverse < math.inf:
        price, left = _at_the_top(gains, center, best, radius, out)
        if left >= 0:
            return top - price, top - price, price
    # With eta = top + width / tilt, the root of the divergence is nearly linear in the tilt.
    low, high, tilt = 0.0, math.inf, sqrt(2 * radius / max(variance / width**2, 1e-6))
    loss = least_loss = price = share = kept = 0.0
    for step in range(MOST_STEPS):
        logs = moved = squares = kept = 0.0
        steepness = tilt / width
        for entry in range(len(gains)):
            out[entry] = 0.0
            if center[entry] > 0:
                behind = steepness * (top - gains[entry])
                ratio = 1 + behind
                inverse = 1 / ratio
                out[entry] = center[entry] * inverse
                # This is log1p(behind), which the C library computes more slowly.
                logs += center[entry] * (log(ratio) + (behind - (ratio - 1)) * inverse)
                kept, moved = kept + out[entry], moved + out[entry] * behind
                squares += out[entry] * behind * (behind * inverse)
        spent = logs + (log1p(-moved) if moved < 0.5 else log(kept))
        if width * expm1(logs - radius) / tilt > least_loss:
            least_loss = width * expm1(logs - radius) / tilt
            price = width * exp(logs - radius) / tilt
        share = radius / spent if spent > radius else 1.0
        loss = share * width * moved / (tilt * kept) + (1 - share) * width
        low, high = (low, tilt) if spent > radius else (tilt, high)
        if loss - least_loss <= 8 * EPSILON * width or high <= low * (1 + 4 * EPSILON):
            break
        slope = (squares - moved * moved) / (tilt * kept)
        tilt = safeguarded(tilt + 2 * (sqrt(radius * spent) - spent) / slope, low, high, step)
    attained = 0.0
    for entry in range(len(gains)):
        out[entry] = share * out[entry] / kept + (1 - share) * center[entry]
        attained += out[entry] * gains[entry]
    return attained, max(top - least_loss, attained), price
