"""A policy, or an amount, as a colour for each pair of two fields' values."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from rgu_opt.model.identity import label_of
from rgu_opt.policies.grid import Mixture
from rgu_opt.results.decisions import NEVER_REACHED, fixed_text, unreached_cells
from rgu_opt.results.result import Result
from rgu_opt.support.errors import InputError, suggestion

_MOST_TICKS, _MOST_IN_A_LEGEND = 12, 10


def short(label: str) -> str:
    """Make a label printable, and short enough for a figure."""
    label = "".join(letter if letter.isprintable() else "?" for letter in label)
    return label if len(label) <= 28 else label[:27] + "…"


def draw_heat_map(result: Result, axes: Any, names: list[str], fixed: dict[str, Any]) -> None:
    """Draw the policy against the named fields, where the others are `fixed`."""
    from matplotlib.patches import Patch

    assert result.policy is not None
    grid, actions = result.policy.pivot(*names, **fixed), result.instance.model.actions
    cells, codes = grid.to_numpy(), np.full(grid.shape, np.nan)
    for place, choice in np.ndenumerate(cells):
        if choice is not None:
            codes[place] = actions.index(
                choice.likeliest if isinstance(choice, Mixture) else choice
            )
    used = np.unique(codes[~np.isnan(codes)]).astype(int)
    amounts = [actions.natural[action] for action in used]
    by_amount = all(isinstance(amount, Real) for amount in amounts) and len(used) > 3
    shades = np.full(grid.shape, np.nan)
    for shade, action in enumerate(used):
        shades[codes == action] = amounts[shade] if by_amount else shade
    listed = not by_amount and len(used) <= _MOST_IN_A_LEGEND
    style = {"cmap": "tab10", "vmin": -0.5, "vmax": 9.5} if listed else {"cmap": "viridis"}
    image = axes.imshow(shades, aspect="auto", origin="lower", interpolation="nearest", **style)
    handles = [
        Patch(color=image.to_rgba(shade), label=short(actions[action]))
        for shade, action in enumerate(used if listed else ())
    ]
    if not listed:
        axes.figure.colorbar(
            image, label="action" if by_amount else "action, by its place in the list"
        )
    unreached = unreached_cells(result, names, fixed)
    marks = {
        ("X", NEVER_REACHED): [
            [(row, column)[: len(names)] in unreached for column in grid.columns]
            for row in grid.index
        ],
        (".", "randomised"): [[isinstance(choice, Mixture) for choice in row] for row in cells],
    }
    for (marker, label), marked in marks.items():
        if np.any(marked):
            down, across = np.nonzero(np.array(marked))
            # Black on white shows on every colour of the map.
            style = {"color": "white", "markeredgecolor": "black", "markeredgewidth": 0.6}
            handles += axes.plot(across, down, marker, markersize=6, label=label, **style)
    _label_axes(axes, grid, names, fixed)
    if handles:
        axes.figure.legend(handles=handles, loc="outside right upper")


def _label_axes(axes: Any, grid: Any, names: list[str], fixed: dict[str, Any]) -> None:
    for set_ticks, values in (axes.set_yticks, grid.index), (axes.set_xticks, grid.columns):
        ticks = range(0, len(values), math.ceil(len(values) / _MOST_TICKS))
        set_ticks(ticks, [short(label_of(values[k])) for k in ticks])
    axes.set(ylabel=short(names[0]), xlabel=short([*names, ""][1]))
    axes.set_title(f"where {fixed_text(fixed)}"[:80] * bool(fixed))


def draw_amounts(
    axes: Any, table: Any, amount: str, names: list[str], fixed: dict[str, Any]
) -> None:
    """Draw a column against one or two others, as its sum over the lines that share a cell."""
    for name in (name for name in (*names, *fixed) if name not in table):
        known = [name for name in table if name != amount]
        raise InputError(f"the states have no field {name!r}. {suggestion(name, known)}")
    if not 0 < len(names) <= 2:
        raise InputError("a heat map takes one or two fields. Name them, and fix the others.")
    for name, value in fixed.items():
        if not (is_kept := table[name].map(label_of) == label_of(value)).any():
            raise InputError(f"no state has {name}={value!r}. Choose another value.")
        table = table[is_kept]
    cells = table.groupby(names)[amount].sum()
    grid = cells.unstack() if len(names) == 2 else cells.to_frame("")
    shades = np.ma.masked_invalid(grid.to_numpy(dtype=float))
    image = axes.imshow(shades, aspect="auto", origin="lower", interpolation="nearest")
    axes.figure.colorbar(image, label=amount)
    _label_axes(axes, grid, names, fixed)
