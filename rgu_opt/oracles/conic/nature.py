"""Nature on a set that is known by its constraints alone.

A response is one linear or conic program per block of states. An update is solved by the double
oracle method (McMahan, Gordon and Blum, 2003): each state keeps a pool of kernels, solves the
matrix game over their mixtures, adds nature's best response to that game's policy, and repeats
until the response gains nothing.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rgu_opt.model.cone_form import ConeForm
from rgu_opt.model.mdp import Model
from rgu_opt.model.set_description import SetDescription
from rgu_opt.oracles.compiled.matrix_game import game_workspace
from rgu_opt.oracles.compiled.nature import sweep
from rgu_opt.oracles.compiled.scenarios import play_mixtures
from rgu_opt.oracles.conic.block import CONIC_TOLERANCE, ConicBlock, suits_the_simplex_method
from rgu_opt.oracles.nature import Multipliers, RectangularNature
from rgu_opt.oracles.stage import Response, StageGame
from rgu_opt.support.arrays import Bools, Floats, Ints, first_true, maxima, spread, sums
from rgu_opt.support.clock import run_is_late
from rgu_opt.support.errors import InputError, warn

_COLUMNS_PER_BLOCK = 1500
_LARGEST_LIMIT = 1e15  # that a constraint may demand, against a largest coefficient of 1
_VAGUE, _USELESS = 1e-6, 1e-3  # precisions that show in the gap, and that swamp it
_MOST_ROUNDS = 60
_LARGEST_POOL = 66
_MOST_SECONDS = 1.0  # of one update. The next goes on from its pool, so time limits are kept
# Solves share warm programs, which two threads must not change at once.
_ONE_AT_A_TIME = threading.RLock()


class ConicNature(RectangularNature):
    """Nature whose best responses are conic programs. It serves any convex set."""

    kind = "constraints"

    def __init__(self, model: Model, forms: Callable[[int], ConeForm], states: Ints) -> None:
        """It plays in `states` only."""
        self.states, self._blocks = states, list(_in_blocks(model, forms, states))
        self._forms = {
            int(s): f for b in self._blocks for s, f in zip(b.states, b.forms, strict=True)
        }
        center = np.array(model.probability)
        for block in self._blocks:
            center[block.entries] = block.inside[block.is_entry]
        super().__init__(model, center)
        self.precision = max((block.precision for block in self._blocks), default=self.precision)
        if self.precision > _VAGUE:
            state = max(self._blocks, key=lambda block: block.precision).least_precise
            fault = f"the curved constraints of state {model.states[state]!r} leave almost no room"
            cure = "Scale them up, or write them as equalities."
            if self.precision > _USELESS:
                raise InputError(f"{fault}, so no bound can be proved. {cure}")
            warn(f"{fault}, which loosens the bounds. {cure}")
        self._pool = np.tile(center, (min(3 * model.most_actions + 6, _LARGEST_POOL), 1))
        self._moving: dict[int, Bools] = {}  # by a block's first state
        self._last_used = np.zeros((model.state_count, len(self._pool)))

    def _touching(self, states: Ints) -> list[tuple[ConicBlock, Bools]]:
        asked = np.zeros(self.model.state_count, dtype=bool)
        asked[states] = True
        return [(block, asked[block.states]) for block in self._blocks if asked[block.states].any()]

    def respond(
        self, stage: StageGame, states: Ints, policy: Floats, response: Response
    ) -> Multipliers:
        multipliers: dict[int, Floats] = {}
        for block, asked in self._touching(states):
            payoff, played = _payoffs(stage, block), policy[block.rows]
            with _ONE_AT_A_TIME:
                found = block.maximise(spread(played, block.row_start) * payoff)
            kernel, paid = found.point[block.is_entry], stage.row_cost[block.rows]
            value = paid + sums(kernel * payoff, block.row_start)
            lower = sums(played * value, block.state_start)
            upper = np.maximum(found.upper + sums(played * paid, block.state_start), lower)
            rows = spread(asked, block.state_start)
            entries = spread(rows, block.row_start)
            response.kernel[block.entries[entries]] = kernel[entries]
            response.moved[block.rows[rows]], response.row_value[block.rows[rows]] = (
                True,
                value[rows],
            )
            response.lower[block.states[asked]] = lower[asked]
            response.upper[block.states[asked]] = upper[asked]
            by_state = np.split(found.multipliers, block.constraint_start[1:-1])
            multipliers.update(zip(block.states.tolist(), by_state, strict=True))
        return [np.concatenate([np.empty(0), *(multipliers[state] for state in states.tolist())])]

    def update(
        self, stage: StageGame, states: Ints, entropy: float, policy: Floats, response: Response
    ) -> None:
        model, weights = self.model, np.zeros(self._last_used.shape)
        trial = Response(*(np.array(array) for array in response))
        workspace = partial(game_workspace, len(self._pool), model.most_actions)
        deadline = time.monotonic() + _MOST_SECONDS
        entry = np.abs(stage.entry_cost) if len(stage.entry_cost) else 0.0
        sizes = np.abs(stage.future)[stage.successor] + entry
        with _ONE_AT_A_TIME:
            for turn in range(_MOST_ROUNDS + 1):
                sweep(
                    play_mixtures,
                    workspace,
                    states,
                    stage,
                    (self._pool, weights),
                    entropy,
                    policy,
                    response,
                )
                if turn == _MOST_ROUNDS or (turn and time.monotonic() > deadline) or run_is_late():
                    return
                self.respond(stage, states, policy, trial)
                gain = trial.lower - sums(policy * response.row_value, model.state_start)
                used = self._last_used[states] - 1
                self._last_used[states] = np.where(weights[states] > 0, 0, used)
                size = sums(policy * sums(trial.kernel * sizes, model.row_start), model.state_start)
                states = states[(gain > min(self.precision, CONIC_TOLERANCE) / 2 * size)[states]]
                if not len(states):
                    return
                slot = np.full(model.state_count, -1)
                slot[states] = self._last_used[states].argmin(axis=1)
                self._last_used[states, slot[states]] = 0
                slots = spread(slot, model.entry_start)
                entries = np.flatnonzero(slots >= 0)
                self._pool[slots[entries], entries] = trial.kernel[entries]

    def form(self, state: int) -> ConeForm:
        return self._forms[state]

    def _in_order(self, states: Ints, of: Callable[[ConicBlock], list[Floats]]) -> Floats:
        with _ONE_AT_A_TIME:
            found = {
                s: answer
                for b in self._blocks
                for s, answer in zip(b.states.tolist(), of(b), strict=True)
            }
        return np.concatenate([np.empty(0), *(found[state] for state in states.tolist())])

    def multipliers(self, gain: Callable[[], Floats], states: Ints) -> Floats:
        gains = gain()
        return self._in_order(
            states,
            lambda b: np.split(b.maximise(gains[b.entries]).multipliers, b.constraint_start[1:-1]),
        )

    def witness(self, kernel: Floats, states: Ints) -> Floats:
        return self._in_order(states, lambda block: block.auxiliaries(kernel[block.entries]))

    def project(self, point: Floats) -> Floats:
        nearest = np.array(self.center)
        for block in self._blocks:
            nearest[block.entries] = block.nearest(point[block.entries])[block.is_entry]
        return nearest

    def _moving_rows(self, block: ConicBlock) -> Bools:
        """Judged along one random direction and back."""
        if (key := int(block.states[0])) not in self._moving:
            gain = np.random.default_rng(1).standard_normal(len(block.entries))
            with _ONE_AT_A_TIME:
                ends = np.array([block.inside, block.maximise(gain)[0], block.maximise(-gain)[0]])
            if run_is_late():
                return np.diff(block.row_start) > 1
            widths = maxima(np.ptp(ends, axis=0)[block.is_entry], block.row_start)
            self._moving[key] = widths > min(100 * self.precision, 1e-5)
        return self._moving[key]

    def fixed_rows(self) -> Bools:
        fixed = np.ones(self.model.row_count, dtype=bool)
        for block in self._blocks:
            fixed[block.rows] = ~self._moving_rows(block)
        return fixed

    def can_move(self) -> bool:
        return any(self._moving_rows(block).any() for block in self._blocks)

    def surely_fixed_rows(self) -> Bools:
        return np.diff(self.model.row_start) == 1

    def describe(self, states: Ints) -> SetDescription:
        inside = {
            state: point
            for block in self._blocks
            for state, point in zip(
                block.states.tolist(), np.split(block.inside, block.column_start[1:-1]), strict=True
            )
        }
        forms, interior = [self._forms[s] for s in states], [inside[s] for s in states]
        return SetDescription(self.kind, states, False, (), forms, interior, self.precision)

    def warn_if_nominal_outside(self) -> None:
        model = self.model
        away = model.probability - self.project(model.probability)
        # A projection onto the boundary is rough, so a separating plane must bear it out.
        for block in self._blocks:
            normal, start = away[block.entries], block.row_start[block.state_start]
            if np.abs(normal).max() > 1e-4:
                height = sums(normal * model.probability[block.entries], start)
                apart = height - block.maximise(normal).upper > sums(normal**2, start) / 100
                away[block.entries] *= spread(apart, start)
        distance = maxima(np.abs(away), model.row_start)
        if (row := first_true(distance > 1e-4)) is not None and model.nominal_stated:
            warn(
                f"{model.name_row(row)}: the table's probabilities lie outside the set, so the "
                "guarantee does not cover the nominal model."
            )


def _payoffs(stage: StageGame, block: ConicBlock) -> Floats:
    future = stage.future[stage.successor[block.entries]]
    return future + stage.entry_cost[block.entries] if len(stage.entry_cost) else future


def _check_sizes(form: ConeForm, state: str) -> None:
    demanded = np.where(form.equalities, np.abs(form.constant), -form.constant)
    finite = np.isfinite(np.r_[form.matrix.data, form.constant]).all()
    if not finite or (demanded > _LARGEST_LIMIT).any():
        raise InputError(
            f"the set of state {state!r} has a number that is not finite, or a limit too far "
            "beyond its coefficients. Rescale that constraint, or drop it."
        )


def _in_blocks(
    model: Model, forms: Callable[[int], ConeForm], states: Ints
) -> Iterator[ConicBlock]:
    waiting: dict[bool, dict[int, ConeForm]] = {True: {}, False: {}}
    columns = {True: 0, False: 0}
    for state in states.tolist():
        form = ConeForm.free(1) if model.terminal[state] else forms(state)
        with np.errstate(over="ignore", invalid="ignore"):
            form = form.balanced()
        _check_sizes(form, model.states[state])
        kind = suits_the_simplex_method(form)
        waiting[kind][state] = form
        columns[kind] += form.matrix.shape[1]
        if columns[kind] >= _COLUMNS_PER_BLOCK:
            yield ConicBlock(model, np.array(list(waiting[kind])), list(waiting[kind].values()))
            waiting[kind], columns[kind] = {}, 0
    for rest in filter(None, waiting.values()):
        yield ConicBlock(model, np.array(list(rest)), list(rest.values()))
