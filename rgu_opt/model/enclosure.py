"""Many formulas as one list of operations, with their values at a point and over a box.

On a box, a formula is enclosed as

    center + slopes . e +- remainder,        where e runs from -1 to 1 along each side,

by affine arithmetic (Comba and Stolfi, 1993). The remainder falls with the square of the box's
width. Each operation also keeps a plain interval, which is tighter on wide boxes. Every operation
charges its own rounding, so both are proofs.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.formula import ADD, EXP, LOG, MULTIPLY, POWER, Formula, Parameter
from rgu_opt.support.arrays import EPSILON, Floats, Ints
from rgu_opt.support.errors import InputError

MOST_PARAMETERS = 64
_TINY = 1e-300  # below this, rounding is no longer relative


class Enclosure(NamedTuple):
    """The first axis is by formula."""

    center: Floats
    slopes: Floats  # by parameter too
    remainder: Floats
    lower: Floats
    upper: Floats

    def take(self, places: Ints) -> Enclosure:
        return Enclosure(*(end[places] for end in self))

    @property
    def radius(self) -> Floats:
        return np.abs(self.slopes).sum(axis=1) + self.remainder


class Tape:
    """Its nodes are the parameters, then the numbers, and then the operations, level by level."""

    def __init__(self, outputs: Collection[Formula]) -> None:
        levels, named = _by_level(outputs), dict[str, Parameter]()
        for leaf in levels[0]:
            assert isinstance(leaf, Parameter)
            if named.setdefault(leaf.name, leaf) is not leaf:
                raise InputError(
                    f"two parameters are named {leaf.name!r}. Give each its own name; or if they "
                    "are one, make it once, outside your functions."
                )
        if len(named) > MOST_PARAMETERS:
            raise InputError(
                f"the model has {len(named)} parameters, and the limit is {MOST_PARAMETERS}. "
                "Give the least doubtful ones as plain numbers."
            )
        self.parameters = [named[name] for name in sorted(named)]
        later = [formula for level in levels[1:] for formula in level]
        given = (a for formula in later for a in formula.arguments if not isinstance(a, Formula))
        self.numbers = np.unique(np.fromiter(given, float))
        count = len(named) + len(self.numbers)
        of_number = {number: k for k, number in enumerate(self.numbers.tolist(), len(named))}
        places = {id(parameter): k for k, parameter in enumerate(self.parameters)}
        # Per group: its operation, and the nodes of its arguments. Equal formulas are one node.
        self.groups: list[tuple[int, Ints]] = []
        for level in levels[1:]:
            for operation in sorted({formula.operation for formula in level}):
                some = [formula for formula in level if formula.operation == operation]
                pairs = [
                    [
                        places[id(a)] if isinstance(a, Formula) else of_number[a]
                        for a in formula.arguments
                    ]
                    for formula in some
                ]
                arguments, node = np.unique(pairs, axis=0, return_inverse=True)
                places |= zip(map(id, some), (count + node.ravel()).tolist(), strict=True)
                self.groups.append((operation, arguments.T))
                count += len(arguments)
        self.size = count
        self.outputs = np.array([places[id(output)] for output in outputs], dtype=np.int64)

    def hashed_as(self) -> Any:
        ranges = [
            (parameter.name, parameter.low, parameter.high, parameter.nominal)
            for parameter in self.parameters
        ]
        return ranges, self.numbers, self.groups, self.outputs

    def formulas(self) -> list[Formula]:
        """The outputs again, as objects."""
        nodes: list[Any] = [*self.parameters, *self.numbers.tolist()]
        for operation, arguments in self.groups:
            nodes += [
                Formula(operation, *(nodes[k] for k in operands))
                for operands in arguments.T.tolist()
            ]
        return [nodes[k] for k in self.outputs.tolist()]

    @property
    def box(self) -> tuple[Floats, Floats]:
        """The parameters' lowest values, and their highest."""
        lower, upper = np.array(
            [[parameter.low, parameter.high] for parameter in self.parameters]
        ).T
        return lower, upper

    def _spans(self) -> Iterator[tuple[slice, int, Ints]]:
        first = len(self.parameters) + len(self.numbers)
        for operation, arguments in self.groups:
            yield slice(first, first := first + arguments.shape[1]), operation, arguments

    def values(self, point: Floats) -> Floats:
        """Of the outputs. NaN or infinite where one has none."""
        found = np.r_[point, self.numbers, np.empty(self.size - len(point) - len(self.numbers))]
        with np.errstate(all="ignore"):
            for span, operation, arguments in self._spans():
                found[span] = _FUNCTIONS[operation](*found[arguments])
        return found[self.outputs]

    def gradients(self, point: Floats) -> Floats:
        """(outputs, parameters), as estimates."""
        return np.nan_to_num(self._enclosed(point, 0 * point, np.ones(len(point))).slopes)

    def enclosure(self, lower: Floats, upper: Floats) -> Enclosure:
        """Of the outputs, on this box. Its ends are infinite where nothing is proved."""
        middle = (lower + upper) / 2
        half = np.maximum(upper - middle, middle - lower) * (1 + 2 * EPSILON)
        return self._enclosed(middle, half, None, (lower, upper))

    def _enclosed(
        self, middle: Floats, half: Floats, seeds: Floats | None, ends: Any = None
    ) -> Enclosure:
        """With `seeds` for the parameters' slopes, only the slopes of the answer have a meaning."""
        count, known = len(middle), len(middle) + len(self.numbers)
        center, remainder, lower, upper = np.zeros((4, self.size))
        center[:known] = lower[:known] = upper[:known] = np.r_[middle, self.numbers]
        if ends is not None:
            lower[:count], upper[:count] = ends
        slopes = np.zeros((self.size, count))
        slopes[:count] = np.diag(half if seeds is None else seeds)
        every = Enclosure(center, slopes, remainder, lower, upper)
        with np.errstate(all="ignore"):
            for span, operation, arguments in self._spans():
                first, last = every.take(arguments[0]), every.take(arguments[-1])
                if operation in (ADD, MULTIPLY):
                    found = (_sum if operation == ADD else _product)(first, last)
                else:
                    found = _curved(operation, first, last.center)
                for whole, part in zip(
                    every, found if ends is None else _tightened(found), strict=True
                ):
                    whole[span] = part
        return every.take(self.outputs)


