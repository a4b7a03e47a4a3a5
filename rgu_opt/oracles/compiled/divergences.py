"""One row, tilted: the p that maximises p . gains - D(p) / t, for a smooth divergence D.

    L2:  D = |p - center|^2 / 2,    and p is the projection of center + t gains onto the simplex.
    KL:  D = sum p log(p / center), and p is proportional to center * exp(t gains).
    likelihood:  D = sum center log(center / p), and p is center / (shift - t gains).

`gains` have mean 0 under the center, `top` is the highest one in reach, and t may be 0 or infinite.
Each tilt writes p, and returns p . gains, D(p), and the derivative of p . gains in t.
(Iyengar, Robust Dynamic Programming, 2005, section 4.)
"""

from rgu_opt.oracles.compiled.projection import KL_DISTANCE, L2_DISTANCE
from rgu_opt.support.arrays import EPSILON, Floats
from rgu_opt.support.compiling.loops import helper, inlined
from rgu_opt.support.compiling.primitives import exp, expm1, log, log1p


@helper
def _l2_tilt(
    gains: Floats, center: Floats, top: float, amount: float, out: Floats
) -> tuple[float, float, float]:
    """Michelot's method on the change, so that a tiny one keeps its digits."""
    for entry in range(len(gains)):
        out[entry] = amount * (gains[entry] - top) if gains[entry] < top else 0.0
    shift, count, mean = -1.0, len(gains) + 1, 0.0
    while True:
        active, total, mean = 0, 0.0, 0.0
        for entry in range(len(gains)):
            stays = out[entry] - shift >= -center[entry]
            active += stays
            total += out[entry] if stays else -center[entry]
            mean += gains[entry] - top if stays else 0.0
        mean /= active
        if active >= count:
            break
        shift, count = min(total / active, 0.0), active
    gain = divergence = slope = 0.0
    for entry in range(len(gains)):
        stays = out[entry] - shift >= -center[entry]
        change = out[entry] - shift if stays else -center[entry]
        out[entry] = center[entry] + change
        gain += change * gains[entry]
        divergence += change * change / 2
        slope += (gains[entry] - top - mean) ** 2 if stays else 0.0
    return gain, divergence, slope


@helper
def _kl_tilt(
    gains: Floats, center: Floats, top: float, amount: float, out: Floats
) -> tuple[float, float, float]:
    """A slight tilt is computed as a change, so that its divergence keeps its digits."""
    slight = amount == 0 or 0 < amount * top < 0.05
    total = moment = 0.0
    for entry in range(len(gains)):
        if center[entry] == 0 or amount == 0:
            out[entry] = 0.0
        elif slight:
            out[entry] = center[entry] * expm1(amount * gains[entry])
        else:
            behind = gains[entry] - top
            out[entry] = center[entry] * (exp(amount * behind) if behind < 0 else 1.0)
        total += out[entry]
        moment += out[entry] * (gains[entry] if slight else gains[entry] - top)
    scale = 1 / (1 + total) if slight else 1 / total
    moment *= scale
    divergence = -log1p(total) if slight else -log(total)
    divergence += amount * moment if moment != 0 else 0.0
    gain, variance = moment if slight else top + moment, 0.0
    for entry in range(len(gains)):
        out[entry] = (center[entry] + out[entry] if slight else out[entry]) * scale
        variance += out[entry] * (gains[entry] - gain) ** 2
    return gain, max(divergence, 0.0), variance


@inlined
def _likelihood_shift(gains: Floats, center: Floats, top: float, amount: float) -> float:
    """The least u >= 0 at which center / (u + amount * (top - gains)) sums to 1 or less.

    One over that sum is concave, so after its first step Newton's method rises to the root.
    """
    least, variance = max(1 - amount * top, 0.0), 0.0
    for entry in range(len(gains)):
        least = max(least, center[entry] - amount * max(top - gains[entry], 0.0))
        variance += center[entry] * gains[entry] * gains[entry]
    # To second order, the root lies this far above 1 - amount * top.
    rise = amount * amount * variance
    shift = max(least, 1 - amount * top + rise) if rise < 0.25 else least
    for _ in range(60):
        total = rate = 0.0
        for entry in range(len(gains)):
            if center[entry] > 0:
                inverse = 1 / (shift + amount * max(top - gains[entry], 0.0))
                total += center[entry] * inverse
                rate += center[entry] * inverse * inverse
        if abs(total - 1) <= 2 * EPSILON:
            break
        before, shift = shift, max(shift + total * (total - 1) / rate, least)
        if abs(shift - before) <= 1e-9 * shift:  # the next error is the square of that
            break
    return shift


@helper
def _likelihood_tilt(
    gains: Floats, center: Floats, top: float, amount: float, out: Floats
) -> tuple[float, float, float]:
    """Where the shift is 0, the mass that is left goes to a successor that was never seen."""
    if amount == 0:  # then the divergences agree, and this one takes no logarithms
        return _kl_tilt(gains, center, top, amount, out)
    amount = min(amount, 1e100 / max(top, 1e-100))
    shift, best = _likelihood_shift(gains, center, top, amount), 0
    total = divergence = weight = first = 0.0
    for entry in range(len(gains)):
        best, out[entry] = entry if gains[entry] > gains[best] else best, 0.0
        if center[entry] > 0:
            ratio = shift + amount * max(top - gains[entry], 0.0)
            out[entry] = inverse = 1 / ratio  # it stands there until the next loop
            chance = center[entry] * inverse
            total += chance
            divergence += center[entry] * log(ratio) - chance * (ratio - 1)
            weight += chance * inverse
            first += chance * inverse * gains[entry]
    left, pivot = (max(1 - total, 0.0), top) if shift == 0 else (0.0, first / weight)
    gain, slope, scale = left * top, 0.0, 1 / (total + left)
    for entry in range(len(gains)):
        chance = center[entry] * out[entry]
        slope += chance * out[entry] * (gains[entry] - pivot) ** 2
        out[entry] = chance * scale
        gain += (out[entry] - center[entry]) * gains[entry]
    out[best] += left
    return gain, max(divergence + left, 0.0), slope


@inlined
def tilt(
    divergence: int, gains: Floats, center: Floats, top: float, amount: float, out: Floats
) -> tuple[float, float, float]:
    """Write the tilted row to `out`, for one of the three divergences."""
    if divergence == L2_DISTANCE:
        return _l2_tilt(gains, center, top, amount, out)
    if divergence == KL_DISTANCE:
        return _kl_tilt(gains, center, top, amount, out)
    return _likelihood_tilt(gains, center, top, amount, out)
