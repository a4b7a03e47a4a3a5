"""The problem as plain data. Below the edge everything is minimised, and constraints are <=."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.criteria.horizon import Horizon
from rgu_opt.model.end_components import endless_state
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.origin import Origin
from rgu_opt.model.region import Region
from rgu_opt.model.streamed import KeptModel
from rgu_opt.oracles.affine import AffineNature, SharedParameters
from rgu_opt.oracles.compiled.nominal import FixedNature
from rgu_opt.oracles.models import ModelsNature
from rgu_opt.oracles.nature import Nature, RectangularNature
from rgu_opt.oracles.polytope.vertices import VertexFinder
from rgu_opt.policies.classes import (
    Adaptive,
    Family,
    Monotone,
    PolicyClass,
    Tied,
    class_words,
    family_space,
    space_of,
)
from rgu_opt.policies.controller import Nodes
from rgu_opt.policies.given import policy_weights
from rgu_opt.policies.policy import Policy, policy_on
from rgu_opt.policies.space import PolicySpace
from rgu_opt.problem.formulation import Formulation, discount_of, formulate
from rgu_opt.problem.goals import (
    Goal,
    check_curvature,
    checked_function,
    constraint_goal,
    is_maximum_of_linear,
    relaxed_goal,
    tolerance_of,
    verb_of,
)
from rgu_opt.problem.tails.goals import StatedGoal
from rgu_opt.problem.tails.problem import TailProblem
from rgu_opt.reductions.base import copied_model
from rgu_opt.reductions.events import Events
from rgu_opt.sets.base import AmbiguitySet, nature_of, settings_of
from rgu_opt.sets.nominal import Nominal
from rgu_opt.support.arrays import Floats, Ints, first_true, offsets
from rgu_opt.support.errors import InputError, ModelWarning, located, quietly, warn
from rgu_opt.terms.composition import function_of
from rgu_opt.terms.expression import Constraint, Expression, atoms_of
from rgu_opt.terms.function import MOST_CASES, Linear
from rgu_opt.terms.tails import has_tail

_DEPENDS_ON_THE_START = (
    'the best policy depends on the start. Give initial = "uniform", or '
    'initial = {{ "{}" = 1.0 }} (flag: --initial).'
)


class Specification(NamedTuple):
    """The problem as the user states it. Other processes can be sent it."""

    model: Model
    ambiguity: AmbiguitySet
    objective: Expression
    sign: int  # 1 to minimise, and -1 to maximise
    constraints: Sequence[Constraint]
    tolerance: float | None  # the least that any limit gets
    policy_class: PolicyClass | None = None  # a model file's. It holds unless a solve names another
    known_events: tuple[str, ...] = ()  # that policies may know of, beside those of the goals
    kept: KeptModel | None = None  # if the model is only a part of a streamed one
    nature: str = "worst"  # or "best", if she helps


@dataclass(frozen=True, eq=False)
class Instance:
    """The problem as the solvers and the checker take it, on the reduced model."""

    specification: Specification
    formulation: Formulation
    objective: Goal
    constraints: tuple[Goal, ...]
    deterministic: bool = False  # True: only such policies count
    only_goal: int | None = None  # which of the specification's goals is the objective, if alone
    policy_class: PolicySpace | None = None  # only its policies count
    adaptive: bool = False  # True: policies with memory count too
    stated: Instance | None = None  # the same problem before a class changed its form
    tails: TailProblem | None = None  # if a goal or the policy depends on the total so far

    @property
    def nature(self) -> Nature:
        return self.formulation.nature

    @property
    def by_period(self) -> tuple[Nature, ...]:
        """Not empty if a horizon is not unrolled. `model` and `objective` are then the first
        period's, and a policy holds the rows of one period after another.
        """
        return self.formulation.by_period

    def costs_in(self, periods: Iterable[int]) -> Iterator[tuple[int, Linear]]:
        """The objective's costs in some of `by_period`. Equal ones in a row are one object."""
        given, first, known = self.specification, self.model.criterion, None
        assert isinstance(first, Horizon)
        steady = {discount_of(atom, self.model) for atom in atoms_of(given.objective)} <= {
            first.discount
        }
        for period in periods:
            nature, criterion = self.by_period[period], Horizon(first.schedule, first.start, period)
            if not steady or known != (nature, criterion.ends_now):
                cost = function_of(given.objective * given.sign, nature.model.under(criterion))
            assert isinstance(cost, Linear)
            known = nature, criterion.ends_now
            yield period, cost

    def costs_backwards(self) -> Iterator[tuple[int, Linear]]:
        return self.costs_in(reversed(range(len(self.by_period))))

    @cached_property
    def state_start(self) -> Ints:
        """The offsets of the states into a policy's rows."""
        if not self.by_period:
            return self.model.state_start
        return offsets(
            np.concatenate([np.diff(nature.model.state_start) for nature in self.by_period])
        )

    def period_policies(self, policy: Floats) -> list[Floats]:
        return np.split(
            policy, np.cumsum([nature.model.row_count for nature in self.by_period])[:-1]
        )

    @property
    def is_discounted(self) -> bool:
        return all(isinstance(goal.model.criterion, Discounted) for goal in self.goals)

    @property
    def has_one_criterion(self) -> bool:
        return all(goal.model is self.model for goal in self.goals)

    @cached_property
    def relaxed_goals(self) -> tuple[Goal, ...]:
        """All under the objective's criterion, and no higher than the true ones."""
        return tuple(
            g if g.model is self.model else relaxed_goal(g, self.model) for g in self.goals
        )

    def goals_to_add(self, places: Iterable[int]) -> tuple[Goal, ...]:
        """The goals as a weighted sum of those at `places` must take them."""
        goals = [self.goals[place] for place in places]
        alike = len({goal.model for goal in goals}) == 1 and all(
            goal.model is self.model or goal.function.as_linear() for goal in goals
        )
        return self.goals if alike else self.relaxed_goals

    @property
    def rectangular(self) -> bool:
        return self.nature.rectangular

    @property
    def is_optimistic(self) -> bool:
        """Whether nature helps, so that a policy's level is its best case."""
        return self.specification.nature == "best"

    @property
    def set_settings(self) -> dict[str, Any]:
        return settings_of(self.specification.ambiguity)

    @cached_property
    def statement(self) -> tuple[str, ...]:
        """The objective and the constraints, as text."""
        given = self.specification
        return f"{verb_of(given.sign)} {given.objective}", *map(str, given.constraints)

    @property
    def model(self) -> Model:
        return self.objective.model

    @property
    def goals(self) -> tuple[Goal, ...]:
        return self.objective, *self.constraints

    @property
    def live_row_count(self) -> int:
        return self.model.row_count - int(self.model.terminal.sum())

    @cached_property
    def unambiguous(self) -> bool:
        """Whether the set is known to hold one kernel only."""
        natures = {self.nature, *self.by_period}
        return self.rectangular and all(nature.surely_fixed_rows().all() for nature in natures)

    def under_kernel(self, entries: Ints, probability: Floats) -> Instance:
        """The problem of one model, with no ambiguity. It lists only these entries."""
        model = self.nature.model.with_entries(entries, probability)
        models = {goal.model: model.under(goal.model.criterion) for goal in self.goals}
        objective, *constraints = (goal.on(models[goal.model], entries) for goal in self.goals)
        if self.objective.risk.is_regret:
            objective = replace(objective, sign=self.specification.sign)
        return replace(
            self,
            specification=self.specification._replace(ambiguity=Nominal()),
            formulation=self.formulation._replace(nature=FixedNature(objective.model)),
            objective=objective,
            constraints=tuple(constraints),
            deterministic=False,
            policy_class=None,
        )

    @cached_property
    def _members(self) -> dict[int, Instance]:
        return {}

    def member(self, place: int) -> Instance:
        """The problem of one of a set of models."""
        assert isinstance(self.nature, ModelsNature)
        if place not in self._members:
            self._members[place] = self.under_kernel(*self.nature.listed(place))
        return self._members[place]

    def goal_in(self, goal: Goal, member: int) -> Goal:
        """In one of a set of models. It need not be one of `goals`, but has the model of one."""
        member_goals = self.member(member).goals
        if goal in self.goals:
            return member_goals[self.goals.index(goal)]
        alike = [other.model for other in self.goals].index(goal.model)
        return goal.on(member_goals[alike].model, self.entries_of(member))

    def entries_of(self, member: int) -> Ints:
        """Those that one of a set of models lists."""
        assert isinstance(self.nature, ModelsNature)
        return self.nature.listed(member)[0]

    @property
    def model_names(self) -> Labels | None:
        """Of a finite set of models."""
        return self.nature.names if isinstance(self.nature, ModelsNature) else None

    @property
    def parameters(self) -> SharedParameters | None:
        """Those that all states share."""
        return self.nature.parameters if isinstance(self.nature, AffineNature) else None

    @property
    def region(self) -> Region | None:
        return None if self.parameters is None else self.parameters.region

    def within(self, region: Region) -> Instance:
        """Where each state has its own parameters, in a part of the region."""
        assert isinstance(self.nature, AffineNature)
        return replace(
            self, formulation=self.formulation._replace(nature=self.nature.within(region))
        )

    @cached_property
    def with_all_successors(self) -> Instance:
        """The same problem with an entry for every successor in reach, as forms need."""
        if self.model.support_complete:
            return self
        whole = build_instance(self.specification, all_successors=True)
        whole = whole if self.only_goal is None else whole.alone(self.only_goal)
        pairs = zip(whole.constraints, self.constraints, strict=True)
        constraints = tuple(replace(new, tolerance=old.tolerance) for new, old in pairs)
        return replace(whole, constraints=constraints, deterministic=self.deterministic)

    def with_limits_of(self, other: Specification) -> Instance:
        """It differs from this one's only in limits that are not of a ratio."""
        constraints = tuple(
            goal
            if goal.ratio
            else replace(
                goal,
                name=given.name or str(given),
                limit=given.sign * given.limit,
                tolerance=tolerance_of(given, other.tolerance),
            )
            for goal, given in zip(self.constraints, other.constraints, strict=True)
        )
        return replace(self, specification=other, constraints=constraints, stated=None)

    def with_tolerances(self, tolerance: Callable[[Goal], float]) -> Instance:
        constraints = tuple(replace(goal, tolerance=tolerance(goal)) for goal in self.constraints)
        return replace(self, constraints=constraints)

    def among(self, deterministic: bool, policies: PolicyClass | None = None) -> Instance:
        if not isinstance(deterministic, bool):
            raise InputError(f"deterministic cannot be {deterministic!r}. Give True or False.")
        if self.tails is not None:
            _check_class_for_tails(deterministic, policies)
            if isinstance(policies, Family):
                members = family_space(policies, self.state_start, self.weights_of)
                return self.within_class(members, deterministic)
            policies = None if isinstance(policies, Adaptive) else policies
        if policies is None:
            return replace(self, deterministic=True) if deterministic else self
        if self.is_optimistic:
            raise InputError('nature="best" has no method for a class of policies. Drop it.')
        if not isinstance(policies, PolicyClass):
            raise InputError(
                f"a class cannot be {policies!r}. Give Monotone(...), Tied(...), Family(...) or "
                "Adaptive()."
            )
        if isinstance(policies, Adaptive):
            return self._with_memory(deterministic)
        whole = self.for_classes
        space, pure = space_of(policies, whole.model, self.specification.model, whole.weights_of)
        return self.within_class(space, deterministic or pure)

    def _with_memory(self, deterministic: bool) -> Instance:
        if deterministic:
            raise InputError(
                "Adaptive randomises its actions and its memory. Drop deterministic=True."
            )
        if self.model.time is not None:
            raise InputError(
                "Adaptive has no method in continuous time, where its memory would have to change "
                "between events. Solve without it."
            )
        if not self.rectangular:
            raise InputError(
                "Adaptive needs a rectangular set. Use problem.rectangular(), or no memory."
            )
        for goal in self.goals:
            if not is_maximum_of_linear(goal):
                raise InputError(
                    f"Adaptive needs linear goals, or maxima of up to {MOST_CASES} of them, and "
                    f"{goal.name} is neither. Solve without it."
                )
        return replace(self.for_classes, adaptive=True)

    @cached_property
    def pieces(self) -> list[tuple[int, Linear]]:
        """Each goal's linear cases, with its place. Empty unless every goal is their maximum."""
        if not all(map(is_maximum_of_linear, self.goals)):
            return []
        cases = (
            (place, case.as_linear())
            for place, goal in enumerate(self.goals)
            for case in goal.function.cases()
        )
        return [(place, cost) for place, cost in cases if cost is not None]

    def on_nodes(self, nodes: Nodes) -> RectangularNature:
        """Nature in each node of a controller. Her model's successors only hold a place."""
        model, ambiguity, first = nodes.model, self.specification.ambiguity, np.zeros(len(nodes))
        first[nodes.start[:-1]] = model.initial
        product = copied_model(
            Origin([self.nature.model], 0 * nodes.state, nodes.state),
            states=Labels("state", len(nodes)),
            successor=nodes.start[nodes.successor[nodes.entry_move]].astype(np.int32),
            initial=first,
            chosen_criterion=model.criterion.on_copies(nodes.state, first),
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ModelWarning)
            return nature_of(ambiguity, product).as_rectangular()

    def weights_of(self, policy: Any) -> Floats:
        """A policy in any of the forms that Python holds, on the rows of the reduced model."""
        return self.lifted(
            self.without_idle_copies(policy_weights(self.formulation.event_model, policy))
        )

    def without_idle_copies(self, policy: Floats) -> Floats:
        """From the rows of the formulation's `event_model`, to those of its `policy_model`."""
        for reduction in self.formulation.reductions:
            policy = reduction.invert(policy) if isinstance(reduction, Events) else policy
        return policy

    @cached_property
    def for_classes(self) -> Instance:
        """A class speaks of every state in every period, and its proofs of every successor."""
        if not self.specification.model.initial_stated:
            raise InputError(
                f"within a class, {_DEPENDS_ON_THE_START.format(self.model.states[0])}"
            )
        if self.tails or (self.specification.model.horizon is None and self.model.support_complete):
            return self
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ModelWarning)
            return replace(build_instance(self.specification, True, True), stated=self)

    def within_class(self, space: PolicySpace, deterministic: bool) -> Instance:
        """A family whose members never randomise counts as deterministic."""
        if space.members is not None:
            mixed = first_true(space.members.data < 1)
            if deterministic and mixed is not None:
                whole, row = self.for_classes, space.members.indices[mixed]
                place = "" if whole.by_period else f" at {whole.model.name_row(row)}"
                raise InputError(f"the rule randomises{place}. Drop deterministic=True.")
            deterministic = mixed is None
        return replace(self.for_classes, deterministic=deterministic, policy_class=space)

    @cached_property
    def space(self) -> PolicySpace:
        return self.policy_class or PolicySpace.whole(self.state_start)

    @cached_property
    def unrestricted(self) -> Instance:
        return replace(self, deterministic=False, policy_class=None, adaptive=False)

    @property
    def has_memory(self) -> bool:
        """Whether policies with memory count."""
        return self.adaptive or (self.tails is not None and self.policy_class is None)

    @cached_property
    def following_the_total(self) -> Instance:
        """The same problem, in the form in which a policy may remember the total so far."""
        if self.tails is not None:
            return self
        with quietly():
            return replace(build_instance(self.specification, follows_total=True), stated=self)

    @property
    def among_words(self) -> str:
        """Empty if all policies count."""
        if self.has_memory:
            return "all policies, with any memory"
        if self.policy_class is None:
            return "deterministic policies" * self.deterministic
        settings = self.policy_class.settings
        return "deterministic " * (self.deterministic and settings["kind"] == "tied") + class_words(
            settings
        )

    @property
    def covered_words(self) -> str:
        """The policies that a bound covers, as a sentence names them."""
        if self.has_memory or self.policy_class is not None:
            return self.among_words
        kind = "deterministic " * self.deterministic
        knows = ["the period"] * (self.specification.model.horizon is not None)
        knows += ["the events so far"] * (self.formulation.policy_model.past is not None)
        if not knows:
            return f"{kind}stationary policies"
        *first, last = "the state", *knows
        return f"{kind}policies that depend on {', '.join(first)} and {last} alone"

    def first_outside(self, policy: Floats) -> int | None:
        """A state in which the policy is not of those that count."""
        if not len(policy):  # it remembers the total
            return None if self.has_memory else 0
        if self.deterministic and (row := first_true((policy > 0) & (policy < 1))) is not None:
            return int(np.searchsorted(self.state_start, row, "right")) - 1
        return None if self.policy_class is None else self.policy_class.first_outside(policy)

    def alone(self, goal: int) -> Instance:
        """One goal as the objective, with no constraints."""
        return replace(self, objective=self.goals[goal], constraints=(), only_goal=goal)

    def labelled(self, policy: Floats) -> Policy:
        """A policy of the reduced model, as one of the user's."""
        return policy_on(self.formulation.policy_model, self.inverted(policy))

    def inverted(self, policy: Floats) -> Floats:
        for reduction in reversed(self.formulation.reductions):
            policy = reduction.invert(policy)
        return policy

    def lifted(self, policy: Floats) -> Floats:
        """The inverse of `inverted`."""
        for reduction in self.formulation.reductions:
            policy = reduction.lift(policy)
        return policy

    def with_ratio_at(self, goal: int, level: float) -> Instance:
        constraints, ratio = list(self.constraints), self.goals[goal].ratio
        assert ratio is not None
        constraints[goal - 1] = replace(constraints[goal - 1], function=ratio.excess(level))
        return replace(self, constraints=tuple(constraints))

    @cached_property
    def vertices(self) -> VertexFinder:
        return VertexFinder(self.nature.as_rectangular())

    @cached_property
    def is_piecewise_linear(self) -> bool:
        """Then scoring a policy is exact, and takes a few robust evaluations."""
        return all(case.as_linear() for goal in self.goals for case in goal.function.cases())

    @property
    def is_scored_exactly(self) -> bool:
        """At any size, and with no tree."""
        return self.is_piecewise_linear and self.region is None

    @property
    def is_convex(self) -> bool:
        """Then it is one convex program in the occupancy."""
        return self.unambiguous and self.has_one_criterion and not self.among_words

    @property
    def is_dynamic_program(self) -> bool:
        linear = self.objective.function.as_linear() is not None
        plain = not (self.constraints or self.class_settings or self.tails)
        return linear and plain and self.rectangular

    def record(self) -> dict[str, Any]:
        """The problem as a result file states it."""
        model, (objective, *constraints) = self.specification.model, self.statement
        verb, expression = objective.split(" ", 1)
        starts = {model.states[s]: float(model.initial[s]) for s in np.flatnonzero(model.initial)}
        whole = self.specification.kept and self.specification.kept.whole
        return {
            "states": len(whole.labels) if whole else model.shown_count,
            **(
                {"discount": model.discount}
                if model.time is None
                else {"discount_rate": model.time.discount_rate}
            ),
            **({} if model.horizon is None else {"horizon": model.horizon}),
            "initial": "uniform" if np.ptp(model.initial) == 0 else starts,
            "ambiguity": self.set_settings,
            **({"nature": "best"} if self.is_optimistic else {}),
            "rows": whole.row_count if whole else self.live_row_count,
            verb: expression,
            "subject_to": constraints,
            "deterministic": self.deterministic,
        } | ({"policy": self.class_settings} if self.class_settings else {})

    @property
    def class_settings(self) -> dict[str, Any]:
        return (
            {"kind": "adaptive"}
            if self.adaptive
            else self.policy_class.settings
            if self.policy_class
            else {}
        )


