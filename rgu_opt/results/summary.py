"""A solution in plain words."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_CEILING, Context

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.model.policy import Policy
from rgu_opt.results.result import Result
from rgu_opt.sets.base import described

_STATES_SHOWN = 30
_MOVES_SHOWN = 5
_STOPS = {
    "converged": "converged",
    "method finished": "did all it can",
    "time limit": "reached the time limit",
    "interrupted": "was interrupted",
}


def summary(result: Result) -> str:
    parts = [textwrap.fill(headline(result), 96), text_table(figures(result))]
    if result.constraints:
        parts.append(text_table(constraint_rows(result)))
        parts += filter(None, ["\n".join(constraint_notes(result))])
    if (better := result.better) is not None and better.policy is not None:
        parts.append(
            f"A better policy, of worst case {figure(better.value)}:\n"
            + _policy_table(better.policy)
        )
    elif result.policy is not None:
        parts.append(_policy_table(result.policy))
        if len(moves := move_rows(result, _MOVES_SHOWN)) > 1:
            parts.append("What nature moves most against the objective:\n" + text_table(moves))
    outcome = result.outcome
    ran = f"{outcome.method}; {_STOPS[outcome.stopped]} after {outcome.seconds:.2f} s"
    parts.append(text_table([*assumptions(result), ("Method", ran)]))
    return "\n\n".join(parts)


def figure(number: float | None) -> str:
    return "not proved" if number is None else f"{number:.7g}"


def percent(fraction: float) -> str:
    return f"{rounded_up(100 * fraction, 3):g}%" if fraction >= 1e-6 else "0.0001%"


def rounded_up(number: float, digits: int) -> float:
    """So that "at most" stays true."""
    return float(Context(digits, ROUND_CEILING).create_decimal(f"{number:.8g}"))


def headline(result: Result) -> str:
    status, outcome = result.status, result.outcome
    kind = "deterministic" if result.instance.deterministic else "stationary"
    meets = " meets every constraint in the worst case" if result.constraints else ""
    broken = ", ".join(repr(c.name) for c in result.constraints if c.satisfied is False)
    if status == "infeasible":
        if broken and not outcome.optimising:
            return f"Infeasible: under a kernel in the set, this policy breaks {broken}."
        return (
            f"Infeasible: it is proved that no {kind} policy meets the constraints under "
            "every kernel in the set. Loosen a limit, or shrink the set."
        )
    if status == "unknown":
        if broken:
            return f"Unknown: this method's policy breaks {broken}. Another policy may not."
        if not result.instance.rectangular:
            return "Unknown: no kernel found breaks a constraint, but this set allows no proof."
        if result.policy is not None:
            return (
                "Unknown: a constraint was neither proved nor disproved. Allow more time or, if "
                "its worst case is at the limit, set a tolerance."
            )
        return (
            "Unknown: no policy was proved to meet the constraints, and none was ruled out. "
            "Allow more time, loosen a limit, or set a tolerance."
        )
    if result.gap is None:
        return f"Feasible: this policy{meets or ' was scored'}. It was not compared with others."
    distance = f"no {kind} policy beats it by more than {_distance(result)}"
    if result.bound_from_solver:
        return f"{status.capitalize()}, on the outside solver's word that {distance}."
    opening = f"this policy{meets}, and " if meets else "this policy is returned with proof that "
    return f"{status.capitalize()}: {opening}{distance}."


def _near_zero(result: Result) -> bool:
    """Whether the relative gap misleads: the ends straddle 0, or only the absolute one is met."""
    requested = result.outcome.requested
    if (result.value or 0) * (result.bound or 0) <= 0:
        return True
    return result.status == "optimal" and (result.gap or 0) > requested.relative


def _distance(result: Result) -> str:
    if _near_zero(result):
        return f"{rounded_up(result.absolute_gap or 0, 2):g}"
    return percent(result.gap or 0)


def figures(result: Result) -> list[tuple[str, ...]]:
    instance = result.instance
    verb, expression = instance.statement[0].split(" ", 1)
    worse, better = ("at most", "at least")[:: instance.objective.sign]
    rows: list[tuple[str, ...]] = [("Objective", f"{verb} {expression}")]
    if result.policy is not None:
        rows.append(
            (
                "Worst case (value)",
                "not proved" if result.value is None else f"{worse} {figure(result.value)}, proved",
            )
        )
        if figure(result.attained) != figure(result.value):
            rows.append(("Worst found (attained)", figure(result.attained)))
        if not instance.unambiguous:
            rows.append(("Under the nominal kernel", figure(result.nominal)))
            if result.best_case is not None:
                rows.append(("Best case in the set", figure(result.best_case)))
    if result.bound is not None:
        basis = "on the solver's word" if result.bound_from_solver else "proved"
        rows.append(("Best possible (bound)", f"{better} {figure(result.bound)}, {basis}"))
    if result.gap is not None and _near_zero(result):
        rows.append(("Absolute gap", f"{result.absolute_gap:.2g}"))
    elif result.gap is not None:
        rows.append(("Gap", f"{result.gap:.2g} (absolute {result.absolute_gap:.2g})"))
    return rows


def constraint_rows(result: Result) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("Constraint", "Limit", "Worst case", "Nominal", "Holds")]
    for constraint in result.constraints:
        holds = {True: "yes", False: "NO", None: "not proved"}[constraint.satisfied]
        numbers = figure(constraint.worst_case), figure(constraint.nominal), holds
        limit = f"{constraint.sense} {figure(constraint.limit)}"
        rows.append((constraint.name, limit, *(numbers if result.policy is not None else "---")))
    return rows


def constraint_notes(result: Result) -> Iterator[str]:
    for constraint in result.constraints:
        if constraint.best_level is not None:
            end = figure(constraint.best_level_bound)
            beyond = (
                "no policy does better"
                if end == figure(constraint.best_level)
                else f"no policy passes {end}"
            )
            yield f"Alone, {constraint.name!r} can reach {figure(constraint.best_level)}; {beyond}."
        if constraint.price:
            step = 10.0 ** math.floor(math.log10(abs(constraint.limit) or 0.1) - 1)
            verb = "raising" if constraint.sense == "<=" else "lowering"
            yield (
                f"Price of {constraint.name!r}: {verb} its limit by {step:g} would improve "
                f"the guarantee by about {float(f'{abs(constraint.price) * step:.3g}'):g}."
            )


def decision(mix: dict[str, float]) -> str:
    shown = sorted(((p, a) for a, p in mix.items() if p >= 5e-7), key=lambda pair: -pair[0])
    return ", ".join(f"{a} ({100 * p:.4g}%)" for p, a in shown) if len(shown) > 1 else shown[0][1]


def _policy_table(policy: Policy) -> str:
    shown = itertools.islice(policy.items(), _STATES_SHOWN)
    table = text_table([("State", "Action"), *((state, decision(mix)) for state, mix in shown)])
    hidden = len(policy) - _STATES_SHOWN
    return table if hidden <= 0 else f"{table}\n... and {hidden:,} more states, in the full result"


def move_rows(result: Result, most: int) -> list[tuple[str, ...]]:
    moves = zip(*result.moved_transitions(0).values(), strict=True)
    raised = itertools.islice((move for move in moves if move[5] > 1e-12), most)
    rows = ((*move[:3], f"{move[3]:.4g}", f"{move[4]:.4g}") for move in raised)
    return [("State", "Action", "Next state", "Nominal", "Worst"), *rows]


def assumptions(result: Result) -> list[tuple[str, ...]]:
    instance = result.instance
    model, settings = instance.model, instance.set_settings
    fixed = f"{result.analysis.fixed_row_count:,} of {instance.live_row_count:,} state-action rows"
    return [
        ("Start", _start(model)),
        ("Discount", f"{model.discount}; totals are discounted sums, not counts or chances"),
        (
            "Ambiguity set",
            "none: the nominal model" if settings["set"] == "none" else described(settings),
        ),
        ("Nature cannot move", fixed),
    ]


def _start(model: Model) -> str:
    states = np.flatnonzero(model.initial)
    if len(states) > 4 and np.ptp(model.initial[states]) == 0:
        return f"uniform over {len(states):,} states"
    shown = ", ".join(f"{model.states[s]} {100 * model.initial[s]:.4g}%" for s in states[:4])
    return shown if len(states) <= 4 else f"{shown}, and {len(states) - 4:,} more states"


def text_table(rows: Iterable[Sequence[str]]) -> str:
    """Labels are users' text: control characters must not reach the terminal."""
    cells = [[c if c.isprintable() else repr(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
