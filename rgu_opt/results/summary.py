"""A solution in plain words."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_CEILING, Context

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.problem.description import covered_words
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.specification import missed_goal_note
from rgu_opt.results.decisions import policy_sections
from rgu_opt.results.laws import where_laws_hold
from rgu_opt.results.result import ConstraintResult, Result
from rgu_opt.results.true_runs import grid_note
from rgu_opt.sets.base import confidence_of, described
from rgu_opt.support.arrays import Floats
from rgu_opt.terms.expression import atoms_of

_MOVES_SHOWN = 5
_RISKS = {"mean": "Mean", "cvar": "Mean of the worst", "regret": "Largest regret"}
HOW_TO_GO_ON = (
    "The gap had stopped falling, so the run ended early. To go on for longer, give a time limit, "
    "such as time_limit=300 (flag: --time-limit)."
)
_MORE_TIME = "Allow more time, loosen a limit, or set a tolerance."
_STOPS = {
    "converged": "converged",
    "method finished": "did all it can",
    "stalled": "stalled",
    "time limit": "reached the time limit",
    "interrupted": "was interrupted",
}


def summary(result: Result) -> str:
    """Return the text that printing a solution shows."""
    parts = [textwrap.fill(headline(result), 96), text_table(figures(result))]
    parts += [textwrap.fill(note, 96) for note in criterion_notes(result)]
    if result.constraints:
        parts.append(text_table(constraint_rows(result)))
        parts += filter(None, ["\n".join(constraint_notes(result))])
    if (better := result.better) is not None and better.policy is not None:
        parts.append(
            f"A better policy, of worst case {figure(better.value)}:\n" + _policy_table(better)
        )
    elif result.policy is not None:
        parts.append(_policy_table(result))
        if len(moves := move_rows(result, _MOVES_SHOWN)) > 1:
            side = "for" if result.instance.is_optimistic else "against"
            parts.append(f"What nature moves most {side} the objective:\n" + text_table(moves))
    outcome = result.outcome
    stop, limit = _STOPS[outcome.stopped], outcome.settings.get("time_limit") or 0
    if outcome.stopped == "time limit" and outcome.seconds < 0.8 * limit:
        stop = "stopped, with a step cut short by the time limit,"
    if outcome.stopped == "stalled":
        parts.append(textwrap.fill(HOW_TO_GO_ON, 96))
    ran = f"{outcome.method}; {stop} after {outcome.seconds:.2f} s"
    parts.append(text_table([*assumptions(result), ("Method", ran)]))
    return "\n\n".join(parts)


def figure(number: float | None) -> str:
    """Write a number with seven digits, or say that it is not proved."""
    return "not proved" if number is None else f"{number:.7g}"


def percent(fraction: float) -> str:
    return f"{rounded_up(100 * fraction, 3):g}%" if fraction >= 1e-6 else "0.0001%"


def rounded_up(number: float, digits: int) -> float:
    """Round upwards to so many digits, so that "at most" stays true."""
    return float(Context(digits, ROUND_CEILING).create_decimal(f"{number:.8g}"))


def headline(result: Result) -> str:
    """Say in one sentence what the status means for this problem."""
    status, outcome = result.status, result.outcome
    kind = "stationary" if result.instance.specification.model.horizon is None else "Markov"
    kind = "deterministic " * result.instance.deterministic + f"{kind} policy"
    kind = "policy of its class" if result.instance.policy_class else kind
    kind = "policy, whatever it remembers," if result.instance.has_memory else kind
    pooled = any(goal.risk.weights is not None for goal in result.instance.constraints)
    where = f"in {result.instance.constraints[0].risk.words()}" if pooled else "in the worst case"
    meets = f" meets every constraint {where}" if result.constraints else ""
    broken = ", ".join(repr(c.name) for c in result.constraints if c.satisfied is False)
    if status == "infeasible":
        if broken and not outcome.optimising:
            where = where if pooled else "under a kernel in the set"
            return f"Infeasible: {where}, this policy breaks {broken}."
        return (
            f"Infeasible: it is proved that no {kind} meets the constraints "
            f"{where if pooled else 'under every kernel in the set'}. Loosen a limit, or shrink "
            "the set."
        )
    if status == "unknown":
        if broken:
            return f"Unknown: this method's policy breaks {broken}. Another policy may not."
        is_done = outcome.stopped == "method finished"
        if not result.constraints:
            return (
                "Unknown: no policy's worst case was proved. Allow more time; or runs may be too "
                "long for floating point to follow."
            )
        if result.policy is not None:
            return (
                "Unknown: a constraint was neither proved nor disproved. Allow more time or, if "
                "its worst case is at the limit, set a tolerance."
            )
        return "Unknown: no policy was proved to meet the constraints, and none was ruled out. " + (
            "Loosen a limit, or shrink the set." if is_done else _MORE_TIME
        )
    if result.gap is None:
        return f"Feasible: this policy{meets or ' was scored'}. It was not compared with others."
    distance = f"no {kind} beats it by more than {_distance(result)}"
    if result.bound_from_solver:
        return f"{status.capitalize()}, on the outside solver's word that {distance}."
    opening = f"this policy{meets}, and " if meets else "this policy is returned with proof that "
    return f"{status.capitalize()}: {opening}{distance}."


def criterion_notes(result: Result) -> Iterator[str]:
    """Yield the sentences that a reader needs to understand the figures and their gap."""
    instance, criterion = result.instance, result.instance.model.criterion
    if (price := result.price_of_simplicity) is not None:
        gain = rounded_up(price, 3)
        yield (
            f"The price of simplicity: among {covered_words(instance.unrestricted)}, one outside "
            f"the class gains at most {gain:g}."
        )
    if result.status == "feasible" and (level := result.outcome.with_memory) is not None:
        gain = instance.objective.sign * (result.value or 0) - level
        if gain > result.outcome.requested.relative * abs(level):
            yield (
                "A policy that remembers its remaining budget would reach about "
                f"{instance.objective.sign * level:.4g}. Ask for one with policy=Adaptive() "
                "(--adaptive)."
            )
    yield from _tail_notes(result)
    endless = result.policy is None and result.status == "unknown" and not criterion.unit_mass
    if endless and result.constraints and all(map(_is_met_alone, result.constraints)):
        yield (
            "A policy that meets the limits may have to run for ever, at an infinite cost. If so, "
            "loosen a limit, or add an action that gives up at a price."
        )
    if (grid := grid_note(result)) is not None:
        yield grid
    if (note := missed_goal_note(instance.specification)) is not None:
        yield note[0].upper() + note[1:]
    if (state := result.idling_state) is not None:
        yield f"A run may never end: it can idle at no cost, in or around state {state!r}."
    if (
        result.status != "feasible"
        or result.gap is None
        or result.outcome.stopped != "method finished"
    ):
        return
    if not instance.rectangular or instance.policy_class or instance.tails:
        return
    if instance.adaptive:
        if criterion.is_average:
            yield "Under a long-run average, gaps close only where the states all reach each other."
    elif not instance.has_one_criterion:
        yield "The bound is loose, as it must put a chance and a discounted goal on one footing."
    elif not criterion.contracts and instance.is_dynamic_program:
        yield (
            "The gap stays open. Runs may be too long for floating point to follow, or the optimum "
            "may be approached by ever slighter randomisation, and attained by no policy."
        )
    elif not criterion.contracts:
        yield (
            "The gap may stay open because the bound also covers policies with memory, which can "
            "choose once and for all where a run settles."
        )


def _tail_notes(result: Result) -> Iterator[str]:
    instance, stated = result.instance, result.instance.specification
    for atom in (
        a
        for term in (stated.objective, *(c.expression for c in stated.constraints))
        for a in atoms_of(term)
    ):
        inner = (
            atoms_of(atom.arguments[0]) if atom.text.startswith(("pos(", "square(", "abs(")) else ()
        )
        if any(atom.measure == "total" for atom in inner):
            yield (
                f"{atom.text} is of the expected total, and does not see how runs differ. For the "
                "expected amount by which a run's own total passes x, write excess(total(...), x)."
            )
            break
    if (level := result.outcome.without_memory) == math.inf:
        yield "The policy remembers the total so far. Without that memory, it would break a limit."
    elif level is not None and result.value is not None:
        gain = level - instance.objective.sign * result.value
        yield (
            "The policy remembers the total so far. Without that memory, it would reach "
            + (
                f"about {instance.objective.sign * level:.4g}: the memory gains {gain:.3g}."
                if gain > 2e-3 * abs(level)
                else "about the same."
            )
        )
    if (
        instance.tails
        and result.status == "feasible"
        and result.gap is not None
        and not instance.policy_class
    ):
        if not instance.rectangular:
            yield "The gap may stay open: the bound is for a policy that is told the true model."
        elif instance.constraints and not instance.unambiguous:
            yield "The gap may stay open: the bound lets one kernel be the worst for all goals."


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
    """List the objective's value, bound and gap, each with its label."""
    instance = result.instance
    verb, expression = instance.statement[0].split(" ", 1)
    worse, better = ("at most", "at least")[:: instance.objective.sign]
    rows: list[tuple[str, ...]] = [("Objective", f"{verb} {expression}")]
    case = "Best" if instance.is_optimistic else "Worst"
    value = _RISKS.get(instance.objective.risk.name, f"{case} case")
    if instance.class_settings or result.bound is not None:
        rows.append(("Among", covered_words(instance)))
    if instance.model_names is not None:
        rows.append(("What counts", instance.objective.risk.words()))
    if result.policy is not None:
        rows.append(
            (
                f"{value} (value)",
                "not proved" if result.value is None else f"{worse} {figure(result.value)}, proved",
            )
        )
        if result.attained is not None and figure(result.attained) != figure(result.value):
            rows.append((f"{case} found (attained)", figure(result.attained)))
        rows += _worst_choice(result)
        if not instance.unambiguous:
            if result.nominal is not None:
                rows.append(("Under the nominal kernel", figure(result.nominal)))
            if result.best_case is not None and not instance.is_optimistic:
                rows.append(("Best case in the set", figure(result.best_case)))
    if result.bound is not None:
        basis = "on the solver's word" if result.bound_from_solver else "proved"
        rows.append(("Best possible (bound)", f"{better} {figure(result.bound)}, {basis}"))
    if result.unrestricted_bound is not None:
        rows.append(
            (
                "Best possible without the class",
                f"{better} {figure(result.unrestricted_bound)}, proved for "
                f"{covered_words(instance.unrestricted)}",
            )
        )
    if result.gap is not None and _near_zero(result):
        rows.append(("Absolute gap", f"{result.absolute_gap:.2g}"))
    elif result.gap is not None:
        rows.append(("Gap", f"{result.gap:.2g} (absolute {result.absolute_gap:.2g})"))
    return rows


