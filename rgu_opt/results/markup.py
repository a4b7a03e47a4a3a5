"""A solution as HTML. Every text is escaped here, so users' labels stay text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from rgu_opt.results import summary

if TYPE_CHECKING:
    from rgu_opt.results.solution import Solution

_STATES_SHOWN = 30


def tag(name: str, text: str, style: str = "") -> str:
    return f"<{name}{f' class={style}' if style else ''}>{escape(text)}</{name}>"


def table(rows: Iterable[Sequence[str]], header: bool = True) -> str:
    lines = (
        "".join(
            tag("th" if (place if header else column) == 0 else "td", cell)
            for column, cell in enumerate(row)
        )
        for place, row in enumerate(rows)
    )
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def notebook_view(solution: Solution) -> str:
    parts = [tag("p", summary.headline(solution)), table(summary.figures(solution), header=False)]
    if solution.constraints:
        parts.append(table(summary.constraint_rows(solution)))
        parts += [tag("p", note) for note in summary.constraint_notes(solution)]
    if (policy := solution.policy) is not None:
        shown = itertools.islice(policy.items(), _STATES_SHOWN)
        parts.append(
            table([("State", "Action"), *((s, summary.decision(mix)) for s, mix in shown)])
        )
        if len(policy) > _STATES_SHOWN:
            parts.append(tag("p", f"and {len(policy) - _STATES_SHOWN:,} more states, in .policy"))
    parts.append(table(summary.assumptions(solution._instance), header=False))
    # These classes stop a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
