"""The public Problem."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from rgu_opt.api.checking import checked, restored
from rgu_opt.api.labelling import scored, solved
from rgu_opt.api.mdp import MDP, model_of, streamed_of
from rgu_opt.api.measures import checked_policies, comparison, listed
from rgu_opt.api.oracle import Oracle
from rgu_opt.api.plan import Plan
from rgu_opt.api.policies import following_its_events, given_on
from rgu_opt.api.solution import Solution
from rgu_opt.api.streamed import StreamedPlan, given_rules, needing_a_table, stored_for
from rgu_opt.api.targets import with_current_targets
from rgu_opt.checker.check import Verification
from rgu_opt.formats.expressions import constraint_list, parse_expression
from rgu_opt.model.checks import check_choice, number
from rgu_opt.model.labels import by_name
from rgu_opt.model.periods import with_timing_of
from rgu_opt.policies.classes import Family, PolicyClass
from rgu_opt.problem.building import build_instance
from rgu_opt.problem.classes import problem_among
from rgu_opt.problem.description import among_words
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.specification import Specification, missed_goal_note
from rgu_opt.problem.streamed import lacking_a_method, on_outline
from rgu_opt.proofs import pickling  # noqa: F401 (registers how proofs are pickled)
from rgu_opt.results.result import Result
from rgu_opt.sets.base import AmbiguitySet, rectangular_counterpart
from rgu_opt.sets.nominal import Nominal
from rgu_opt.sets.registry import SETS, implied_set
from rgu_opt.solvers import run
from rgu_opt.solvers.method import Method
from rgu_opt.solvers.pyomo_solver.model import pyomo_model
from rgu_opt.solvers.registry import choose
from rgu_opt.solvers.streamed import run as streamed
from rgu_opt.solvers.streamed.stages import scored as scored_on_its_part
from rgu_opt.support.arrays import Floats, first_true
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, located, quietly, warn
from rgu_opt.terms.expression import Constraint, Expression, as_expression, atoms_of

Constraints = Iterable[Constraint | str] | Mapping[str, Constraint | str] | Constraint | str


class SourceFile(NamedTuple):
    """What a problem knows of the file that it came from."""

    overrides: dict[str, Any]
    files: list[str]
    notes: list[str]  # the caveats of a fitted model


class Problem:
    """Optimise the worst case of a utility over stationary policies.

    With a horizon the policy depends on the period too. It may know which events of `probability`
    terms have happened.

    The objective, and each constraint separately, face the worst kernel in `ambiguity`.
    Without one, a table that has scenarios, or bounds and no probabilities, is solved under that
    set, and any other as it is. `"none"` always asks for the nominal model.
    Expressions may be objects, or text as in a model file.

    A constraint holds up to 1e-8 of its limit, or up to 1e-12 if the limit is 0. `tolerance` sets
    another absolute floor, for all constraints.

    With `nature="best"` she helps, and `value` is the policy's best case in the set. That needs a
    linear objective and no constraints.
    """

    def __init__(
        self,
        mdp: MDP,
        *,
        minimize: Expression | str | None = None,
        maximize: Expression | str | None = None,
        subject_to: Constraints = (),
        ambiguity: AmbiguitySet | Literal["none"] | None = None,
        tolerance: float | None = None,
        nature: Literal["worst", "best"] = "worst",
    ) -> None:
        check_choice("nature", nature, ("worst", "best"))
        if tolerance is not None and (tolerance := number(tolerance, "tolerance")) < 0:
            raise InputError(f"tolerance is negative ({tolerance:g}). Write 0 or more.")
        if not isinstance(mdp, MDP):
            raise InputError("a Problem needs an MDP, from MDP.from_table or MDP.from_arrays.")
        objective = maximize if minimize is None else minimize
        if objective is None or not (minimize is None or maximize is None):
            raise InputError('give exactly one of minimize= and maximize=, such as total("cost").')
        model = model_of(mdp) if (whole := streamed_of(mdp)) is None else whole.outline
        if isinstance(ambiguity, str) and ambiguity == "none":
            ambiguity = Nominal()
        if ambiguity is None:
            is_plain = model.nominal_stated and implied_set(model) != "parameters"
            ambiguity = Nominal() if is_plain else SETS[str(implied_set(model))]()
        if not isinstance(ambiguity, AmbiguitySet):
            raise InputError(
                f'ambiguity cannot be {ambiguity!r}. Give a set, such as L1(0.2), or "none".'
            )
        if isinstance(objective, str):
            objective = parse_expression(objective)
        sign, constraints = -1 if minimize is None else 1, constraint_list(subject_to)
        stated = Specification(
            model, ambiguity, as_expression(objective), sign, constraints, tolerance, nature=nature
        )
        self._state(mdp, stated if whole is None else on_outline(whole, stated))

    def _state(self, mdp: MDP, stated: Specification) -> None:
        """Every problem is built here, whether it is new or derived from another."""
        if stated.kept is not None and (lacking := lacking_a_method(stated)) is not None:
            stated = _as_stored(stated, lacking)
        _warn_of_unpaid(stated := with_current_targets(stated))
        # On a streamed model, this is the problem on its outline.
        self._mdp, self._instance = mdp, build_instance(stated)
        self._on_the_table: Instance | None = None
        if (note := missed_goal_note(stated)) is not None:
            warn(note)
        self._origin = SourceFile({}, [], [])

    def _stored(self, purpose: str) -> Instance:
        """The problem on a model that has all its transitions."""
        if (stated := self._instance.specification).kept is None:
            return self._instance
        if self._on_the_table is None:
            with quietly():
                self._on_the_table = build_instance(_as_stored(stated, purpose))
        return self._on_the_table

    def _streams(self, method: str | Method, policies: PolicyClass | None, *given: Any) -> bool:
        """Whether a run with these arguments works on a streamed model."""
        if self._instance.specification.kept is None:
            return False
        if (lacking := needing_a_table(method, self._class(policies), *given)) is not None:
            self._stored(lacking)
        return lacking is None

    @property
    def mdp(self) -> MDP:
        """The model that the problem was given."""
        return self._mdp

    @property
    def ambiguity(self) -> AmbiguitySet | None:
        """The set, or `None` for the nominal model."""
        nominal = self._instance.set_settings["set"] == "none"
        return None if nominal else self._instance.specification.ambiguity

    def solve(
        self,
        *,
        time_limit: run.TimeLimit = "auto",
        gap: float = 1e-4,
        absolute_gap: float = run.ABSOLUTE_GAP,
        method: str | Method = "auto",
        start: Any = None,
        deterministic: bool = False,
        policy: PolicyClass | None = None,
        seed: int = 0,
        progress: run.Reporter = False,
        cluster: Any = None,
    ) -> Solution:
        """The best policy found, with proved bounds; also on the time limit or Ctrl-C.

        A result is optimal within the relative `gap`, or within `absolute_gap` in the objective's
        own units. `start` is a policy, in any form that `evaluate` takes; if it is feasible, the
        result is no worse. With `deterministic`, only such policies count, for the bound too.
        The same holds for a class given as `policy`: `Monotone`, `Tied`, `Family` or `Adaptive`.
        `progress` is True, to print to stderr, or a function of a `Progress`.

        Unless you give a `time_limit`, the run ends after 60 seconds, or sooner if its gap has
        stopped falling. `None` is no limit at all.

        A Dask `cluster` (a client, a cluster or an address) takes the passes over a model that is
        too large to store. Any other model is solved here.
        """
        request = run.Request(time_limit, gap, absolute_gap, seed, progress, self._origin.overrides)
        if self._streams(method, policy, start):
            outline = problem_among(self._instance, deterministic)
            if isinstance(family := self._class(policy), Family):
                return Solution(Result(*streamed.solve_family(outline, family, request)))
            rules = None if start is None else given_rules(outline, start)
            return Solution(Result(*streamed.solve(outline, rules, request, cluster)))
        instance = self._among(deterministic, policy)
        started, weights = (instance, None) if start is None else given_on(start, instance)
        if started is not instance:
            raise InputError("a start with memory needs policy=Adaptive().")
        if isinstance(weights, np.ndarray):
            weights = instance.lifted(weights)
        outcome = run.solve(instance, choose(method, instance), weights, request)
        return Solution(solved(instance, outcome, request, self._class(policy)))

    def plan(
        self,
        *,
        method: str | Method = "auto",
        deterministic: bool = False,
        policy: PolicyClass | None = None,
    ) -> Plan | StreamedPlan:
        """The reductions and stages that `solve` would run with these arguments, and why."""
        if self._streams(method, policy):
            return StreamedPlan(problem_among(self._instance, deterministic), self._class(policy))
        instance = self._among(deterministic, policy)
        return Plan(instance, choose(method, instance))

    def evaluate(
        self,
        policy: Any,
        *,
        time_limit: float | None = 60.0,
        gap: float = 1e-4,
        absolute_gap: float = run.ABSOLUTE_GAP,
        seed: int = 0,
        progress: run.Reporter = False,
    ) -> Solution:
        """The worst case of a policy, until `attained` and `value` are within `gap`.

        `policy` is a `Policy`, {state: action}, {state: {action: probability}}, a function of the
        state (and of `period`, if it has that parameter), an array of states by actions, or a path
        or DataFrame with state, action and maybe probability.
        """
        request = run.Request(time_limit, gap, absolute_gap, seed, progress, self._origin.overrides)
        return Solution(self._evaluated(policy, request, given_on))

    def _evaluated(self, policy: Any, request: run.Request, read: Any) -> Result:
        if self._streams("auto", None, policy):
            rules = given_rules(self._instance, policy)
            return Result(*scored_on_its_part(self._instance.specification, rules, request))
        instance, given = read(policy, self._stored("evaluate"))
        return scored(run.evaluate, instance, policy, given, request)

    def _restored(self, data: Any) -> Result:
        verdict = checked_against(self, data, False, None)
        return restored(self._instance, verdict, data, partial(self._evaluated, read=given_on))

    def certify(
        self,
        policy: Any,
        *,
        time_limit: run.TimeLimit = "auto",
        gap: float = 1e-4,
        absolute_gap: float = run.ABSOLUTE_GAP,
        deterministic: bool = False,
        among: PolicyClass | None = None,
        seed: int = 0,
        progress: run.Reporter = False,
    ) -> Solution:
        """As `evaluate`, with a `bound` and a `gap`; and in `better`, a better policy if found.

        With a class as `among`, the policy must belong to it, and is compared with that class.
        """
        request = run.Request(time_limit, gap, absolute_gap, seed, progress, self._origin.overrides)
        if among is None and self._streams("auto", None, policy):
            outline = problem_among(self._instance, deterministic)
            return Solution(
                Result(*streamed.certify(outline, given_rules(outline, policy), request))
            )
        instance, given = given_on(policy, self._among(deterministic, among))
        if isinstance(given, np.ndarray):
            _check_member(instance, instance.lifted(given))
        return Solution(scored(run.certify, instance, policy, given, request))

    def _class(self, policies: PolicyClass | None) -> PolicyClass | None:
        return self._instance.specification.policy_class if policies is None else policies

    def _among(self, deterministic: bool, policies: PolicyClass | None) -> Instance:
        return problem_among(
            self._stored("certify within a class"), deterministic, self._class(policies)
        )

    def compare(
        self, policies: Mapping[str, Any], measures: Any = (), *, time_limit: float | None = 60.0
    ) -> pd.DataFrame:
        """A line for each named policy, in any form that `evaluate` takes.

        Each goal, and each further expression in `measures`, has its worst and nominal level, and
        their increments over the first policy. Under `Models`, a goal's "worst" is its chosen risk,
        such as the mean. The last columns give the nominal cost per unit
        gained. They are blank where one of the two policies is better in both.

        Under `Models`, the paired columns compare each policy with the first within each model:
        the mean, worst and best increment, and the share of the models in which it is better.
        """
        self._refuse_if_optimistic("compare")
        policies, measures = checked_policies(policies), listed(measures)
        request, results = run.Request(time_limit, 1e-4), {}
        share = min(request.seconds / (1 + bool(measures)), 1e9)
        for name, policy in policies.items():
            with located(f"policy {name!r}"):
                each = replace(request, time_limit=share / len(policies))
                results[name] = self._evaluated(policy, each, _with_its_events)
        return comparison(results, measures, replace(request, time_limit=share))

    def _refuse_if_optimistic(self, purpose: str) -> None:
        if self._instance.is_optimistic:
            raise InputError(
                f'{purpose} is about worst cases. Drop nature="best", or use evaluate.'
            )

    def oracle(self) -> Oracle:
        """A function from many policies to their levels, values and gradients, without proofs.

        It keeps its compiled state between calls. See `Oracle`.
        """
        self._refuse_if_optimistic("oracle")
        return Oracle(self._stored("oracle"))

    def rectangular(self) -> Problem:
        """The same problem where nature chooses anew in each state, for a set that they share.

        `Models` becomes `Scenarios`, and `Shared(L1(r))` becomes `L1(r, "sa")`. The new set holds
        every kernel of the shared one, and its guarantee is of the worst case, whatever the risk.
        Compare the two to see what sharing is worth.
        """
        stated = self._instance.specification
        wider = rectangular_counterpart(stated.ambiguity, stated.model)
        return problem_from(stated._replace(ambiguity=wider))

    def to_pyomo(self, *, deterministic: bool = False) -> Any:
        """The exact, non-convex model, with the variables `policy[state, action]`.

        It needs a polyhedral set and piecewise-linear terms. Once it is solved, pass it wherever
        a policy is taken.
        """
        self._refuse_if_optimistic("to_pyomo")
        if self._instance.specification.policy_class is not None:
            raise InputError("the Pyomo model has no class of policies. Remove [policy].")
        if self._instance.tails is not None:
            raise InputError("the Pyomo model has no tail of a total. Use solve.")
        return pyomo_model(problem_among(self._stored("to_pyomo"), deterministic))

    def __repr__(self) -> str:
        objective, *constraints = self._instance.statement
        subject = f" subject to {', '.join(constraints)}" if constraints else ""
        return f"Problem({objective}{subject}; ambiguity {self.ambiguity}; {self._mdp})"


def _with_its_events(policy: Any, instance: Instance) -> Any:
    return following_its_events(given_on, policy, instance)[1]


def _as_stored(stated: Specification, purpose: str) -> Specification:
    assert stated.kept is not None
    model = with_timing_of(stated.model, stored_for(stated.kept.whole, purpose))
    return stated._replace(model=model, kept=None)


def _check_member(instance: Instance, weights: Floats) -> None:
    if instance.deterministic and (mixed := first_true((weights > 0) & (weights < 1))) is not None:
        place = "" if instance.by_period else f" at {instance.model.name_row(mixed)}"
        raise InputError(
            f"the policy randomises{place}. Give a deterministic one, or compare it with all "
            "policies."
        )
    if (state := instance.first_outside(weights)) is not None:
        raise InputError(
            f"the policy is not among {among_words(instance)}: see state "
            f"{instance.model.states[state % instance.model.state_count]!r}. Change it, or compare "
            "it with all policies."
        )


def _warn_of_unpaid(stated: Specification) -> None:
    """A model checker's goal states may carry rewards, which it does not pay either."""
    model, terms = (
        stated.model,
        [stated.objective, *(constraint.expression for constraint in stated.constraints)],
    )
    paid = (atom for term in terms for atom in atoms_of(term) if atom.measure in ("total", "mean"))
    for name in () if model.exported else dict.fromkeys(atom.arguments[0] for atom in paid):
        signal = by_name(model.signals, name)
        unpaid = [state for state, paid in (signal.at_terminal if signal else {}).items() if paid]
        if unpaid and by_name(model.final or {}, name) is None:
            warn(
                f"the {name} given for the terminal state {model.states[unpaid[0]]!r} is never "
                "paid. To pay it once on arrival, move it to final (--final); otherwise write 0."
            )


