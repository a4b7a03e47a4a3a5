"""Single steps of the robust Bellman operators, and the bounds that one step proves.

    T_pi v(s) = max over p of  pi(s) . q(p),        q_a(p) = sum of p(t | a) (cost + discount v(t))
    T v(s)    = min over pi(s), max over p of the same

Both are monotone and shift with v, so the criterion turns any v and its residual T v - v into an
interval that holds the value (Wiesemann, Kuhn and Rustem, Robust Markov Decision Processes, 2013).
Each end is moved outwards by an allowance for rounding.
"""

from __future__ import annotations

import math
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.bellman.settings import TUNING
from rgu_opt.checker.arithmetic import step_rounding
from rgu_opt.checker.steps import Envelope, Proved, RepairedKernel, Steps
from rgu_opt.linalg.components import ComponentOrder, components_of
from rgu_opt.linalg.undiscounted_chain import chain_of
from rgu_opt.model.criteria.discounted import Discounted
from rgu_opt.model.mdp import Kernel, Model
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.oracles.deterministic import DeterministicNature
from rgu_opt.oracles.nature import Multipliers, Nature
from rgu_opt.oracles.stage import NEGLIGIBLE, OUT_OF_REACH, Response, StageGame
from rgu_opt.policies.policy import nth_actions, rows_by_action
from rgu_opt.proofs.parts import WitnessedKernel
from rgu_opt.reductions.full_support import point_spare_entries
from rgu_opt.support.arrays import EPSILON, Floats, Ints, dot, frozen, normalised, spread, sums
from rgu_opt.support.clock import Clock, run_is_late
from rgu_opt.support.compiling.loops import compiled
from rgu_opt.support.compiling.primitives import unsigned
from rgu_opt.terms.function import Linear


class BellmanStep(NamedTuple):
    """What one step from some values shows."""

    low: float  # after `respond`: its kernel attains this. After `update`: no policy beats it
    high: float  # after `respond`: no kernel exceeds it. After `update`: see `exact_if_pure`
    roundoff: float  # the allowance for rounding that each end includes
    residual: Floats  # T v - v
    span: float
    size: float  # what a gap is relative to: the value, or the costs' range if that is less
    largest: float  # of the numbers in any state's step, which sets `roundoff`
    multipliers: Multipliers = None  # behind `high`