def _worst_choice(result: Result) -> Iterator[tuple[str, str]]:
    """Of a set that all states share."""
    instance, best = result.instance, result.outcome.best
    if best is None or (choice := best.scores[0].choice) is None:
        return
    if (parameters := instance.parameters) is not None:
        what = "Worst law found" if parameters.region.is_law else "Worst parameters found"
        yield what, _moved_parameters(instance, choice)
        for goal, score in zip(instance.constraints, best.scores[1:], strict=True):
            if score.choice is not None and not np.allclose(score.choice, choice):
                yield f"For {goal.name}, the worst found", _moved_parameters(instance, score.choice)
    elif instance.model_names is not None and instance.objective.risk.weights is None:
        yield "Worst model", str(instance.model_names[int(choice.argmax())])


def _moved_parameters(instance: Instance, choice: Floats) -> str:
    """Those that have moved most, each beside its nominal value."""
    parameters = instance.parameters
    assert parameters is not None
    moved, is_law = np.abs(choice - parameters.start), parameters.region.is_law
    count = int(np.count_nonzero(moved > 1e-9))
    shown = np.sort(np.argsort(-moved)[: min(_MOVES_SHOWN * (2 - is_law), count)])
    start, choice = map(parameters.values_at, (parameters.start, choice))
    moves = [
        f"{'the chance of ' * is_law}{parameters.names[k]} is {choice[k]:.3g}, not {start[k]:.3g}"
        for k in shown
    ]
    more = [f"and {count - len(shown):,} more"] * (count > len(shown))
    return "; ".join(moves + more) or "as nominal"