def _check_optimistic(instance: Instance) -> None:
    cost = instance.objective.function.as_linear()
    if cost is None or cost.entropy or instance.constraints or instance.tails is not None:
        raise InputError(
            'nature="best" needs a linear objective, such as a total or a chance, and no '
            "constraints. For a given policy, measure gives the best level of any linear term."
        )
    if not (instance.rectangular and instance.nature.as_rectangular().compiled):
        raise InputError(
            'nature="best" needs one of the built-in rectangular sets, such as Interval or L1. For '
            "a set that states share, start from problem.rectangular()."
        )


def _check_class_for_tails(deterministic: bool, policies: object) -> None:
    if isinstance(policies, Monotone | Tied) or (
        deterministic and not isinstance(policies, Family)
    ):
        name = "deterministic=True" if policies is None else type(policies).__name__
        raise InputError(
            f"{name} has no method for the tail of a total. List the rules as a Family, or solve "
            "among all policies."
        )


def missed_goal_note(stated: Specification) -> str | None:
    """Return a warning's text if a model checker would call this total infinite, and we do not."""
    model, goals = stated.model, [stated.objective, *(c.expression for c in stated.constraints)]
    if not (model.exported and model.terminal.any() and model.discount == 1) or model.horizon:
        return None
    if {atom.measure for goal in goals for atom in atoms_of(goal)} - {None} != {"total"}:
        return None
    if (state := endless_state(model)) is None:
        return None
    return (
        f"from state {model.states[state]!r}, a policy can miss the terminal states for ever. "
        "PRISM and Storm count such a run as infinite, and here it counts what it pays. To keep "
        "to the policies that reach the goal, add a constraint such as probability(goal) >= 1."
    )


