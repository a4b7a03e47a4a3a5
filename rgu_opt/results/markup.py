"""A solution as HTML. Every text is escaped here, so users' labels stay text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from html import escape

from rgu_opt.results import summary
from rgu_opt.results.result import Result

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


def notebook_view(result: Result) -> str:
    parts = [tag("p", summary.headline(result)), table(summary.figures(result), header=False)]
    if result.constraints:
        parts.append(table(summary.constraint_rows(result)))
        parts += [tag("p", note) for note in summary.constraint_notes(result)]
    if (policy := result.policy) is not None:
        shown = itertools.islice(policy.items(), _STATES_SHOWN)
        parts.append(
            table([("State", "Action"), *((s, summary.decision(mix)) for s, mix in shown)])
        )
        if len(policy) > _STATES_SHOWN:
            parts.append(tag("p", f"and {len(policy) - _STATES_SHOWN:,} more states, in .policy"))
    parts.append(table(summary.assumptions(result), header=False))
    # These classes stop a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
