"""The public Solution."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import astuple, fields
from typing import Any

from rgu_opt.api.by_model import by_model, value_of_information
from rgu_opt.api.distribution import distribution
from rgu_opt.api.measures import Measurement, measure
from rgu_opt.api.replay import replay
from rgu_opt.api.sensitivity import sensitivity, validate, worst_parameters
from rgu_opt.api.streamed import from_another_start
from rgu_opt.api.values import value_tables
from rgu_opt.formats.results import result_text, stored_data, with_lists, write_result
from rgu_opt.policies.policy import policy_texts
from rgu_opt.problem.digest import problem_digest
from rgu_opt.results.markup import notebook_view
from rgu_opt.results.outcome import StageStatistics, Status, Stop
from rgu_opt.results.record import result_record
from rgu_opt.results.result import ConstraintResult, Result
from rgu_opt.results.rules import rule_table
from rgu_opt.results.summary import summary
from rgu_opt.results.visits import occupancy_frame
from rgu_opt.solvers.run import Request
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError
from rgu_opt.support.files import PathLike


class Solution:
    """A policy, its worst case, and how far from optimal it can be.

    Numbers are in your own sign and units. One that was not proved is `None`.
    """

    def __init__(self, result: Result) -> None:
        self._result, outcome = result, result.outcome
        self.status: Status = result.status
        """`"optimal"`, `"feasible"`, `"infeasible"` or `"unknown"`."""
        self.value: float | None = result.value
        """Proved: the policy does no worse under any kernel in the set. Under `Models`, it is
        the chosen risk of the models' levels."""
        self.attained: float | None = result.attained
        """The objective under the worst kernel that was found."""
        self.bound: float | None = result.bound
        """Proved: no stationary policy that meets the constraints does better. With a horizon, none
        that depends on the period and the state. Under `Adaptive`, or with a tail of the total,
        none at all."""
        self.gap: float | None = result.gap
        """`abs(value - bound) / max(abs(value), abs(bound))`"""
        self.absolute_gap: float | None = result.absolute_gap
        """`abs(value - bound)`"""
        self.unrestricted_bound: float | None = result.unrestricted_bound
        """Beside a class of policies, to which `bound` then keeps: the proved bound on the policies
        that `bound` would cover without the class."""
        self.price_of_simplicity: float | None = result.price_of_simplicity
        """`abs(value - unrestricted_bound)`: none of those policies gains more."""
        self.parameters: dict[str, Any] | None = result.given_parameters
        """Those of the member of a `Family` that is returned."""
        self.bound_from_solver: bool = result.bound_from_solver
        """Whether `bound` rests on an outside solver's word."""
        self.better: Solution | None = None if result.better is None else Solution(result.better)
        """From `certify`: a better policy, if one was found."""
        self.method: str = outcome.method
        """The name of the method that ran."""
        self.seconds: float = outcome.seconds
        """The time that it took, without compiling."""
        self.stopped: Stop = outcome.stopped
        """`"converged"`, `"method finished"`, `"stalled"`, `"time limit"` or `"interrupted"`."""

    @property
    def policy(self) -> Any:
        """A `Policy`: the action probabilities in each state. `None` if no policy was found.

        Under `Adaptive` it is an `AdaptivePolicy`, and with a tail of the total, a `TailPolicy`.
        """
        return self._result.public_policy

    @property
    def nominal(self) -> float | None:
        """The objective of the policy under the nominal kernel."""
        return self._result.nominal

    @property
    def best_case(self) -> float | None:
        """A linear objective under the most favourable kernel in the set; else `None`."""
        return self._result.best_case

    @property
    def constraints(self) -> list[ConstraintResult]:
        """Each constraint's limit, worst case and verdict."""
        return self._result.constraints_with_best_cases

    @property
    def history(self) -> pd.DataFrame:
        """A gradient method's iterations; for the others, the value and the bound over time."""
        return pd.DataFrame(self._result.outcome.history).apply(pd.to_numeric)

    @property
    def statistics(self) -> pd.DataFrame:
        """Each stage that ran: its `calls`, `seconds`, `value_gain` and `bound_gain`.

        A gain is in the objective's units. That of the first value or bound is infinite.
        """
        columns = [field.name for field in fields(StageStatistics)]
        return pd.DataFrame(map(astuple, self._result.outcome.statistics), columns=columns)

    @property
    def certificate(self) -> dict[str, Any]:
        """The proof of `value`, of each `worst_case` and of `bound`, as plain data."""
        return with_lists(self._result.certificate)

    @property
    def model_hash(self) -> str:
        """The hash of the model, the set and the goals."""
        return problem_digest(self._result.instance)

    def worst_kernel(self, constraint: int | str | None = None) -> pd.DataFrame:
        """The transitions that nature moved against the objective, or against one constraint.

        Those that shift the most occupancy come first. All others are as in the nominal model;
        but of a large plain problem with a horizon, only the largest 10,000 are listed.
        """
        return pd.DataFrame(self._result.moved_transitions(self._result.goal_place(constraint)))

    def occupancy(self, under: str | int = "nominal") -> pd.DataFrame:
        """The share of time in each state and action, with the state's fields. Zeros are left out.

        It is `under` the "nominal" kernel, the objective's "worst" one, or that of a constraint.
        With a horizon it is by period, and for a total for ever it counts visits.
        """
        return occupancy_frame(self._result, self._result.kernel_place(under))

    def values(self, goal: Any = None) -> pd.Series:
        """A linear goal's worst case under this policy, from each state. They come with no proof.

        The `goal` is an expression, or a constraint's name or position, and by default the
        objective. With a horizon, the index has the period too, and a value is of what is left.
        """
        return value_tables(self._result, goal)[0]

    def action_values(self, goal: Any = None) -> pd.DataFrame:
        """As `values`, with a column for each action: it is taken for sure, and then the policy."""
        return value_tables(self._result, goal)[1]

    def measure(
        self, expression: Any, sense: str | None = None, *, time_limit: float | None = 60.0
    ) -> Measurement:
        """The `nominal`, `worst` and `best` level of any expression or ratio, under this policy.

        A high level counts as bad, unless the expression is concave, the problem wants its signal
        high, or that signal is `reward` or `profit`. A `sense`, "minimize" or "maximize", says so.
        """
        return measure(self._result, expression, sense, Request(time_limit, 1e-6))

    def distribution(self, total: Any = None, under: str | int = "nominal") -> pd.DataFrame:
        """The law of a run's total: columns total, probability and cumulative.

        It is `under` the "nominal" kernel, the objective's "worst" one, or that of a constraint.
        The default total is that of the problem's tail, or else the objective. Where the runs have
        too many totals to list, the law is an estimate, and `attrs["exact"]` is false.
        """
        return distribution(self._result, total, under)

    def replay(self, draws: Any, start: Any = None, *, seed: int = 0) -> pd.DataFrame:
        """The policy's run on recorded `draws` of the noise, with a line for each period.

        It begins in the state `start`, or else in one drawn from the model's. When a run ends, the
        next draw begins another. The `seed` tosses the policy's coins.
        """
        self._result.goal_place(None)
        model, policy = (stated := self._result.instance.specification).model, self._result.policy
        if stated.kept is not None and start is not None and model.states.find(start) is None:
            model, policy = from_another_start(self._result.instance, self.policy, start)
        return replay(model, policy, draws, start, seed)

    @property
    def worst_parameters(self) -> dict[str, float] | None:
        """The worst point found for the objective, by name. `None` if the set has no parameters."""
        return worst_parameters(self._result, 0)

    def sensitivity(self) -> pd.DataFrame:
        """Each goal's level at both ends of each parameter's range, with the others nominal.

        The parameter that moves the objective most comes first. `plot.tornado` draws it.
        """
        return sensitivity(self._result)

    def validate(
        self, count: int = 2000, seed: int = 0, *, confidence: float = 0.95
    ) -> pd.DataFrame:
        """Try the policy on fresh draws of the parameters from their priors.

        For each claim, `share` is that of the draws in which it holds. At the `confidence`, the
        true share is `at_least` that column: an exact limit, by Clopper and Pearson.
        """
        return validate(self._result, count, seed, confidence)

    def rule(self) -> pd.DataFrame:
        """A `Monotone` policy's thresholds, a `Tied` one's choices, or a `Family`'s members."""
        if (space := self._result.instance.policy_class) is None:
            raise InputError(
                "only a policy of a class has a rule. Solve with policy=Tied(...), say."
            )
        if space.members is None:
            self._result.goal_place(None)
        return pd.DataFrame(rule_table(self._result)[1])

    def by_model(
        self, models: Any = None, *, regret: bool | None = None, time_limit: float | None = 60.0
    ) -> pd.DataFrame:
        """Each goal's level under this policy, with a line for each of the table's scenarios.

        `models` are others to test on: an `MDP`, a list of them, or a table with scenarios.
        `regret` adds each model's own optimum, and the shortfall from it. That takes a solve per
        model, within `time_limit`, and is the default if the risk is regret. Both are blank where
        that solve did not converge.
        """
        return by_model(self._result, models, regret, Request(time_limit, 0.0).seconds)

    def value_of_information(self, *, time_limit: float | None = 60.0) -> float | None:
        """By how much `value` would improve if the true one of `Models` were known beforehand.

        Under the risk "mean", this is the expected value of perfect information. Each model's own
        optimum is among all policies, so under a class it includes the price of simplicity. It is
        `None` if this policy is not feasible, or if a model's own optimum was not found in time.
        """
        return value_of_information(self._result, Request(time_limit, 0.0).seconds)

    def to_dict(self) -> dict[str, Any]:
        """The result file's content."""
        if self._result.stored is not None:
            return copy.deepcopy(with_lists(self._result.stored))
        record, better = with_lists(result_record(self._result, to_write=True)), self._result.better
        policies = self._result.policy, None if better is None else better.policy
        for part, policy in zip((record, record["better"]), policies, strict=True):
            if policy is not None:  # so that each state's part can be changed alone
                part["policy"] = policy_texts(policy)
        return record

    def to_json(self, path: PathLike | None = None) -> str:
        """The result file's text, also written to `path` if one is given, as by `save`."""
        record = result_record(self._result, to_write=True)
        text = result_text(record)
        if path is not None:
            write_result(path, record, text)
        return text

    @staticmethod
    def from_json(source: PathLike | Mapping[str, Any], problem: Any) -> Solution:
        """Read a result of this `Problem` back: its file, its text or its plain data.

        Its numbers stay as they were stored. A proof that fails is an error, and a claim that
        cannot be checked, such as an outside solver's bound, draws a warning.
        """
        if not hasattr(problem, "_restored"):
            raise InputError("from_json takes a result, and then the Problem that it is of.")
        return Solution(problem._restored(stored_data(source)))

    def save(self, path: PathLike) -> None:
        """Write the result file: JSON, or with its numbers as arrays if the name ends in `.npz`."""
        write_result(path, result_record(self._result, to_write=True))

    def __str__(self) -> str:
        return summary(self._result)

    def _repr_html_(self) -> str:
        return notebook_view(self._result)

    def __repr__(self) -> str:
        return f"Solution({self.status}, value={self.value}, bound={self.bound}, gap={self.gap})"


def result_of(solution: Solution) -> Result:
    """Return the data behind a public `Solution`."""
    return solution._result