def build_instance(
    specification: Specification,
    all_successors: bool = False,
    every_state: bool = False,
    follows_total: bool = False,
) -> Instance:
    """Check and reduce a problem. `formulate` explains the options."""
    model, ambiguity, objective, sign, constraints, tolerance, _, events, _, nature = specification
    all_successors, every_state = (
        all_successors or nature == "best",
        every_state or nature == "best",
    )
    check_curvature(objective, sign)
    terms = [
        objective,
        *(constraint.expression + (constraint.denominator or 0) for constraint in constraints),
    ]
    atoms = [list(atoms_of(term)) for term in terms]
    follows_total = follows_total or any(map(has_tail, terms))
    if follows_total and any(constraint.denominator is not None for constraint in constraints):
        raise InputError(
            "a ratio has no method beside a tail, or under a policy that remembers the total. "
            "Multiply it out, as in total(lost) <= 0.05 * total(demand)."
        )
    form = formulate(model, ambiguity, atoms, events, all_successors, every_state, follows_total)
    with located(verb_of(sign)):
        function = checked_function(objective * sign, form.models[0])
    risk, others = form.nature.risks
    first = Goal(
        str(objective), function, sign, form.models[0], expression=objective * sign, risk=risk
    )
    if risk.is_regret:
        first = replace(first, name=f"the regret in {objective}", sign=1)
    pairs = zip(constraints, form.models[1:], strict=True)
    limits = tuple(replace(constraint_goal(*pair, tolerance), risk=others) for pair in pairs)
    instance = Instance(specification, form, first, limits)
    if follows_total:
        goals = [StatedGoal(objective * sign)]
        goals += [
            StatedGoal(given.expression * given.sign, goal.limit, goal.allowed)
            for given, goal in zip(constraints, limits, strict=True)
        ]
        natures = form.by_period or [form.nature]
        instance = replace(instance, tails=TailProblem(model, ambiguity, natures, goals))
    if instance.is_optimistic:
        _check_optimistic(instance)
    if not model.initial_stated and not instance.is_dynamic_program:
        raise InputError(
            "with constraints, a nonlinear objective or a set that all states share, "
            + _DEPENDS_ON_THE_START.format(model.states[0])
        )
    if instance.set_settings["set"] != "none" and not any(
        nature.can_move() for nature in {form.nature, *form.by_period}
    ):
        warn(
            "nature can move no row, so this is the nominal model. Use a positive radius, and "
            'list other successors with probability 0 or set support = "all".'
        )
    return instance
