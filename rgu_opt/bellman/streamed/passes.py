"""A pass takes one Bellman step in every state: on this machine's threads, or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rgu_opt.bellman.streamed.block_step import (
    BlockStep,
    PlayedRows,
    StepRequest,
    add_expectations,
    mark_arrivals,
    step_blocks,
)
from rgu_opt.model.streamed import StreamedModel
from rgu_opt.policies.streamed import Decisions
from rgu_opt.support.arrays import Floats, frozen
from rgu_opt.support.clock import Clock
from rgu_opt.support.errors import InputError
from rgu_opt.support.threads import on_each, on_threads, shares

_BYTES_PER_TASK = 4_000_000  # Dask warns of larger ones


class OutOfTime(Exception):
    """The clock expired within a pass, which is then worth nothing."""


class PolicyChain:
    """The chain of whole periods under the rows and the kernel of one pass."""

    def __init__(self, whole: StreamedModel, steps: list[list[PlayedRows]]) -> None:
        """A substep keeps only the states to which the policy leads."""
        self._whole, self._steps = whole, steps
        for step in range(1, len(steps)):
            marks = np.zeros((space := whole.steps[step].space).table_size, dtype=bool)
            for rows in steps[step - 1]:
                mark_arrivals(rows, marks)
            reached = space.by_state(marks)
            steps[step] = [rows.of_rows(reached[rows.state]) for rows in steps[step]]
        self._ended = np.flatnonzero(~whole.has_rows)

    def __call__(self, values: Floats) -> Floats:
        """Each state's expected next value. One without rows stays where it is."""
        ahead = values
        for step, parts in reversed(list(enumerate(self._steps))):
            table = frozen(self._whole.space_after(step).table(ahead))
            ahead = np.zeros(len(self._whole.steps[step].space))
            # A state's rows are all in one part, so no two threads write the same number.
            groups = shares(len(parts), 2 * sum(len(part.state) for part in parts))
            on_threads(partial(_add_all, table, ahead), [parts[group] for group in groups])
        ahead[self._ended] = values[self._ended]
        return ahead


def _add_all(table: Floats, found: Floats, parts: Sequence[PlayedRows]) -> None:
    for part in parts:
        add_expectations(part, table, found)


class Pass(NamedTuple):
    """One period's Bellman step. A state without rows keeps its value."""

    values: Floats
    decisions: Decisions
    chain: Callable[[], PolicyChain]
    largest: float  # of the numbers that were added up
    precision: float  # of nature's answers


class Passes:
    """Makes passes on this machine."""

    def __init__(self, whole: StreamedModel) -> None:
        self.whole, self.count = whole, 0

    def _step(self, step: int, table: Floats, request: StepRequest, clock: Clock) -> list[Any]:
        def of_part(part: int) -> list[BlockStep]:
            if clock.expired:
                raise OutOfTime
            return step_blocks(self.whole.steps[step].blocks(part), table, request)

        return on_each(of_part, range(self.whole.steps[step].part_count))

    def __call__(self, values: Floats, discount: float, request: StepRequest, clock: Clock) -> Pass:
        whole, ahead, played = self.whole, discount * values, list[list[PlayedRows]]()
        largest = precision = 0.0
        for step in reversed(range(len(whole.steps))):
            size, table = float(np.abs(ahead).max()), whole.space_after(step).table(ahead)
            blocks = [result for part in self._step(step, table, request, clock) for result in part]
            ahead = np.zeros(len(whole.steps[step].space)) if step else values.copy()
            for block in blocks:
                ahead[block.states] = block.values
            played.insert(0, [rows for block in blocks for _, rows in block.played])
            largest += size + max(block.largest for block in blocks)
            precision = max(precision, *(block.precision for block in blocks))
        self.count += 1
        chain = partial(PolicyChain, whole, played)
        return Pass(ahead, self._decisions(blocks), chain, largest, precision)

    def _decisions(self, blocks: Sequence[BlockStep]) -> Decisions:
        parts = [
            (rows.state, action, rows.share) for block in blocks for action, rows in block.played
        ]
        state, action, share = map(np.concatenate, zip(*parts, strict=True))
        whole, mixed = self.whole, np.flatnonzero(share < 1)
        likeliest = np.full(len(whole.labels), -1, np.min_scalar_type(-len(whole.by_state.actions)))
        likeliest[state] = action
        mixed = mixed[np.argsort(share[mixed], kind="stable")]
        likeliest[state[mixed]] = action[mixed]
        return Decisions(likeliest, state[mixed], action[mixed], share[mixed])


def _made(maker: Callable[[], Any]) -> Any:
    return maker()


class ClusterPasses(Passes):
    """Each worker makes its own blocks from the step, and keeps them between passes.

    All data travel within tasks, so that Dask can make them again if a worker dies.
    """

    def __init__(self, whole: StreamedModel, client: Any) -> None:
        super().__init__(whole)
        self._client = client
        self._blocks = [
            [
                client.submit(_made, step.maker_of(part), pure=False)
                for part in range(step.part_count)
            ]
            for step in whole.steps
        ]

    def _step(self, step: int, table: Floats, request: StepRequest, clock: Clock) -> list[Any]:
        from distributed import KilledWorker

        submit, step_of = (
            partial(self._client.submit, pure=False),
            partial(step_blocks, request=request),
        )
        pieces = np.array_split(table, 1 + table.nbytes // _BYTES_PER_TASK)
        sent = submit(np.concatenate, [submit(np.array, piece) for piece in pieces])
        futures = [submit(step_of, block, sent) for block in self._blocks[step]]
        while pending := next((future for future in futures if not future.done()), None):
            if clock.expired:
                self._client.cancel(futures)
                raise OutOfTime
            with suppress(TimeoutError):
                pending.exception(timeout=0.5)
        try:
            return self._client.gather(futures)
        except KilledWorker:
            raise InputError(
                "a block of the model has killed several workers. Give them more memory, or solve "
                "without the cluster."
            ) from None
