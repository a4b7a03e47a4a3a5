"""The bound on all policies, with any memory. See docs/adaptive.md.

Let V(s, w) be the least weighted sum of the goals' worst cases from state s. It is concave and
homogeneous in the weights w. If nature answers goal k with the kernel p_k, then the weights
w_k p_k(t | a) arrive in state t. Split them into a sum of multiples of the weights of t's nodes.
Any kernels and any split make an ordinary MDP on the nodes, whose values lie below V. So for any
prices m,

    sum of m_k * goal k  >=  that MDP's optimum, from the split of m times the start.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.checker.arithmetic import Arithmetic, double
from rgu_opt.checker.batch import OrdinarySteps
from rgu_opt.checker.controller import read_kernel
from rgu_opt.checker.criteria import FlowData
from rgu_opt.checker.fields import Field, Rejected, Uncheckable
from rgu_opt.checker.steps import RepairedKernel, Steps
from rgu_opt.model.criteria.total import Total
from rgu_opt.policies.adaptive import MOST_NODE_ENTRIES
from rgu_opt.policies.controller import Nodes
from rgu_opt.policies.moves import Moves
from rgu_opt.problem.instance import Instance
from rgu_opt.problem.memory import linear_pieces, nature_on_nodes
from rgu_opt.support.arrays import EPSILON, Floats, Ints, added_up, offsets, sums

# (weights, guides, offsets of the states into those, states, masses) -> nodes and their multiples.
SplitOffer = Callable[[Floats, Floats, Ints, Ints, Floats], tuple[Ints, Floats]]


class WeightGrid(NamedTuple):
    """A state's first nodes have all their weight on one piece each."""

    nodes: Nodes
    weights: Floats  # (nodes, pieces)
    guides: Floats  # per node: about its value. They only steer the splits
    units: Floats  # per piece: a power of 2, by which it is divided


class Split(NamedTuple):
    """The nodes to which the weights that arrive in a state are passed on, and their chances."""

    target: Ints  # (arrivals, 2 * pieces)
    chance: Any
    size: Any