def _by_level(outputs: Iterable[Formula]) -> list[list[Formula]]:
    """Each formula once, after its arguments. A long sum is deep, so nothing recurses."""
    depth, levels, waiting = dict[int, int](), list[list[Formula]](), list(outputs)[::-1]
    while waiting:
        if id(top := waiting[-1]) in depth:
            waiting.pop()
            continue
        parts = [argument for argument in top.arguments if isinstance(argument, Formula)]
        if unknown := [part for part in parts if id(part) not in depth]:
            waiting += unknown
            continue
        depth[id(top)] = level = max((depth[id(part)] + 1 for part in parts), default=0)
        levels += [[]] * (level == len(levels))
        levels[level].append(waiting.pop())
    return levels


_FUNCTIONS: dict[int, Any] = {
    ADD: np.add,
    MULTIPLY: np.multiply,
    POWER: np.power,
    EXP: np.exp,
    LOG: np.log,
}


def _rounding(size: Floats) -> Floats:
    return 4 * EPSILON * size + _TINY * (size > 0)


def _outwards(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    return lower - _rounding(np.abs(lower)), upper + _rounding(np.abs(upper))


def _sum(a: Enclosure, b: Enclosure) -> Enclosure:
    center, slopes = a.center + b.center, a.slopes + b.slopes
    remainder = a.remainder + b.remainder
    remainder += _rounding(np.abs(center) + np.abs(slopes).sum(axis=1) + remainder)
    return Enclosure(center, slopes, remainder, *_outwards(a.lower + b.lower, a.upper + b.upper))


def _product(a: Enclosure, b: Enclosure) -> Enclosure:
    slopes = a.center[:, None] * b.slopes + b.center[:, None] * a.slopes
    first, second = a.radius, b.radius
    remainder = np.abs(a.center) * b.remainder + np.abs(b.center) * a.remainder + first * second
    remainder *= 1 + (a.slopes.shape[1] + 4) * EPSILON
    remainder += _rounding((np.abs(a.center) + first) * (np.abs(b.center) + second))
    ends = [x * y for x in a[3:] for y in b[3:]]
    return Enclosure(
        a.center * b.center, slopes, remainder, *_outwards(np.min(ends, 0), np.max(ends, 0))
    )


def _curved(operation: int, a: Enclosure, exponent: Floats) -> Enclosure:
    """A convex or concave function lies between its tangent and what that misses at the ends."""
    middle = (a.lower + a.upper) / 2
    if operation == POWER:
        ends, height = [end**exponent for end in a[3:]], middle**exponent
        slope = np.where((middle == 0) & (exponent < 1), 0.0, exponent * middle ** (exponent - 1))
        crosses, has_zero = (a.lower < 0) & (a.upper > 0), (a.lower <= 0) & (a.upper >= 0)
        is_bent_one_way = ~crosses | (exponent % 2 == 0)
        lower, upper = np.minimum(*ends), np.maximum(*ends)
        lower = np.where(crosses & (exponent % 2 == 0), 0.0, lower)
        lower, upper = (np.where(has_zero & (exponent < 0), np.nan, end) for end in (lower, upper))
    else:
        *ends, height = map(_FUNCTIONS[operation], (*a[3:], middle))
        slope, is_bent_one_way = height if operation == EXP else 1 / middle, np.isfinite(middle)
        lower, upper = ends
    missed = [end - height - slope * (x - middle) for end, x in zip(ends, a[3:], strict=True)]
    least, most = np.minimum(np.minimum(*missed), 0), np.maximum(np.maximum(*missed), 0)
    size = np.abs([*ends, height]).sum(axis=0) + np.abs(slope) * (
        np.abs(a.center) + np.abs(middle) + a.radius
    )
    remainder = np.abs(slope) * a.remainder + (most - least) / 2 + 4 * _rounding(size)
    return Enclosure(
        height + slope * (a.center - middle) + (least + most) / 2,
        slope[:, None] * a.slopes,
        np.where(is_bent_one_way & ~np.isnan(lower), remainder, np.nan),
        *_outwards(lower, upper),
    )


def _tightened(found: Enclosure) -> Enclosure:
    """Each of the two forms narrows the other."""
    center, slopes, remainder, lower, upper = found
    radius = found.radius * (1 + (slopes.shape[1] + 2) * EPSILON)
    around = _outwards(center - radius, center + radius)
    lower = np.nan_to_num(np.fmax(lower, around[0]), nan=-np.inf, neginf=-np.inf)
    upper = np.nan_to_num(np.fmin(upper, around[1]), nan=np.inf, posinf=np.inf)
    half = (upper - lower) / 2 + _rounding(np.abs(lower) + np.abs(upper))
    if (plain := ~(remainder <= half) | ~np.isfinite(radius)).any():
        center, remainder = (
            np.where(plain, (lower + upper) / 2, center),
            np.where(plain, half, remainder),
        )
        slopes = np.where(plain[:, None], 0.0, slopes)
    return Enclosure(center, slopes, remainder, lower, upper)
