"""The vertices of a cell of the simplex, in whole numbers.

    cell j = {policy >= 0 : (keys[j] - keys[k]) . policy >= 0 for all k}

The constraints are added one at a time, and each cuts the edges that cross it. This is the double
description method (Fukuda and Prodon, Double Description Method Revisited, 1996).
"""

import math

from rgu_opt.checker.fields import Rejected

_MOST_VERTICES = 3000

Ray = tuple[int, ...]


def cell_vertices(keys: list[list[int]], cell: int) -> list[Ray]:
    """Return, up to scale, the vertices of the policies where keys[cell] . policy is largest."""
    size = len(keys[cell])
    every = (1 << size) - 1
    # Each vertex, with a bit for each constraint that is tight there.
    rays = {tuple(int(a == b) for b in range(size)): every ^ 1 << a for a in range(size)}
    for count, other in enumerate(keys, size):
        normal = [key - rival for key, rival in zip(keys[cell], other, strict=True)]
        slack = {ray: sum(map(math.prod, zip(ray, normal, strict=True))) for ray in rays}
        kept = {
            ray: bits | (slack[ray] == 0) << count for ray, bits in rays.items() if slack[ray] >= 0
        }
        for bad in (ray for ray in rays if slack[ray] < 0):
            for good in (ray for ray in rays if slack[ray] > 0):
                shared = rays[good] & rays[bad]
                if (
                    shared.bit_count() >= size - 2
                    and sum(b & shared == shared for b in rays.values()) == 2
                ):
                    cut = [slack[good] * b - slack[bad] * g for g, b in zip(good, bad, strict=True)]
                    kept[tuple(entry // math.gcd(*cut) for entry in cut)] = shared | 1 << count
            if len(kept) > _MOST_VERTICES:
                raise Rejected(f"a cell has more than {_MOST_VERTICES:,} vertices")
        rays = kept
    return list(rays)