def constraint_rows(result: Result) -> list[tuple[str, ...]]:
    """Tabulate each constraint's limit, levels and verdict."""
    level = _RISKS.get(result.instance.constraints[0].risk.name, "Worst case")
    rows: list[tuple[str, ...]] = [("Constraint", "Limit", level, "Nominal", "Holds")]
    for constraint in result.constraints:
        holds = {True: "yes", False: "NO", None: "not proved"}[constraint.satisfied]
        numbers = figure(constraint.worst_case), figure(constraint.nominal), holds
        limit = f"{constraint.sense} {figure(constraint.limit)}"
        rows.append((constraint.name, limit, *(numbers if result.policy is not None else "---")))
    return rows


def _is_met_alone(constraint: ConstraintResult) -> bool:
    sign, level = 1 if constraint.sense == "<=" else -1, constraint.best_level
    return level is not None and sign * (level - constraint.limit) <= constraint.tolerance


def limit_advice(constraint: ConstraintResult) -> str | None:
    """Name the limit that would do, if no policy is feasible and this constraint is at fault."""
    if (level := constraint.best_level) is None:
        return None
    sign, (verb, side) = (
        (1, ("Raise", "more")) if constraint.sense == "<=" else (-1, ("Lower", "less"))
    )
    if _is_met_alone(constraint):
        return f"By itself, {constraint.name!r} can be met: a policy reaches {figure(level)}."
    enough, end = (
        sign * rounded_up(sign * level + 1e-7 * abs(level), 4) + 0.0,
        constraint.best_level_bound,
    )
    advice = (
        f"{verb} the limit of {constraint.name!r} to {enough:g} or {side}, and a policy meets it"
    )
    if end is None or sign * (end - constraint.limit) <= 0:
        return f"{advice}."
    return f"{advice}. None can do better than {-sign * rounded_up(-sign * end, 4) + 0.0:g}."


