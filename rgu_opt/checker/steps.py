"""Single Bellman steps, with their rounding charged state by state, and the bounds they prove.

For any values v, with d = T v - v, the value of a policy, and the optimal value, lie within

    source . T v + later_mass [min d, max d].

Each state's T v is moved outwards by its own rounding. A state with huge values then costs
nothing, provided that v leaves room for that rounding there: d <= 0 for an upper bound.
(Puterman, Markov Decision Processes, 1994, section 6.6.)

Two criteria need more. They are given here for an upper bound, and a lower one is the mirror image.
An *envelope* is a vector g with g >= P g, so that its mean never rises along a run.

    a long-run average   is at most start . g, if g >= d.
    a total for ever     is at most start . v, if d <= 0, and d < 0 wherever v < 0. A state is
                         exempt if g > 0 there, for an envelope g >= 0 that is 0 at the start.

Those inequalities can hold with equality on a cycle that costs nothing. So their steps are taken in
differences, cost + v(next) - v(state), which are exactly 0 there. A product that underflows to 0
would pass for such a cycle, so it is charged too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.checker.arithmetic import UNDERFLOW, Arithmetic, double
from rgu_opt.checker.bands import BandDefinition
from rgu_opt.checker.criteria import FlowData
from rgu_opt.checker.fields import Rejected, Uncheckable
from rgu_opt.checker.forms import ConicDefinition
from rgu_opt.checker.likelihood import LikelihoodDefinition
from rgu_opt.checker.parameters import FormulaDefinition, ModelsDefinition, SharedDefinition
from rgu_opt.checker.sets import DEFINITIONS, Definition
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.set_description import SetDescription
from rgu_opt.support.arrays import EPSILON, Floats, Ints, maxima, minima, spread, sums
from rgu_opt.terms.function import Linear

_KINDS: dict[str, Callable[..., Definition]] = DEFINITIONS | {
    "band": BandDefinition,
    "likelihood": LikelihoodDefinition,
    "constraints": ConicDefinition,
    "shared": SharedDefinition,
    "formulas": FormulaDefinition,
    "models": ModelsDefinition,
}


class Cost(NamedTuple):
    """A linear cost in the checker's numbers: per row, per entry, of entropy, and a constant."""

    row: Any
    entry: Any
    entropy: float
    constant: Any


class RepairedKernel(NamedTuple):
    """A kernel of the set, to within a rounding of `size` in each entry."""

    probability: Any
    successor: Ints
    size: Any
    doubt: Any  # as in `Member`


class Envelope(NamedTuple):
    """A vector whose expectation never rises. See "Other criteria" in docs/certificates.md."""

    values: Floats
    multipliers: Sequence[Floats] = ()  # for its own step, if nature takes it


class Proved(NamedTuple):
    """The bound that one Bellman step proves, and that step's result in each state."""

    bound: Any  # infinite if the step proves nothing
    stepped: Any  # per state: T v, or T v - v where steps are taken in differences