class Bellman:
    """The operators of one set on one model, with their working memory."""

    def __init__(self, nature: Nature, model: Model | None = None) -> None:
        """`model` is nature's own, under another criterion."""
        model, nature = model or nature.model, nature.as_rectangular()
        self.criterion = model.criterion
        self.nature, self.model = nature, model
        self.chain: Any = chain_of(model)
        self._relatives: dict[object, Bellman] = {}
        self._states = np.arange(model.state_count)
        self._successor = model.successor if model.support_complete else model.successor.copy()
        self._response = Response(
            nature.working_kernel(nature.center),
            np.zeros(model.row_count, dtype=bool),
            np.zeros(model.row_count),
            np.zeros(model.state_count),
            np.zeros(model.state_count),
        )
        self._lent = False  # True: the response's kernel was saved, and is copied before it changes
        self._updated: tuple[Linear, Floats] | None = None  # the last step, if it was an update
        # It covers the sweep's own rounding, and what the checker will charge for its step.
        self._rounding = 4 * step_rounding(model)
        self.deterministic = isinstance(nature, DeterministicNature)
        # The set that holds an update's kernel, if one is known.
        self._updating = nature.rows_alone if isinstance(nature, DeterministicNature) else nature

    def under(self, model: Model) -> Bellman:
        """For a goal of another criterion."""
        if model.criterion is self.criterion:
            return self
        if model.criterion not in self._relatives:
            self._relatives[model.criterion] = Bellman(self.nature, model)
        return self._relatives[model.criterion]

    def discounted(self, leak: float) -> Bellman:
        """On the same model, where each step ends the run with this chance."""
        if leak not in self._relatives:
            model = self.model.under(Discounted(1 - leak, self.model.initial))
            self._relatives[leak] = Bellman(self.nature, model)
        return self._relatives[leak]

    @cached_property
    def checker(self) -> Steps:
        """Its slower steps charge rounding state by state."""
        # A policy that is read from a result is normalised again, which moves its last digits.
        return Steps(self.model, self.nature.descriptions, with_margin=True)

    def witnessed(self, kernel: Kernel) -> WitnessedKernel:
        return WitnessedKernel(kernel, self.nature.all_witnesses(kernel.probability))

    def member(self, kernel: WitnessedKernel) -> RepairedKernel:
        return self.checker.member(*kernel)

    def bounding_kernels(
        self, cost: Linear, kernel: Kernel, values: Floats
    ) -> list[WitnessedKernel]:
        """An update's kernel as a proof holds it. Against pure actions, it joined several."""
        if (whole := self._updating) is not None:
            return [WitnessedKernel(kernel, whole.all_witnesses(kernel.probability))]
        kernels = []
        for pure in nth_actions(self.model):
            if run_is_late():
                return [self.witnessed(self.center)]
            self.respond(cost, pure, values)
            kernels.append(self.witnessed(self.saved_kernel()))
        return kernels

    def kernels_by_action(self, kernel: Kernel) -> list[WitnessedKernel]:
        """As `bounding_kernels`, but each stays as close to the given kernel as its set allows."""
        if (whole := self._updating) is not None:
            return [WitnessedKernel(kernel, whole.all_witnesses(kernel.probability))]
        nature, start, kernels = self.nature, self.model.row_start, []
        for pure in nth_actions(self.model):
            wanted = np.where(spread(pure > 0, start), kernel.probability, nature.center)
            kernels.append(self.witnessed(kernel._replace(probability=nature.project(wanted))))
        return kernels

    def joined(self, played: list[RepairedKernel]) -> Floats:
        return rows_by_action(self.model, [kernel.probability for kernel in played])

    def answers(self, cost: Linear, policy: Floats, values: Floats) -> list[Kernel]:
        """Nature's answers to every action, in the form of `bounding_kernels`."""
        if self._updating is None:
            policies = list(nth_actions(self.model))
        else:
            policies = [
                normalised(policy + (1.0 if self.deterministic else 1e-9), self.model.state_start)
            ]
        found = []
        for played in policies:
            stage = self._stage(cost.row, cost, values)
            (self._updating or self.nature).respond(
                stage, self._states, frozen(played), self._response
            )
            found.append(self.saved_kernel())
        return found

    @property
    def joins_rows(self) -> bool:
        """Whether one kernel can hold nature's answers to all actions."""
        return self._updating is not None

    def all_witnessed(self, kernels: list[Kernel]) -> list[WitnessedKernel]:
        nature = self._updating or self.nature
        return [
            WitnessedKernel(kernel, nature.all_witnesses(kernel.probability)) for kernel in kernels
        ]

    @cached_property
    def lower_bound_checker(self) -> Steps:
        return Steps(self.model, (self._updating or self.nature).descriptions)

    def checked_lower_bound(
        self,
        cost: Linear,
        kernels: list[WitnessedKernel],
        values: Floats,
        envelope: Envelope | None = None,
    ) -> Proved:
        checker = self.lower_bound_checker
        played = [checker.member(*kernel) for kernel in kernels]
        return checker.lower_bound(checker.cost(cost), played, values, self.deterministic, envelope)

    def multipliers(self, cost: Linear, policy: Floats, values: Floats) -> list[Floats]:
        """With which the checker bounds nature's response."""

        def gain() -> Floats:
            return self.checker.gains(self.checker.cost(cost), policy, values)

        return self.nature.all_multipliers(gain)

    def checked_upper_bound(
        self, cost: Linear, policy: Floats, values: Floats, envelope: Floats | None = None
    ) -> tuple[Proved, list[Floats], Envelope | None]:
        """With the multipliers that it took, for the values and for their envelope."""
        checker, multipliers, whole = self.checker, self.multipliers(cost, policy, values), None
        if envelope is not None:
            whole = Envelope(envelope, self.multipliers(Linear.flat(self.model), policy, envelope))
        proved = checker.upper_bound(checker.cost(cost), policy, values, multipliers, whole)
        return proved, multipliers, whole

    def worst_kernel(self, policy: Floats, gain: Floats) -> Floats:
        """For any gain per entry. The next step overwrites it."""
        nothing = Linear(self.model, np.zeros(self.model.row_count), gain)
        stage = self._stage(nothing.row, nothing, np.zeros(self.model.state_count))
        self.nature.respond(stage, self._states, frozen(policy), self._response)
        return self._response.kernel

    def stepped(self, upper: bool = False) -> Floats:
        """T v of the last step; with `upper`, a response's bound on it."""
        return (self._response.upper if upper else self._response.lower).copy()

    @cached_property
    def components(self) -> ComponentOrder:
        return components_of(self.model)

    def value_iteration(
        self, cost: Linear, clock: Clock
    ) -> tuple[Floats, tuple[Floats, Floats] | None]:
        """Gauss-Seidel sweeps from 0, later states first: the values, with the policy and kernel.

        Few are needed where runs seldom turn back. Elsewhere, a large model gets only values.
        """
        values, policy = np.zeros(self.model.state_count), np.empty(self.model.row_count)
        stage = self._stage(cost.row, cost, values)._replace(feedback=self.criterion.discount)
        moved = math.inf
        for sweep in range(TUNING.most_value_sweeps):
            self.nature.update(stage, self.components.order, 0.0, policy, self._response)
            before, values = values, self.stepped()
            last, moved = moved, float(np.abs(values - before).sum())
            slow = sweep >= TUNING.least_value_sweeps and moved > TUNING.progress * last
            if slow and self.model.state_count >= TUNING.components_from_states:
                return values, None
            if clock.expired or np.allclose(before, values, TUNING.value_sweeps_accuracy, 0):
                break
        return values, (policy, self.saved_kernel().probability)

    def backward_induction(self, cost: Linear, policy: Floats | None, clock: Clock) -> Floats:
        """Of a model in layers: the policy's values, or else the optimal ones."""
        assert self.criterion.layers is not None
        values, chosen = np.zeros(self.model.state_count), np.empty(self.model.row_count)
        stage = self._stage(cost.row if policy is None else cost.row_cost(policy), cost, values)
        for first, last in reversed(list(pairwise(self.criterion.layers[:-1].tolist()))):
            states = self._states[first:last]
            if policy is None:
                self.nature.update(stage, states, float(cost.entropy), chosen, self._response)
            else:
                self.nature.respond(stage, states, frozen(policy), self._response)
            values[first:last] = self._response.lower[first:last]
            stage.future[first:last] = self.criterion.discount * values[first:last]
            if clock.expired and run_is_late():
                break
        return values

    @property
    def kernel(self) -> Kernel:
        """Of the last step. The next one overwrites it."""
        return Kernel(self._response.kernel, self._successor)

    def saved_kernel(self) -> Kernel:
        successor = self._successor if self.model.support_complete else self._successor.copy()
        self._lent = True
        return Kernel(self._response.kernel, successor)

    @property
    def center(self) -> Kernel:
        return Kernel(self.nature.center, self.model.successor)

    def respond(self, cost: Linear, policy: Floats, values: Floats) -> BellmanStep:
        """Nature's best response to a policy."""
        row_cost = cost.row_cost(policy)
        stage = self._stage(row_cost, cost, values)
        multipliers = self.nature.respond(stage, self._states, frozen(policy), self._response)
        played = float(sums(policy * np.abs(row_cost), self.model.state_start).max())
        played += abs(cost.entropy) * (1 + math.log(self.model.most_actions))
        return self._step(cost, values, self._response.upper, played)._replace(
            multipliers=multipliers
        )

    def worst_values(self, cost: Linear, policy: Floats, values: Floats, states: Ints) -> Floats:
        """Bounds on T v in these states alone, before rounding."""
        stage = self._stage(cost.row_cost(policy), cost, values)
        self.nature.respond(stage, states, frozen(policy), self._response)
        return self._response.upper[states]

    def update(self, cost: Linear, policy: Floats, values: Floats) -> BellmanStep:
        """The minimax step. Writes its policy."""
        last, stage = self._updated, self._stage(cost.row, cost, values)
        size = float(np.abs(stage.future).max()) + cost.largest_entry_cost
        stage = stage._replace(widest=float(np.ptp(stage.future)) + 2 * cost.largest_entry_cost)
        if last is not None and last[0] is cost and self.model.support_complete:
            change = stage.future - last[1]
            error = 2 * self._rounding * (size + float(np.abs(change).max()))
            reach = cost.entropy * (OUT_OF_REACH + math.log(self.model.most_actions))
            lead = (
                float(np.ptp(change))
                + reach
                + 1e3 * (error + EPSILON * float(np.abs(self._response.lower).max()))
            )
            stage = stage._replace(rise=float(change.min()) - error, safe_lead=lead)
        self.nature.update(stage, self._states, float(cost.entropy), policy, self._response)
        self._updated = cost, stage.future
        # A row far above the best one cannot change the minimum by its rounding.
        entropy = cost.entropy * (1 + math.log(self.model.most_actions))
        played = float(np.abs(self._response.lower).max()) + entropy
        return self._step(cost, values, self._response.lower, played)

    def advance(self, policy: Floats, values: Floats, residual: Floats, target: float) -> Floats:
        """The values of the policy under the last step's kernel, up to a constant."""
        self.chain.load(policy, self.kernel, values + residual)
        values = values + self.chain.correction(residual, target)
        return values - (values.max() + values.min()) / 2 * self.criterion.shifts

    def spreads(self, values: Floats) -> Floats:
        """Per state: the range of the values over all its successors."""
        found = np.empty(len(values))
        _spreads(self.model.entry_start, self.model.successor, values, found)
        return found

    def update_some(
        self, cost: Linear, policy: Floats, values: Floats, change: Floats, states: Ints
    ) -> Floats:
        """T v - v after `advance` has made this change. Other states keep their choices."""
        stage = self._stage(cost.row, cost, values)
        self._response.lower[:] += self.chain.future(change)
        self.nature.update(stage, states, float(cost.entropy), policy, self._response)
        return self._response.lower - values

    def drift(self, cost: Linear, policy: Floats, values: Floats) -> float:
        """The residual that `advance` left, which is about the same in every state."""
        paid = dot(policy, cost.row_cost(policy) + cost.expected_entry_cost(self.kernel))
        return float(paid / len(values) + np.mean(self.chain.future(values) - values))

    def gauss_seidel(
        self,
        cost: Linear,
        policy: Floats | None,
        values: Floats,
        drift: float,
        sweeps: int,
        clock: Clock,
    ) -> Floats:
        """Gauss-Seidel sweeps to and fro: of `respond` if there is a policy, else of `update`.

        On a slow chain, policy iteration alone spreads a better choice by one state per
        linear solve. `drift` is the constant residual of `values`, which are only relative.
        """
        nature, discount = self.nature, self.criterion.discount
        # Sweeps read every action, and a factorisation only those played.
        sweeps = (
            sweeps if policy is not None else int(sweeps * min(4 * self.chain.density, 1) * 1.2)
        )
        if not nature.compiled or sweeps < TUNING.least_sweeps:
            return values
        stage = self._stage(cost.row if policy is None else cost.row_cost(policy), cost, values)
        stage = stage._replace(feedback=discount, drift=float(drift))
        response = self._response
        orders, chosen = (self._states, self._states[::-1].copy()), np.empty(len(cost.row))
        for sweep in range(sweeps):
            if policy is None:
                nature.update(stage, orders[sweep % 2], float(cost.entropy), chosen, response)
            else:
                nature.respond(stage, orders[sweep % 2], frozen(policy), response)
            if clock.expired:
                break
        return response.lower - (response.lower.max() + response.lower.min()) / 2

    def occupancy(self, policy: Floats, kernel: Kernel) -> Occupancy:
        return self.chain.occupancy(policy, kernel)

    def values(self, cost: Linear, policy: Floats, kernel: Kernel) -> Floats:
        """Roughly, and up to a constant."""
        paid = cost.row_cost(policy) + cost.expected_entry_cost(kernel)
        paid = sums(policy * paid, self.model.state_start)
        self.chain.load(policy, kernel)
        return self.chain.correction(paid, TUNING.kernel_accuracy * float(np.ptp(paid)))

    def action_values(self, cost: Linear, kernel: Kernel, values: Floats) -> Floats:
        """Per row, without entropy."""
        ahead = (self.criterion.carry * values)[kernel.successor]
        future = sums(kernel.probability * ahead, self.model.row_start)
        return cost.row + cost.expected_entry_cost(kernel) + future

    def _stage(self, row_cost: Floats, cost: Linear, values: Floats) -> StageGame:
        model, self._updated = self.model, None
        if self._lent:
            self._response, self._lent = (
                self._response._replace(kernel=self.nature.working_kernel(self._response.kernel)),
                False,
            )
        if not model.support_complete:
            point_spare_entries(model, self._successor, values)
        fixed = model.state_start, model.row_start, frozen(self._successor), self.nature.center
        return StageGame(*fixed, row_cost, cost.entry, self.criterion.carry * values)

    def _step(self, cost: Linear, values: Floats, upper: Floats, row_size: float) -> BellmanStep:
        model, lower = self.model, self._response.lower
        residual = lower - values
        least, most = float(residual.min()), float(residual.max())
        moving = float(np.abs(values).max()) + cost.largest_entry_cost
        roundoff = self._rounding * (moving + row_size) + self.nature.precision * moving
        roundoff += self._rounding / 4 * abs(
            cost.constant
        ) + 2 * NEGLIGIBLE * model.most_actions * (moving + row_size > 0)
        low = self.criterion.bound(lower, least)
        high = self.criterion.bound(upper, (upper - values).max())
        low, high = low + cost.constant - roundoff, float(high) + cost.constant + roundoff
        size = min(max(abs(low), abs(high)), float(np.ptp(cost.feature_bounds())))
        return BellmanStep(low, high, roundoff, residual, most - least, size, moving + row_size)


@compiled(seconds=0.4, per_unit=1e-6)
def _spreads(start: Ints, successor: Ints, values: Floats, found: Floats) -> None:
    for state in range(len(found)):
        low, high = math.inf, -math.inf
        for entry in range(start[state], start[state + 1]):
            value = values[unsigned(successor[unsigned(entry)])]
            low, high = min(low, value), max(high, value)
        found[state] = high - low