# For the package's own use.


def instance_of(problem: Problem, purpose: str = "this") -> Instance:
    """Return the data behind a public `Problem`. A streamed model is stored for that purpose."""
    if not isinstance(problem, Problem):
        raise InputError(f"a Problem must come first, not {type(problem).__name__}.")
    return problem._stored(purpose)


def outline_of(problem: Problem) -> Instance | None:
    """Return the problem on the outline of its model, if that is streamed."""
    return None if problem._instance.specification.kept is None else problem._instance


def checked_against(
    problem: Problem, data: Any, exact: bool, among: PolicyClass | None
) -> Verification:
    """Check a result's plain data against the problem."""
    return checked(problem._instance, problem._stored, data, exact, among)


def origin_of(problem: Problem) -> SourceFile:
    """Return what the problem knows of the file that it came from."""
    return problem._origin


def set_origin(problem: Problem, origin: SourceFile) -> None:
    """Record the file that the problem came from."""
    problem._origin = origin


def problem_from(stated: Specification) -> Problem:
    """The problem that a fresh build with these arguments gives."""
    problem = Problem.__new__(Problem)
    problem._state(MDP(stated.model if stated.kept is None else stated.kept.whole), stated)
    return problem


def set_class(problem: Problem, policies: PolicyClass | None) -> None:
    """Give the problem a model file's class of policies."""
    if policies is not None:
        stated = problem._instance.specification._replace(policy_class=policies)
        problem._instance = replace(problem._instance, specification=stated)