class Steps:
    """The Bellman steps of one model under its sets, always rounded to the safe side."""

    def __init__(
        self,
        model: Model,
        sets: Sequence[SetDescription],
        exact: bool = False,
        with_margin: bool = False,
    ) -> None:
        """`with_margin`, steps in differences also cover a replay whose last digits differ."""
        self.model, self.exact, self.arithmetic = model, exact, Arithmetic(model, exact)
        self.convert, self.flow = self.arithmetic.convert, FlowData(model, self.arithmetic)
        self.in_differences = self.flow.kind in ("total", "average")
        self.arithmetic.rate *= 3 if with_margin and self.in_differences else 1
        self._guards_underflow = self.in_differences and not exact
        self.parts = [
            _KINDS[description.kind](model, description, self.arithmetic) for description in sets
        ]
        if exact and not all(part.polyhedral for part in self.parts):
            raise Uncheckable("a curved set in exact arithmetic")

    def cost(self, linear: Linear) -> Cost:
        entry = linear.entry if len(linear.entry) else np.zeros(self.model.entry_count)
        if not np.isfinite(linear.feature_bounds()).all():
            raise Rejected("a tangent is not finite")
        convert = self.convert
        return Cost(convert(linear.row), convert(entry), linear.entropy, convert(linear.constant))

    def _pieced(self, found: list[Any], start: Ints) -> Any:
        whole = found[0].astype(np.result_type(*found))
        for part, piece in zip(self.parts[1:], found[1:], strict=True):
            chosen = spread(np.isin(np.arange(self.model.state_count), part.states), start)
            whole[chosen] = piece[chosen]
        return whole

    def holds_one_kernel(self) -> bool:
        fixed = [part.fixed_rows() for part in self.parts]
        return bool(self._pieced(fixed, self.model.state_start).all())

    def member(self, kernel: Kernel, witnesses: Sequence[Floats]) -> RepairedKernel:
        """The kernel, moved into the set. Proofs use what comes out, however far it moved."""
        model, (stored, successor) = self.model, kernel
        if stored.min() < -1e-9 or np.abs(sums(stored, model.row_start) - 1).max() > 1e-6:
            raise Rejected("a row of a kernel is no distribution")
        given = np.maximum(stored, 0.0)
        found = [
            part.inside(given, witness) for part, witness in zip(self.parts, witnesses, strict=True)
        ]
        inside, size, doubt = (
            self._pieced([np.broadcast_to(part, len(given)) for part in pieces], model.entry_start)
            for pieces in zip(*found, strict=True)
        )
        if self.in_differences:
            # For ever, a leak of 1e-17 is certain. A chance that can fall that far counts as 0.
            kept = (stored > 0) | (inside > 2 * self.arithmetic.rate * size + doubt)
            positive = [np.broadcast_to(part.positive, len(given)) for part in self.parts]
            kept |= self._pieced(positive, model.entry_start)
            inside, size, doubt = (np.where(kept, array, 0) for array in (inside, size, doubt))
        if not model.support_complete:
            self._check_successors(successor, stored > 0)
            # What the repair put on another spare entry may go to a state that has its share.
            doubt = np.where(self._spare_entries() & (stored <= 0), inside, doubt)
        return RepairedKernel(inside, successor, size, doubt)

    def _spare_entries(self) -> Any:
        model = self.model
        assert model.spare is not None
        return np.arange(model.entry_count) >= spread(
            model.row_start[1:] - model.spare, model.row_start
        )

    def _check_successors(self, successor: Ints, played: Any) -> None:
        spare, keys = (
            self._spare_entries(),
            self.model.entry_row * self.model.state_count + successor,
        )
        used = keys[spare & played]
        renamed = (successor != self.model.successor)[~spare].any()
        if renamed or np.isin(keys[spare], keys[~spare]).any() or len(np.unique(used)) < len(used):
            raise Rejected("a kernel renames or repeats a successor")

    def costliest_successors(self, values: Any) -> Ints:
        """Under full support, the spare entries stand for the best of the unlisted states."""
        model = self.model
        if model.support_complete or model.spare is None:
            return model.successor
        spare, successor = self._spare_entries(), model.successor.copy()
        listed = np.unique((model.entry_row * model.state_count + successor)[~spare])
        left = model.spare.copy()
        for state in np.argsort(-double(values), kind="stable"):
            if not len(rows := np.flatnonzero(left)):
                break
            rows = rows[~np.isin(rows * model.state_count + state, listed, assume_unique=True)]
            successor[model.row_start[rows + 1] - left[rows]] = state
            left[rows] -= 1
        return successor

    def _payoffs(self, cost: Cost, values: Any, successor: Ints) -> tuple[Any, Any]:
        """Per entry: the payoff, and the absolute values of its terms."""
        if self.in_differences:
            future = values[successor] - values[self.model.entry_state]
        else:
            future = (self.flow.carry * values)[successor]
        return cost.entry + future, np.abs(cost.entry) + np.abs(future)

    def _by_entry(self, cost: Cost) -> Cost:
        """A row's cost may cancel its entries' on a cycle, and must do so exactly."""
        if not self.in_differences:
            return cost
        entry = cost.entry + spread(cost.row, self.model.row_start)
        return cost._replace(row=0 * cost.row, entry=entry)

    def proved(
        self,
        cost: Cost,
        step: Callable[[Cost, Any, Sequence[Floats] | None], Any],
        values: Any,
        side: int,
        envelope: Envelope | None,
    ) -> Proved:
        """The bound that a step proves: from above if `side` is 1, and else from below."""
        cost = self._by_entry(cost)
        stepped, nothing = step(cost, values, None), side * np.inf
        drift, initial = 0, self.flow.initial

        def envelope_level() -> Any:
            """None unless its mean never rises."""
            if envelope is None or not self.in_differences:
                return None
            level = side * self.convert(envelope.values)
            free = Cost(0 * cost.row, 0 * cost.entry, 0.0, 0)
            rises = side * step(free, side * level, envelope.multipliers) > 0
            return None if rises.any() else level

        if self.flow.kind == "total":
            holds = np.where(side * values < 0, side * stepped < 0, side * stepped <= 0)
            level = None if holds.all() else envelope_level()
            if level is not None and (level >= 0).all() and not level[initial > 0].any():
                holds |= level > 0
            if not holds.all():
                return Proved(nothing, stepped)
            terms = initial * values
        elif envelope is not None:
            if (level := envelope_level()) is None or not (level >= side * stepped).all():
                return Proved(nothing, stepped)
            terms = side * initial * level
        else:
            residual = stepped if self.in_differences else stepped - values
            drift = self.flow.later_mass * side * (side * residual).max()
            terms = self.flow.source * stepped
        size = np.abs(terms).sum() + abs(drift) + abs(cost.constant) / 4
        bound = terms.sum() + drift + cost.constant + side * self.arithmetic.error(size)
        if not abs(bound) < np.inf:
            raise Rejected("a number overflows")
        return Proved(bound, stepped)

    def _mixed(self, cost: Cost, policy: Any, rows: Any, side: int) -> Any:
        """Per state: the policy's mean of `rows`, less its entropy, moved to `side`."""
        start, size = self.model.state_start, np.abs(rows)
        if cost.entropy:
            logs = cost.entropy * np.log(np.where(policy > 0, policy, 1.0))
            rows, size = rows + logs, size + np.abs(logs) + abs(cost.entropy) * (policy < 1)
        error = self.arithmetic.error(sums(policy * size, start))
        if self._guards_underflow:
            error = error + UNDERFLOW * sums(1.0 * ((policy > 0) & (side * rows > 0)), start)
        return sums(policy * rows, start) + side * error

    def gains(self, cost: Cost, policy: Any, values: Any) -> Any:
        """Per entry, rounded up: what nature gains for each unit of probability there."""
        payoff, size = self._payoffs(cost, values, self.costliest_successors(values))
        if not self.exact:
            payoff = payoff + 2 * EPSILON * size
        weight = spread(policy, self.model.row_start)
        if self._guards_underflow:
            return weight * payoff + UNDERFLOW * ((weight > 0) & (payoff > 0))
        return weight * payoff

    def _most(self, gain: Any, multipliers: Sequence[Floats]) -> Any:
        found = [
            part.most(gain, multiplier)
            for part, multiplier in zip(self.parts, multipliers, strict=True)
        ]
        return self._pieced(found, np.arange(self.model.state_count + 1))

    def worst_step(
        self, cost: Cost, policy: Any, values: Any, multipliers: Sequence[Floats]
    ) -> Any:
        """Per state: no kernel of the set makes the policy's step cost more."""
        model, gain = self.model, self.gains(cost, policy, values)
        most = self._most(gain, multipliers)
        if self._guards_underflow and (spread(most == 0, model.entry_start) & (gain > 0)).any():
            # That 0 may be an underflow. With a huge gain, no positive chance can hide.
            may_gain = self._most(1e30 * (gain > 0), multipliers) > 0
            # Nor can it once all gains are scaled up alike, and then losses still offset it.
            size = np.abs(gain[gain != 0])
            if (may_gain & (most == 0)).any() and size.max() < 1e40 * size.min():
                may_gain &= (
                    self._most(np.ldexp(gain, 100 - np.frexp(size.min())[1]), multipliers) > 0
                )
            most = most + UNDERFLOW * may_gain
        if self.in_differences:  # a row's best outcome is a bound too, and is exact at 0
            top = maxima(gain, model.row_start)
            most = np.minimum(
                most, sums(top + self.arithmetic.error(np.abs(top)), model.state_start)
            )
        return self._mixed(cost, policy, cost.row, 1) + most

    def upper_bound(
        self,
        cost: Cost,
        policy: Any,
        values: Any,
        multipliers: Sequence[Floats],
        envelope: Envelope | None = None,
    ) -> Proved:
        """No kernel of the set makes the policy cost more."""

        def step(paid: Cost, ahead: Any, others: Sequence[Floats] | None) -> Any:
            return self.worst_step(paid, policy, ahead, multipliers if others is None else others)

        return self.proved(cost, step, values, 1, envelope)

    def action_values(self, cost: Cost, kernel: RepairedKernel, values: Any) -> Any:
        """Per row, rounded down, and without entropy."""
        (payoff, size), start = self._payoffs(cost, values, kernel.successor), self.model.row_start
        error = self.arithmetic.error(np.abs(cost.row) + sums(kernel.size * size, start))
        found = cost.row + sums(kernel.probability * payoff - kernel.doubt * size, start) - error
        if not self.in_differences:
            return found
        # A row's cheapest outcome is a bound too, and is exact at 0.
        payoff = payoff if self.exact else payoff - 2 * EPSILON * size
        possible = (kernel.size > 0) | (kernel.doubt > 0)
        if self._guards_underflow:
            found = found - UNDERFLOW * sums(1.0 * (possible & (payoff < 0)), start)
        least = cost.row + minima(np.where(possible, payoff, payoff.max()), start)
        return np.maximum(found, least - self.arithmetic.error(np.abs(least)))

    def advantages(self, cost: Cost, kernel: RepairedKernel, values: Any) -> Any:
        """As `action_values`, less the value of the row's state."""
        ahead = self.action_values(cost, kernel, values)
        return ahead if self.in_differences else ahead - values[self.model.row_state]

    def policy_lower_bound(
        self,
        cost: Cost,
        policy: Any,
        kernel: RepairedKernel,
        values: Any,
        envelope: Envelope | None = None,
    ) -> Proved:
        """Under this kernel, the policy costs no less."""

        def step(paid: Cost, ahead: Any, _: object) -> Any:
            return self.policy_step(paid, policy, kernel, ahead)

        return self.proved(cost, step, values, -1, envelope)

    def policy_step(self, cost: Cost, policy: Any, kernel: RepairedKernel, values: Any) -> Any:
        """Per state: under this kernel, the policy's step costs no less."""
        return self._mixed(cost, policy, self.action_values(cost, kernel, values), -1)

    def best_step(
        self, cost: Cost, kernels: list[RepairedKernel], values: Any, deterministic: bool
    ) -> Any:
        """Per state: no policy's step costs less. Of several kernels, action n meets kernel n."""
        model, start = self.model, self.model.state_start
        found = np.array([self.action_values(cost, kernel, values) for kernel in kernels])
        rows = np.arange(model.row_count)
        action_values = found[np.minimum(rows - start[model.row_state], len(kernels) - 1), rows]
        return self.best_of(action_values, cost.entropy * (not deterministic))

    def best_of(self, action_values: Any, entropy: float) -> Any:
        """Per state, rounded down: the least mean of its rows' values, less the entropy."""
        start = self.model.state_start
        stepped = minima(action_values, start)
        if entropy:
            weights = sums(np.exp((spread(stepped, start) - action_values) / entropy), start)
            bonus = entropy * np.log(weights)
            stepped = stepped - bonus - self.arithmetic.error(bonus + entropy * (weights > 1))
        return stepped

    def lower_bound(
        self,
        cost: Cost,
        kernels: list[RepairedKernel],
        values: Any,
        deterministic: bool,
        envelope: Envelope | None = None,
    ) -> Proved:
        """No policy has a lower worst case."""

        def step(paid: Cost, ahead: Any, _: object) -> Any:
            return self.best_step(paid, kernels, ahead, deterministic)

        return self.proved(cost, step, values, -1, envelope)