class WeightedProcess:
    """The ordinary MDP on the nodes, whose optimum bounds all policies with memory."""

    def __init__(
        self,
        instance: Instance,
        grid: WeightGrid,
        kernels: Sequence[RepairedKernel],
        exact: bool,
        offer: SplitOffer,
    ) -> None:
        self._instance, self._grid, self._offer, nodes = instance, grid, offer, grid.nodes
        self._arithmetic = arithmetic = Arithmetic(instance.model, exact)
        self._pieces, count = linear_pieces(instance), len(linear_pieces(instance))
        arithmetic.rate = 4 * (arithmetic.rate + 2 * count * EPSILON)
        self._flows = [FlowData(instance.goals[goal].model, arithmetic) for goal, _ in self._pieces]
        self._mixed = not instance.has_one_criterion  # then each discount is a chance of stopping
        weights = arithmetic.convert(grid.weights)
        self._weights = weights / weights.sum(axis=1, keepdims=True)
        masses, sizes, stops = list[Any](), list[Any](), 0
        self.costs: Any = 0
        for place, ((_, linear), kernel, flow) in enumerate(
            zip(self._pieces, kernels, self._flows, strict=True)
        ):
            weight = np.repeat(self._weights[:, place], np.diff(nodes.entry_start))
            if exact and np.any(kernel.doubt):
                raise Uncheckable("a set in conic form, in exact arithmetic")
            size = kernel.size + (0 if exact else 4 * kernel.doubt / arithmetic.rate)
            mass, size = (self._by_move(weight * amounts) for amounts in (kernel.probability, size))
            carry = flow.carry[nodes.successor] if self._mixed else 1
            masses, sizes, stops = (
                [*masses, mass * carry],
                [*sizes, size * carry],
                stops + np.array([mass, size]) * (1 - carry),
            )
            self.costs = self.costs + self._row_costs(place, linear, kernel)
        self.split = self._split(nodes.successor, np.array(masses).T, np.array(sizes).T)
        self._stops: Any = stops

    def _by_move(self, by_entry: Any) -> Any:
        nodes = self._grid.nodes
        return (
            added_up(nodes.entry_move, by_entry, len(nodes.move))
            if self._arithmetic.exact
            else nodes.by_move(by_entry)
        )

    def _row_costs(self, place: int, linear: Any, kernel: RepairedKernel) -> Any:
        """Rounded down."""
        nodes, convert = self._grid.nodes, self._arithmetic.convert
        costs = convert(linear.row)[nodes.origin.rows]
        size = np.abs(costs)
        if len(linear.entry):
            paid, start = convert(linear.entry)[nodes.origin.entries], nodes.origin.row_start
            costs = costs + sums(kernel.probability * paid - kernel.doubt * np.abs(paid), start)
            size = size + sums(kernel.size * np.abs(paid), start)
        weight = np.repeat(self._weights[:, place], np.diff(nodes.row_start))
        return weight * (costs - self._arithmetic.error(size)) / convert(self._grid.units[place])

    def _split(self, state: Ints, masses: Any, sizes: Any) -> Split:
        """What the offered multiples leave of each mass goes to the node of that piece alone."""
        (nodes, weights, guides, _), arithmetic = self._grid, self._arithmetic
        sure = np.maximum(masses - arithmetic.error(sizes), 0)
        target, shares = self._offer(
            double(self._weights), guides, nodes.start, state, double(sure)
        )
        if not (
            np.isfinite(shares).all()
            and (shares >= 0).all()
            and (nodes.state[target] == state[:, None]).all()
        ):
            raise Rejected("a split leads to another state")
        shares = arithmetic.convert(shares)
        used = sum(
            shares[:, [slot]] * self._weights[target[:, slot]] for slot in range(weights.shape[1])
        )
        factor = (np.where(used > sure, sure, 1) / np.where(used > sure, used, 1)).min(
            axis=1, keepdims=True
        )
        shares, left = shares * factor, np.maximum(masses - used * factor, 0)
        alone = nodes.start[state, None] + np.arange(weights.shape[1])
        return Split(np.c_[target, alone], np.c_[shares, left], np.c_[shares, sizes])

    def start(self, prices: Any) -> tuple[Split, Any]:
        """The nodes that each state of the start begins in, and their total mass."""
        flows, states = self._flows, np.flatnonzero(self._instance.model.initial)
        masses = np.array(
            [(flow.source if self._mixed else flow.initial)[states] for flow in flows]
        ).T
        masses = masses * prices * self._arithmetic.convert(self._grid.units)
        return self._split(states, masses, masses), masses.sum()

    def steps(self, prices: Any, least: float = 0.0) -> OrdinarySteps:
        """Chances up to `least` are dropped, which suits a search but no proof."""
        nodes, (target, chance, size), model = self._grid.nodes, self.split, self._instance.model
        first, count = self.start(prices)[0], len(nodes) + self._mixed
        initial = added_up(first.target.ravel(), first.chance.ravel(), count)
        initial = initial / (initial.sum() or 1) if initial.any() else initial + 1
        criterion = model.criterion.on_copies(nodes.state, double(initial))
        if self._mixed:
            criterion = Total(double(initial), np.arange(count) < len(nodes))
            target = np.c_[target, np.full(len(target), len(nodes))]
            chance, size = np.c_[chance, self._stops[0]], np.c_[size, self._stops[1]]
        kept = chance > least if least else size > 0
        row_start, state_start = offsets(kept.sum(axis=1))[nodes.row_moves], nodes.row_start
        target, chance, size = target[kept], chance[kept], size[kept]
        if self._mixed:
            one = self._arithmetic.convert(np.ones(1))
            target, chance, size = np.r_[target, len(nodes)], np.r_[chance, one], np.r_[size, one]
            row_start, state_start = (
                np.r_[start, start[-1] + 1] for start in (row_start, state_start)
            )
        product = Moves(state_start, row_start, target, chance).as_model(
            model, double(chance), criterion
        )
        steps = OrdinarySteps(
            product,
            chance,
            size,
            self._arithmetic.exact,
            self._arithmetic.rate + (product.longest_row + 8) * EPSILON,
        )
        steps.restart(initial)
        return steps

    @property
    def paid(self) -> Any:
        """Per row of `steps`."""
        return np.r_[self.costs, self.costs[:1] * 0] if self._mixed else self.costs

    def bound(
        self, prices: Floats, values: Floats, envelope: Floats | None, limits: Instance
    ) -> Any:
        """With no price on the objective: infinite if no policy meets the `limits`."""
        convert, error, goals = self._arithmetic.convert, self._arithmetic.error, limits.goals
        if not ((prices >= 0).all() and prices.any()):
            raise Rejected("the prices must be 0 or more, and not all 0")
        prices, (first, mass) = convert(prices), self.start(convert(prices))
        least = self.steps(prices).lower_bound(self.paid, values, envelope).bound
        if least == -math.inf:
            return least
        # The start's chances are right to a rounding of their sizes.
        ends = np.abs(convert(values if envelope is None else np.abs(values) + np.abs(envelope)))
        weight = (
            1
            if self._mixed or not goals[0].model.criterion.contracts
            else 1 - self._flows[0].later_mass
        )
        doubt = 4 * error(weight * (first.size * ends[first.target]).sum() + mass * abs(least))
        shifts = convert(
            [[cost.constant, -goals[goal].allowed * (goal > 0)] for goal, cost in self._pieces]
        )
        terms = prices[:, None] * shifts
        total = mass * least - doubt + terms.sum() - error(np.abs(terms).sum())
        scale = prices[[goal == 0 for goal, _ in self._pieces]].sum()
        if not total == total or 0 < scale < 1e-100:
            raise Rejected("a number overflows")
        return (
            (total - error(abs(total))) / scale
            if scale > 0
            else math.inf
            if total > 0
            else -math.inf
        )


