"""Checks every claim of a result against its certificate, and lists the fields that make none."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rgu_opt.checker.claims import FIRST_RELEASE_ROUNDING, Claims
from rgu_opt.checker.classes import with_stated_class
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.kept import stated_part
from rgu_opt.checker.replay import Offers, Replay
from rgu_opt.checker.tails.claims import TailClaims
from rgu_opt.policies.classes import PolicyClass
from rgu_opt.policies.tail_record import is_tail_policy
from rgu_opt.policies.texts import policy_digest
from rgu_opt.problem.building import following_the_total
from rgu_opt.problem.classes import problem_among
from rgu_opt.problem.description import covered_words, problem_record
from rgu_opt.problem.digest import (
    first_digest,
    first_release_could_state,
    first_tolerance,
    problem_digest,
)
from rgu_opt.problem.goals import relative_gap
from rgu_opt.problem.instance import Instance
from rgu_opt.support.errors import InputError

FORMAT = 1

_CHECKED = {"format", "status", "value", "bound", "gap", "absolute_gap", "bound_from_solver"}
_CHECKED |= {"model_hash", "policy", "certificate", "unrestricted_bound", "price_of_simplicity"}
_CHECKED_IN_A_CONSTRAINT = {"name", "sense", "limit", "tolerance", "worst_case", "satisfied"}
_LEVELS = "best_level", "best_level_bound"

NamedCheck = tuple[str, Callable[[], None]]


@dataclass(frozen=True)
class Verification:
    """The checker's verdict. It is true only if every claim was checked, and holds.

    `unchecked` are claims that could not be checked. `unchecked_fields` names the parts of the
    result that claim no proof, such as estimates and settings.
    """

    checked: tuple[str, ...]
    failed: tuple[str, ...]
    unchecked: tuple[str, ...]
    exact: bool = False
    unchecked_fields: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return not self.failed and not self.unchecked

    def __str__(self) -> str:
        passed = "Verified, in exact arithmetic." if self.exact else "Verified."
        verdict = passed if self else "Rejected." if self.failed else "Not verified."
        groups = ("FAILED", self.failed), ("cannot check", self.unchecked), ("holds", self.checked)
        lines = [verdict, *(f"  {word}: {step}" for word, steps in groups for step in steps)]
        if self.unchecked_fields:
            names = ", ".join(n if n.isprintable() else repr(n) for n in self.unchecked_fields)
            lines.append(
                textwrap.fill(f"  fields left unchecked: {names}", 96, subsequent_indent="    ")
            )
        return "\n".join(lines)


def check(
    instance: Instance, data: Any, exact: bool, offers: Offers, among: PolicyClass | None = None
) -> Verification:
    """Check every claim of a result. If a class is given, the result must be of that one."""
    result = Field(data)
    if (version := result["format"].index(10**6)) != FORMAT:
        raise InputError(
            f"the result has format {version}, and this version reads {FORMAT}. Upgrade it."
        )
    first_release = (digest := result["model_hash"].data) != problem_digest(instance)
    if first_release and (
        instance.specification.kept is not None
        or not first_release_could_state(instance)
        or digest != first_digest(instance)
        or instance.specification.tolerance is not None
        or instance.is_optimistic
    ):
        return Verification(
            (), ("the model: the result is of another model, or of other settings",), ()
        )
    try:
        if instance.specification.kept is not None:
            outline, instance = instance, stated_part(instance, result["certificate"]["kept"])
            if instance is outline and result["policy"].data is not None:
                raise Rejected("there is a policy, and it has no actions")
        elif is_tail_policy(result["policy"].data):
            instance = following_the_total(instance)
        checker = _Checker(instance, result, exact, first_release, offers, among)
    except Rejected as reason:
        return Verification((), (f"the part of the model that the policy reaches: {reason}",), ())
    found: tuple[list[str], ...] = ["the model is the result's"], [], []
    for name, step in checker.steps():
        try:
            with np.errstate(all="ignore"):
                step()
            found[0].append(name)
        except (Rejected, ArithmeticError) as reason:
            found[1].append(f"{name}: {reason}")
        except Uncheckable as reason:
            found[2].append(f"{name}: {reason}")
    checked, failed, unchecked = map(tuple, found)
    return Verification(checked, failed, unchecked, exact, checker.unchecked_fields())


class _Checker:
    def __init__(
        self,
        instance: Instance,
        result: Field,
        exact: bool,
        first_release: bool,
        offers: Offers,
        among: PolicyClass | None,
    ) -> None:
        self._result, self._proof, self._first_release = (
            result,
            result["certificate"],
            first_release,
        )
        self._status = result["status"].one_of("optimal", "feasible", "infeasible", "unknown")
        self._rows = result["constraints"].items(len(instance.constraints))
        self._stated = with_stated_class(instance, result)
        if first_release:
            self._stated = self._stated.with_tolerances(partial(first_tolerance, instance))
        self._present, self._among = instance, None
        if among is None and (result["bound"].data is not None or self._status == "infeasible"):
            among = instance.specification.policy_class  # the model file's
        if among is not None:
            self._among = problem_among(instance, self._stated.deterministic, among)
        self._claims: Any = (
            Claims(Replay(self._stated, exact, offers, self._proof), first_release)
            if self._stated.tails is None
            else TailClaims(self._stated, exact, offers.step, self._proof)
        )
        self._has_policy = result["policy"].data is not None
        self._value, self._bound = (result[key].number_or_none() for key in ("value", "bound"))
        self._verdicts = [row["satisfied"].one_of(True, False, None) for row in self._rows]
        self._given = result["problem"]["policy_given"].one_of(True, False)
        self._request = result["settings"]["gap"].number()
        self._absolute_request = (
            0.0 if first_release else result["settings"]["absolute_gap"].number()
        )

    def steps(self) -> Iterator[NamedCheck]:
        constraints = list(enumerate(self._stated.constraints, 1))
        yield "the problem is stated as the model has it", self._same_problem
        if self._has_policy:
            yield f"value {self._value}", partial(self._guarantee, 0, self._result, "value")
            for goal, stated in constraints:
                name = (
                    f"constraint {stated.name!r}, with a tolerance of {stated.stated_tolerance:.2g}"
                )
                yield name, partial(self._constraint, goal)
        among = f" among {covered_words(self._stated)}"
        if self._among is None and "members" in (self._stated.class_settings or ()):
            among += ", as the result lists them"
        if self._bound is not None:
            yield f"bound {self._bound}{among}", self._lower_bound
        elif self._status == "infeasible" and not (self._given and False in self._verdicts):
            yield f"infeasibility{among}", self._infeasibility
        if self._result.get("unrestricted_bound") or self._result.get("price_of_simplicity"):
            covered = covered_words(self._stated.unrestricted)
            yield f"the bound among {covered}, and the price of simplicity", self._unrestricted
        if not self._first_release:  # which stored no proofs of these
            for goal, stated in constraints:
                claimed = any(self._rows[goal - 1][key].data is not None for key in _LEVELS)
                if claimed or self._proof.get("best_levels") is not None:
                    yield f"the best level of {stated.name!r}", partial(self._best_level, goal)
            if self._result["better"].data is not None:
                yield "the better policy", self._better
        yield "the gap" if self._has_policy else "there is no gap", self._gap
        # The result states the terms of its own status, so the reader must see them.
        status = f"status {self._status!r}" + " of the given policy" * self._given
        if self._status == "optimal":
            status += f", within a gap of {self._request:g}"
            status += f" or an absolute gap of {self._absolute_request:g}{among}"
        yield status, self._verdict
        if self._has_policy:
            yield "the worst kernels are probabilities", self._worst_kernels
        policy = "the policy is the certificate's" if self._has_policy else "there is no policy"
        yield policy, self._same_policy

    def unchecked_fields(self) -> tuple[str, ...]:
        """Whatever the steps do not vouch for, including fields that they have never heard of."""
        proved = set() if self._first_release else {"better", *_LEVELS}
        parts = {
            "problem": ([self._result["problem"]], set(problem_record(self._stated))),
            "constraints": (self._rows, _CHECKED_IN_A_CONSTRAINT | proved),
        }
        names = [key for key in self._result.data if key not in {*_CHECKED, *parts, *proved}]
        for name, (records, checked) in parts.items():
            names += [
                f"{name}.{key}" for record in records for key in record.data if key not in checked
            ]
        return tuple(dict.fromkeys(map(str, names)))

    def _same_problem(self) -> None:
        for key, stated in problem_record(self._stated).items():
            if self._result["problem"].data.get(key) != stated:
                raise Rejected(f"the result has another {key}")
        recorded = self._proof["tolerance"].numbers(len(self._rows))
        if self._among is not None and problem_record(self._among) != problem_record(self._stated):
            raise Rejected(
                "the result is among other policies than the model file, or `among`, says"
            )
        for stated, row, again in zip(self._stated.constraints, self._rows, recorded, strict=True):
            if (
                row["name"].data != stated.name
                or row["limit"].number() != stated.stated_limit
                or row["sense"].data != ("<=" if stated.sign > 0 else ">=")
                or not math.isclose(row["tolerance"].number(), stated.stated_tolerance)
                or not math.isclose(again, stated.stated_tolerance)
            ):
                raise Rejected(f"{stated.name!r} has another name, limit, sense or tolerance")

    def _read_policy(self, field: Field) -> Any:
        if not isinstance(field.data, dict) or not all(
            isinstance(v, dict) for v in field.data.values()
        ):
            field.malformed("an object of objects")
        try:
            return self._claims.policy_from(field.data)
        except InputError as error:
            raise Rejected(str(error)) from None

    @cached_property
    def _policy(self) -> Any:
        return self._read_policy(self._result["policy"])

    def _guarantee(self, goal: int, record: Field, key: str) -> None:
        proofs = self._proof["guarantees"].items(len(self._stated.goals))
        if record[key].data is None:
            if proofs[goal]["kind"].data != "none":
                raise Rejected("the certificate has a level that the result lacks")
            return
        stated = self._stated.goals[goal]
        if stated.ratio is None:
            self._claims.worst_case(goal, self._policy, proofs[goal], record[key])
        else:
            at_level = self._stated.with_ratio_at(goal, stated.sign * record[key].number())
            self._claims.of(at_level).within_limit(goal, self._policy, proofs[goal])
        claim, attained = record[key].number(), record["attained"].number_or_none()
        if attained is not None and self._stated.goals[goal].sign * (
            attained - claim
        ) > self._claims.leniency(goal, claim):
            raise Rejected("`attained` passes it")

    def _constraint(self, goal: int) -> None:
        stated, row = self._stated.goals[goal], self._rows[goal - 1]
        self._guarantee(goal, row, "worst_case")
        level, verdict = row["worst_case"].number_or_none(), self._verdicts[goal - 1]
        level = math.inf if level is None else stated.sign * level
        if stated.ratio is not None:
            level = 0.0 if level <= stated.ratio.allowed else math.inf
        if (level <= stated.allowed) != (verdict is True):
            raise Rejected("its worst case contradicts `satisfied`")
        present = self._present.goals[goal]
        if verdict and level > present.allowed + FIRST_RELEASE_ROUNDING * (present.limit == 0):
            raise Rejected("its worst case is past the limit, and the tolerance is too wide")
        if verdict is False:
            proof = self._proof["breaches"].items(len(self._rows))[goal - 1]
            self._claims.violation(goal, self._policy, proof)

    def _bound_proof(self) -> Field:
        if (proof := self._proof.get("bound")) is None:
            raise Rejected("the certificate has no proof of it")
        return proof

    def _lower_bound(self) -> None:
        self._claims.bound(self._bound_proof(), self._result["bound"])

    def _unrestricted(self) -> None:
        bound, price = (
            self._result["unrestricted_bound"],
            self._result["price_of_simplicity"].number_or_none(),
        )
        self._claims.of(self._stated.unrestricted).bound(self._proof["unrestricted"], bound)
        known = self._feasible and self._value is not None
        if (price is not None) != known or (
            self._value is not None
            and price is not None
            and not math.isclose(price, abs(self._value - bound.number()))
        ):
            raise Rejected("the price is not that of the value and this bound")

    def _infeasibility(self) -> None:
        self._claims.infeasibility(self._bound_proof())

    def _best_level(self, goal: int) -> None:
        if (proofs := self._proof.get("best_levels")) is None:
            raise Rejected("the certificate has no proof of it")
        proof, row = proofs.items(len(self._rows))[goal - 1], self._rows[goal - 1]
        if self._stated.goals[goal].ratio is not None and any(
            row[k].data is not None for k in _LEVELS
        ):
            raise Rejected("a ratio has none")
        alone = self._claims.of(self._stated.alone(goal))
        if (level := row.get("best_level")) is not None:
            policy = alone.policy(proof["policy"].numbers(self._stated.model.row_count))
            alone.worst_case(0, policy, proof["guarantee"], level)
        elif proof.get("guarantee") is not None:
            raise Rejected("the certificate has a level that the result lacks")
        if (level := row.get("best_level_bound")) is not None:
            alone.bound(proof["bound"], level)
        elif proof.get("bound") is not None:
            raise Rejected("the certificate has a bound that the result lacks")

    def _better(self) -> None:
        if (proof := self._proof.get("better")) is None or not self._given:
            raise Rejected("the certificate has no proof of it")
        better, sign = self._result["better"], self._stated.objective.sign
        policy = self._read_policy(better["policy"])
        if _digest(better["policy"]) != proof["policy_hash"].data:
            raise Rejected("it has been changed")
        objective, *constraints = proof["guarantees"].items(len(self._stated.goals))
        self._claims.worst_case(0, policy, objective, better["value"])
        for goal, constraint in enumerate(constraints, 1):
            self._claims.within_limit(goal, policy, constraint)
        value, gap = better["value"].number(), better["gap"].number_or_none()
        if self._feasible and not (self._value is not None and sign * value < sign * self._value):
            raise Rejected("it is no better")
        if (gap is None) != (self._bound is None) or (
            self._bound is not None and not math.isclose(gap or 0, relative_gap(value, self._bound))
        ):
            raise Rejected("its gap is not that of its value and the bound")

    @property
    def _feasible(self) -> bool:
        return self._has_policy and all(self._verdicts)

    def _gap(self) -> None:
        gap, absolute = (self._result[key].number_or_none() for key in ("gap", "absolute_gap"))
        if self._value is None or self._bound is None or not self._feasible:
            if gap is not None or absolute is not None:
                raise Rejected("it needs a value, a bound and a policy that meets the constraints")
            return
        apart = self._stated.objective.sign * (self._value - self._bound)
        expected = relative_gap(self._value, self._bound)
        if self._first_release and gap == 0:
            around_zero = self._value * self._bound <= 0 and apart <= FIRST_RELEASE_ROUNDING
            expected *= not (expected <= 1e-12 or apart <= 1e-9 or around_zero)
        if (
            apart < 0
            or gap is None
            or absolute is None
            or not (math.isclose(gap, expected) and math.isclose(absolute, apart))
        ):
            raise Rejected("it is not that of the value and the bound")

    def _verdict(self) -> None:
        gap, absolute = (self._result[key].number_or_none() for key in ("gap", "absolute_gap"))
        proof = self._proof.get("bound")
        if self._feasible:
            closed = gap is not None and gap <= self._request
            closed |= absolute is not None and absolute <= self._absolute_request
            status = "optimal" if closed else "feasible"
        elif self._given and False in self._verdicts:
            status = "infeasible"
        else:
            status = "infeasible" if self._bound is None and proof is not None else "unknown"
        if self._status != status:
            raise Rejected(f"the numbers give {status!r}")
        claims = [self._value, *self._verdicts, *(row["worst_case"].data for row in self._rows)]
        if not self._has_policy and any(claim is not None for claim in claims):
            raise Rejected("there is a value or a verdict, but no policy")
        from_solver = proof is not None and proof["kind"].data == "solver"
        if self._result["bound_from_solver"].one_of(True, False) != from_solver:
            raise Rejected("`bound_from_solver` contradicts the certificate")

    def _worst_kernels(self) -> None:
        """They illustrate the result, and no proof uses them."""
        kernels, time = self._result["worst_kernels"], self._stated.model.time
        unit = 1.0 if time is None else time.rate
        for table in (kernels["objective"], *kernels["constraints"].items(len(self._rows))):
            for column in (table["nominal"], table["worst"]):
                if (np.abs(column.numbers() / unit - 0.5) > 0.5 + 1e-6).any():
                    raise Rejected(f"{column.path} has a number outside 0 to 1")

    def _same_policy(self) -> None:
        if _digest(self._result["policy"]) != self._proof["policy_hash"].data:
            raise Rejected("it has been changed")


def _digest(policy: Field) -> str:
    try:
        return policy_digest(policy.data)
    except (TypeError, ValueError, RecursionError):
        policy.malformed("plain JSON data")
