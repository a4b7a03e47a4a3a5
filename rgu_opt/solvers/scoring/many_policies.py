"""The worst cases of many policies at once, without proofs.

Each policy has its own copy of the model, so that one sweep of the set answers them all. Nature's
policy iteration alternates such a sweep with the linear solves of all the chains.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rgu_opt.bellman.operator import Bellman
from rgu_opt.linalg.factors import factorise
from rgu_opt.model.mdp import Kernel
from rgu_opt.model.occupancy import Occupancy
from rgu_opt.oracles.models import ModelsNature
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.instance import Instance
from rgu_opt.sets.copies import nature_on_copies
from rgu_opt.solvers.scoring.settings import TUNING
from rgu_opt.support.arrays import Floats
from rgu_opt.terms.function import Function, Linear

_LEAST_CHANCE = 1e-12  # of an action, so that nature answers those that are not played too


class WorstCases(NamedTuple):
    """Each array has a line per policy. For a curved goal the values are its tangent's."""

    levels: Floats
    values: Floats  # by state
    action_values: Floats  # by row
    gradients: Floats  # by row
    kernels: Floats  # by entry


class _Costs(NamedTuple):
    row: Floats  # with the policy's entropy
    entry: Floats
    entropy: Any
    constant: Any


class ManyPolicies:
    """For a discount or a horizon, under a rectangular set or `Models`."""

    def __init__(self, instance: Instance) -> None:
        self._instance, model = instance, instance.model
        self._model, self._source = model, model.criterion.source()
        self._carry = np.broadcast_to(model.criterion.carry, model.state_count)[model.successor]
        self._is_dense = model.state_count <= TUNING.most_dense_states
        entries, cells = np.arange(model.entry_count), model.entry_state * model.state_count
        shape = model.entry_count, model.state_count**2
        if self._is_dense:
            self._to_cells = sparse.csr_array(
                (self._carry, (entries, cells + model.successor)), shape
            )
        size = max(model.entry_count, model.state_count**2 * self._is_dense)
        if self._is_dense and (names := instance.model_names) is not None:
            size = max(size, model.state_count**2 * len(names))
        self.batch_size = max(TUNING.numbers_at_once // size, 1)
        self._on_copies = lru_cache(4)(self._copies)

    def _copies(self, count: int) -> Bellman:
        model = self._instance.nature.model
        states = np.tile(np.arange(model.state_count), count)
        return Bellman(nature_on_copies(self._instance.specification.ambiguity, model, states))

    def _solved(self, policies: Floats, kernels: Floats, sides: Floats, backwards: bool) -> Floats:
        """The values of these payments; or, not `backwards`, the visits from these sources."""
        model, count = self._model, self._model.state_count
        flows = policies[:, model.entry_row] * kernels
        if self._is_dense:
            systems = np.eye(count) - (flows @ self._to_cells).reshape(-1, count, count)
            systems = systems if backwards else systems.transpose(0, 2, 1)
            return np.linalg.solve(systems, sides[..., None])[..., 0]
        first = count * np.arange(len(flows))[:, None]
        ends = [
            (first + ends_of_moves).ravel()
            for ends_of_moves in (model.entry_state, model.successor)
        ]
        shape, ends = (sides.size,) * 2, ends if backwards else ends[::-1]
        moves = sparse.csr_array(((flows * self._carry).ravel(), tuple(ends)), shape)
        return factorise(moves).solve(sides.ravel()).reshape(sides.shape)

    def _visits(self, policies: Floats, kernels: Floats) -> Floats:
        sources = np.tile(self._source, (len(policies), 1))
        return np.maximum(self._solved(policies, kernels, sources, False), 0.0)

    def _rows(self, costs: _Costs, kernels: Floats, values: Floats) -> Floats:
        ahead = costs.entry + self._carry * values[:, self._model.successor]
        return costs.row + np.add.reduceat(kernels * ahead, self._model.row_start[:-1], axis=1)

    def _values(self, costs: _Costs, policies: Floats, kernels: Floats) -> Floats:
        paid = costs.row + np.add.reduceat(
            kernels * costs.entry, self._model.row_start[:-1], axis=1
        )
        paid = np.add.reduceat(policies * paid, self._model.state_start[:-1], axis=1)
        return self._solved(policies, kernels, paid, True)

    def _costs(self, linears: list[Linear], policies: Floats) -> _Costs:
        """There is one for all policies, or one for each."""
        entropy, constant = np.array([(linear.entropy, linear.constant) for linear in linears]).T
        row = np.array([linear.row for linear in linears])
        if entropy.any():
            row = row + entropy[:, None] * np.log(np.maximum(policies, _LEAST_CHANCE))
        nothing = np.zeros(self._model.entry_count)
        entry = np.array([linear.entry if len(linear.entry) else nothing for linear in linears])
        return _Costs(row, entry, entropy[:, None], constant)

    def _worst_kernels(
        self, costs: _Costs, policies: Floats, kernels: Floats
    ) -> tuple[Floats, Floats]:
        """They come with their values."""
        values, played = self._values(costs, policies, kernels), np.maximum(policies, _LEAST_CHANCE)
        for _ in range(TUNING.most_ascent_steps):
            gains = costs.entry + self._carry * values[:, self._model.successor]
            found = self._on_copies(len(policies)).worst_kernel(played.ravel(), gains.ravel())
            if np.array_equal(found := found.reshape(kernels.shape), kernels):
                break
            before, values = values, self._values(costs, policies, kernels := found.copy())
            if ((values - before).max(axis=1) <= 1e-10 * np.abs(values).max(axis=1)).all():
                break
        return kernels, values

    def _of_case(self, case: Function, policies: Floats, kernel: Floats, moves: bool) -> WorstCases:
        """If nature `moves`, a curved case ascends from this kernel by its tangents."""
        model, kernels = (
            self._model,
            np.broadcast_to(kernel, (len(policies), kernel.shape[-1])).copy(),
        )
        levels = np.full(len(policies), -np.inf)
        for turn in reversed(range(TUNING.most_ascent_steps)):
            if (linear := case.as_linear()) is not None:
                costs = self._costs([linear], policies)
            else:
                lines = zip(policies, kernels, self._visits(policies, kernels), strict=True)
                points = [Occupancy(model, p, Kernel(k, model.successor), x) for p, k, x in lines]
                costs = self._costs([case.tangent_at(point) for point in points], policies)
                before, levels = levels, np.array([case.value(point) for point in points])
                moves = moves and bool(turn and (levels - before > 1e-11 * np.abs(levels)).any())
            if not moves:
                values = self._values(costs, policies, kernels)
                break
            kernels, values = self._worst_kernels(costs, policies, kernels)
            if linear is not None:
                break
        levels = levels if linear is None else values @ self._source + costs.constant
        rows = self._rows(costs, kernels, values)
        gradients = self._visits(policies, kernels)[:, model.row_state] * (rows + costs.entropy)
        return WorstCases(levels, values, rows, gradients, kernels)

    def _highest(self, goal: Goal, policies: Floats, kernel: Floats, moves: bool) -> WorstCases:
        first, *others = (
            self._of_case(function, policies, kernel, moves) for function in goal.function.cases()
        )
        for other in others:
            is_higher = other.levels > first.levels
            for kept, rival in zip(first, other, strict=True):
                kept[is_higher] = rival[is_higher]
        return first

    def worst_cases(self, goal: Goal, policies: Floats) -> WorstCases:
        """`policies` is (at most `batch_size`, rows)."""
        nature = self._instance.nature
        if not isinstance(nature, ModelsNature):
            return self._highest(goal, policies, nature.center, not self._instance.unambiguous)
        kernels = [nature.probabilities(place) for place in range(len(nature.names))]
        if goal.risk.weights is None and (linear := goal.function.as_linear()) is not None:
            return self._in_the_worst_model(linear, policies, np.array(kernels))
        each = [self._highest(goal, policies, kernel, False) for kernel in kernels]
        levels = np.array([cases.levels for cases in each]).T
        weights = np.array([goal.risk.worst_weights(level) for level in levels]).T
        parts = zip(*each, strict=True)
        return WorstCases(*(np.einsum("kn,kn...->n...", weights, np.array(part)) for part in parts))

    def _in_the_worst_model(self, linear: Linear, policies: Floats, kernels: Floats) -> WorstCases:
        costs = self._costs([linear], policies)
        if self._is_dense:
            levels = self._dense_levels(costs, policies, kernels)
        else:
            levels = np.array(
                [self._values(costs, policies, kernel[None]) @ self._source for kernel in kernels]
            ).T
        return self._of_case(linear, policies, kernels[np.argmax(levels, axis=1)], False)

    def _dense_levels(self, costs: _Costs, policies: Floats, kernels: Floats) -> Floats:
        """(policies, models). One product for each state gives its rows in all the chains."""
        model, count = self._model, self._model.state_count
        moves = np.zeros((model.row_count, count, len(kernels)))
        np.add.at(moves, (model.entry_row, model.successor), (self._carry * kernels).T)
        moves = moves.transpose(0, 2, 1)
        by_entry = np.add.reduceat(kernels * costs.entry[0], model.row_start[:-1], axis=1).T
        chains = np.empty((len(policies), len(kernels), count, count))
        paid = np.empty((len(policies), len(kernels), count))
        for state, rows in enumerate(map(slice, model.state_start[:-1], model.state_start[1:])):
            played = policies[:, rows]
            leaving = played @ -moves[rows].reshape(played.shape[1], -1)
            chains[:, :, state] = leaving.reshape(-1, len(kernels), count)
            chains[:, :, state, state] += 1
            by_row = (played * costs.row[:, rows]).sum(axis=1, keepdims=True)
            paid[:, :, state] = by_row + played @ by_entry[rows]
        return np.linalg.solve(chains, paid[..., None])[..., 0] @ self._source