def node_steps(instance: Instance, nature: Any, exact: bool) -> list[Steps]:
    """Return, for each piece, the steps that move its kernel on the nodes into the set."""
    product, found = nature.model, dict[Any, Steps]()
    for goal in instance.goals:
        criterion = goal.model.criterion.on_copies(product.origin.state, product.initial)
        found[goal.model] = found.get(goal.model) or Steps(
            product.under(criterion), nature.descriptions, exact
        )
    return [found[instance.goals[goal].model] for goal, _ in linear_pieces(instance)]


def bounded_with_memory(
    instance: Instance, proof: Field, exact: bool, offer: SplitOffer
) -> tuple[Any, float]:
    """Return the bound on all policies, and the size of its values in the objective's units."""
    model, count = instance.model, len(linear_pieces(instance))
    if not (count and instance.rectangular and model.support_complete):
        raise Rejected("this kind of proof needs linear goals, and every successor listed")
    counts = proof["counts"].indices(2**20, model.state_count)
    if counts.min() < count or counts @ np.diff(model.entry_start) * count > MOST_NODE_ENTRIES:
        proof["counts"].malformed("a node for each piece, and within the limit of size")
    nodes, units = Nodes(model, counts), proof["units"].numbers(count)
    weights = proof["weights"].unpacked(len(nodes), count).copy()
    weights[nodes.start[:-1, None] + np.arange(count)] = np.eye(count)
    if (
        weights.min() < 0
        or weights.sum(axis=1).min() < 0.5
        or (np.frexp(units)[0] != 0.5).any()
        or np.abs(np.log2(units)).max() > 400
    ):
        raise Rejected("weights must be shares, and units powers of 2")
    pairs = zip(
        node_steps(instance, nature_on_nodes(instance, nodes), exact),
        proof["kernels"].items(count),
        strict=True,
    )
    grid = WeightGrid(nodes, weights, proof["guides"].unpacked(len(nodes)), units)
    process = WeightedProcess(instance, grid, [read_kernel(*pair) for pair in pairs], exact, offer)
    size = len(nodes) + (not instance.has_one_criterion)
    values, envelope = proof["values"].unpacked(size), proof.get("envelope")
    prices = proof["prices"].numbers(count)
    found = process.bound(
        prices, values, None if envelope is None else envelope.unpacked(size), instance
    )
    return found, float(np.abs(values).max() * (prices @ units))