def constraint_notes(result: Result) -> Iterator[str]:
    """Yield sentences on the constraints' prices, and on limits that cannot be met."""
    for constraint in result.constraints:
        if (advice := limit_advice(constraint)) is not None:
            yield advice
        if constraint.price:
            step = 10.0 ** math.floor(math.log10(abs(constraint.limit) or 0.1) - 1)
            verb = "raising" if constraint.sense == "<=" else "lowering"
            yield (
                f"Price of {constraint.name!r}: {verb} its limit by {step:g} would improve "
                f"the guarantee by about {float(f'{abs(constraint.price) * step:.3g}'):g}."
            )


def _policy_table(result: Result) -> str:
    sections = (
        filter(None, (textwrap.fill(section.caption, 96), text_table(section.rows)))
        for section in policy_sections(result)
    )
    return "\n\n".join(map("\n".join, sections))


def move_headings(columns: Iterable[str]) -> list[str]:
    """Turn the names of a kernel's columns into headings."""
    return [name.replace("_", " ").capitalize() for name in columns]


def move_rows(result: Result, most: int) -> list[tuple[str, ...]]:
    """Tabulate the transitions that nature raises most against the objective."""
    moves = result.moved_transitions(0)
    places = [name for name in ("period", "state", "action", "next_state") if name in moves]
    raised = itertools.islice((k for k, shift in enumerate(moves["shift"]) if shift > 1e-12), most)
    rows = (
        (
            *(moves[name][k] for name in places),
            f"{moves['nominal'][k]:.4g}",
            f"{moves['worst'][k]:.4g}",
        )
        for k in raised
    )
    what = " rate" * (result.instance.model.time is not None)
    return [(*move_headings(places), f"Nominal{what}", f"Worst{what}"), *rows]


def _time_rows(instance: Instance) -> Iterator[tuple[str, str]]:
    model, criteria = instance.specification.model, {g.model.criterion.name for g in instance.goals}
    if model.horizon is not None:
        labels = model.period_labels
        yield "Horizon", f"{model.horizon:,} periods, {labels[0]} to {labels[-1]}"
    if model.time is not None:
        rate = model.time.discount_rate
        yield (
            "Time",
            f"continuous; totals are discounted at the rate {rate:g}"
            if rate
            else "continuous, with no discount",
        )
    elif model.discount < 1 and criteria != {"total"}:
        chances = (
            "; probability() is not discounted"
            if instance.model.events
            else ", not counts or chances"
        )
        yield "Discount", f"{model.discount}; totals are discounted sums{chances}"
    elif model.horizon is None:
        what = (
            "averages are of the long run"
            if "average" in criteria
            else "totals and chances are for ever"
        )
        yield "Discount", f"none; {what}"


def assumptions(result: Result) -> list[tuple[str, ...]]:
    """List the start, the criterion and the set on which the result rests."""
    instance, settings = result.instance, result.instance.set_settings
    shortened = {k: float(f"{v:.7g}") if isinstance(v, float) else v for k, v in settings.items()}
    fixed = f"{result.analysis.fixed_row_count:,} of {instance.live_row_count:,} state-action rows"
    fixed += " of the first period" * (len(set(instance.by_period)) > 1)
    confidence = confidence_of(instance.specification.ambiguity)
    is_of_laws = instance.parameters is not None and instance.parameters.region.is_law
    laws = where_laws_hold(instance.specification.model) if is_of_laws else None
    return [
        ("Start", _start(instance.specification.model)),
        *_time_rows(instance),
        (
            "Ambiguity set",
            "none: the nominal model" if settings["set"] == "none" else described(shortened),
        ),
        *([] if laws is None else [("Laws", laws)]),
        *([] if confidence is None else [("Confidence", confidence.words)]),
        *[("Nature", "helps, so each worst kernel here is the best one")] * instance.is_optimistic,
        ("Nature cannot move", fixed),
        *(("Note", note) for note in instance.specification.model.notes),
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
