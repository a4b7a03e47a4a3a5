"""The graph on which runs move: the model's states, or the memories that a given policy reaches."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rgu_opt.model.mdp import Model
from rgu_opt.policies.memories import Memories
from rgu_opt.problem.tails.timeline import Step, Timeline
from rgu_opt.support.arrays import Floats, Ints, distinct, normalised, offsets, owners, runs, spread
from rgu_opt.support.digraph import reached_from
from rgu_opt.support.errors import InputError

MOST_MOVES = 200_000_000
ENDED = -1


class Layer(NamedTuple):
    """The nodes of one step. Each has choices, which are rows of its state."""

    state: Ints
    start: Ints  # offsets into the choices
    row: Ints
    share: Floats  # per choice. It is empty if the policy is free to choose
    first: Ints  # per choice: where its entries begin in `successor`
    successor: Ints  # a node of the next step, or `ENDED`

    def of_nodes(self, nodes: Ints) -> Layer:
        """With these nodes, which may repeat. The successors stay as they are."""
        counts = self.start[nodes + 1] - self.start[nodes]
        moves = runs(self.start[nodes], counts)
        share = self.share[moves] if len(self.share) else self.share
        return Layer(
            self.state[nodes],
            offsets(counts),
            self.row[moves],
            share,
            self.first[moves],
            self.successor,
        )

    def moves(self, stage: Model) -> tuple[Ints, Ints, Ints]:
        """Each choice's offset into its moves, and each move's entry and next node."""
        counts = stage.row_start[self.row + 1] - stage.row_start[self.row]
        entries = runs(stage.row_start[self.row], counts)
        return offsets(counts), entries, self.successor[runs(self.first, counts)]


class RunGraph(NamedTuple):
    """A layer for each step of a timeline. A run starts in one of the first layer's `roots`."""

    layers: list[Layer]
    roots: Ints
    weights: Floats
    memories: list[Ints] | None = None  # per layer: each node's memory, under a given policy


def free_product(timeline: Timeline) -> RunGraph:
    """Return the graph of all policies, whose nodes are the states."""
    first = timeline.steps[0].stage
    starts = timeline.initial > 0

    def states_of(step: Step) -> Ints:
        stage = step.stage
        if timeline.is_endless:  # a state that no run reaches may have an infinite total
            live = timeline.goes_on(step)
            return np.flatnonzero(
                reached_from(starts, stage.entry_state[live], stage.successor[live])
            )
        every = stage.substep is None or step.substep is None
        return np.flatnonzero(every | (stage.substep == step.substep) | np.zeros_like(starts))

    def layer(step: Step, following: Step) -> Layer:
        stage, states = step.stage, states_of(step)
        node = np.full(first.state_count, ENDED, dtype=np.int32)
        later = states_of(following)
        node[later] = np.arange(len(later))
        counts = np.diff(stage.state_start)[states]
        rows = runs(stage.state_start[states], counts)
        successor = np.where(timeline.goes_on(step), node[stage.successor], np.int32(ENDED))
        begins = stage.row_start[rows].astype(np.int64)
        return Layer(states, offsets(counts), rows, np.empty(0), begins, successor)

    pairs = [(step, timeline.steps[timeline.after(now)]) for now, step in enumerate(timeline.steps)]
    made = {pair: layer(*pair) for pair in dict.fromkeys(pairs)}
    layers, states = [made[pair] for pair in pairs], np.flatnonzero(starts)
    return RunGraph(layers, np.searchsorted(layers[0].state, states), timeline.initial[states])


def policy_product(timeline: Timeline, policy: Memories) -> RunGraph:
    """Return the graph of the memories that a policy can reach from its `first` ones."""
    stage = timeline.steps[0].stage
    weights = policy.first * timeline.initial[policy.key % stage.state_count]
    roots, costs = np.flatnonzero(weights), dict[Model, Floats]()

    def layer_of(step: Step, memories: Ints) -> Layer:
        """Its successors are memories still, and below `ENDED` where the policy has none."""
        stage, (choices, start) = step.stage, policy.choices_of(memories)
        if stage not in costs:
            costs.clear()
            costs[stage] = policy.total.costs(stage, False, 1)
        rows = policy.row[choices]
        begins = offsets(counts := stage.row_start[rows + 1] - stage.row_start[rows])
        entries = runs(stage.row_start[rows], counts)
        live = np.flatnonzero(timeline.goes_on(step)[entries])
        before, entries = spread(memories, begins[start])[live], entries[live]
        found = policy.following(stage, before, costs[stage][entries], stage.successor[entries])
        successor = np.full(begins[-1], ENDED, dtype=np.int32)
        successor[live] = np.where(found < 0, ENDED - 1 - stage.successor[entries], found)
        share = normalised(policy.share[choices], start) if len(memories) else np.empty(0)
        state = policy.key[memories] % stage.state_count
        return Layer(state, start, rows, share, begins[:-1], successor)

    memories, layers, size = [roots], [], 0
    if timeline.loops:
        whole = layer_of(timeline.steps[0], np.arange(len(policy.key)))
        origin = owners(np.r_[whole.first, len(whole.successor)][whole.start])
        live = whole.successor >= 0
        memories = [np.flatnonzero(reached_from(weights > 0, origin[live], whole.successor[live]))]
    for step in timeline.steps:
        layer = layer_of(step, memories[-1])
        if (lacking := ENDED - 1 - int(layer.successor.min(initial=0))) >= 0:
            raise InputError(
                f"the policy has no action for state {stage.states[lacking]!r}. Give it one."
            )
        if (size := size + len(layer.successor)) > MOST_MOVES:
            raise InputError(
                f"the policy's memories have over {MOST_MOVES:,} moves in all, which is the limit. "
                "Shorten the horizon, or simulate."
            )
        live = layer.successor >= 0
        if timeline.loops:
            layer.successor[live] = np.searchsorted(memories[0], layer.successor[live])
        else:
            reached, layer.successor[live] = distinct(layer.successor[live].astype(np.int64))
            memories.append(reached)
        layers.append(layer)
    places = np.searchsorted(memories[0], roots)
    return RunGraph(layers, places, weights[roots], memories[: len(layers)])
