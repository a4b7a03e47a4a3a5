"""Reads a log and today's rule, and splits the log in two."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from rgu_opt.api.mdp import model_of
from rgu_opt.api.policies import knowing_of, stated_weights
from rgu_opt.api.problem import Constraints, Problem, instance_of
from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.table import Table, read_table
from rgu_opt.model import checks
from rgu_opt.model.frames import as_pandas
from rgu_opt.model.identity import is_mapping, label_of
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.table_options import TableOptions
from rgu_opt.model.user_functions import is_function
from rgu_opt.policies.policy import policy_on
from rgu_opt.problem.instance import Instance
from rgu_opt.sets.base import confidence_of
from rgu_opt.sets.nominal import Nominal
from rgu_opt.studies.estimate import estimate
from rgu_opt.studies.fitting import Fit
from rgu_opt.studies.improvement.evidence import Evidence, Observed
from rgu_opt.studies.improvement.trial import Improvement, split_test, with_notes
from rgu_opt.studies.logs import ROW, Tally, tally
from rgu_opt.support.arrays import Floats, first_true, normalised, sums
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, ModelWarning, located
from rgu_opt.terms.expression import Expression

_LEAST_EPISODES = 50  # with fewer, single transitions are split
_UNLIKELY = 1e-6  # that today's rule never showed an action by chance


class _Half:
    """Picks half of a log: whole episodes if it has enough ids, and else single transitions."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._salt, self._by_id = int(self._random.integers(2**31)), list[bool]()

    def __call__(self, table: Table, id_column: str | None) -> Floats:
        if id_column is not None:
            codes, ids = table.labels(id_column)
            self._by_id[:] = self._by_id or [len(ids) >= _LEAST_EPISODES]
            if self._by_id[0]:
                keys = np.array(
                    [zlib.crc32(episode.encode()) + self._salt for episode in ids], np.uint64
                )
                return 1.0 * (pd.util.hash_array(keys) % 2)[codes]
        counts = (
            np.nan_to_num(table.numbers_or_nan("count"))
            if "count" in table
            else np.ones(len(table))
        )
        counts = np.maximum(counts, 1).astype(np.int64)
        return self._random.binomial(counts, 0.5) / counts


def improve(
    logs: TableSource,
    *,
    discount: float,
    initial: checks.Initial,
    minimize: Expression | str | None = None,
    maximize: Expression | str | None = None,
    subject_to: Constraints = (),
    today: Any = None,
    confidence: float = 0.95,
    seed: int = 0,
    possible: TableSource | Mapping[Any, Iterable[Any]] = "all",
    terminal: Iterable[object] | str = (),
    columns: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
    signals: TableSource | None = None,
    encoding: str | None = None,
    id: str | None = None,
    time: str | None = None,
) -> Improvement:
    """A policy that beats `today`'s rule, with a lower confidence limit on its gain.

    Half of the log chooses the policy, and the other half tests it. If the test does not show a
    gain, and that each constraint holds, the result is today's rule and a gain of 0. The goals are
    linear. `today` has any form that `evaluate` takes, and by default is what the log did.
    Choose the `seed` of the split beforehand. The arguments from `possible` on are those of `fit`.
    """
    checks.checked_confidence(confidence)
    if initial is None:
        raise InputError(
            'the gain depends on the start. Give initial, a state or "uniform" (--initial).'
        )
    ends, options = checks.terminal_labels(terminal), TableOptions.of(columns, ignore, encoding)
    half, whole = _Half(checks.whole_number(seed, "seed")), tally(logs, options, ends, id, time)
    if whole.counts.sum() < 2 * _LEAST_EPISODES:
        raise InputError(
            f"{whole.name} is too small to split: it has {whole.counts.sum():g} transitions. Log "
            "more."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # the first reading has given them
        first = tally(logs, options, ends, id, time, half)
    with located("today"):
        played = _played_rows(today, whole, options, ends)
    found = estimate(whole, possible, ends, "listed", confidence, False, played)
    known = None if signals is None else read_table(signals, "the signals table", options)
    mdp = Fit(found, known).mdp(discount=discount, initial=initial)
    problem = Problem(
        mdp, minimize=minimize, maximize=maximize, subject_to=subject_to, ambiguity="none"
    )
    halves = _halves(model_of(mdp), whole, first)
    guessed = [note for note in found.signal_notes if "is guessed" in note]
    return with_notes(_against_today(instance_of(problem), today, halves, confidence), *guessed)


def improve_fitted(problem: Problem, today: Any, seed: int = 0) -> Improvement | None:
    """Run the same test on the counts of a fitted problem. None if it is no such problem."""
    stated = instance_of(problem).specification
    confidence, counts = confidence_of(stated.ambiguity), stated.model.counts
    if (
        confidence is None
        or counts is None
        or instance_of(problem).set_settings["support"] == "all"
    ):
        return None
    first = np.random.default_rng(seed).binomial(counts.astype(np.int64), 0.5)
    halves = Observed(1.0 * first, {}, {}), Observed(counts - first, {}, {})
    instance = knowing_of(stated._replace(ambiguity=Nominal()))
    return _against_today(instance, today, halves, confidence.level)


def _played_rows(
    today: Any, log: Tally, options: TableOptions, ends: list[str]
) -> pd.DataFrame | None:
    """The states and actions of today's rule, which the log may lack. None if it has no labels."""
    today = as_pandas(getattr(today, "policy", today))
    if is_function(today):
        states = Labels("state", log.counts.index.unique("state"))
        try:
            today = {
                label: today(state) for label, state in zip(states, states.natural, strict=True)
            }
        except Exception:  # reading it as a policy names the place
            return None
    if isinstance(today, str | PathLike) or {"state", "action"} <= set(
        getattr(today, "columns", ())
    ):
        if str(today).lower().endswith(".json"):
            return None
        table = read_table(today, "the policy", options, (*ROW, "probability"))
        table.require(*ROW)
        table = table.only(table.numbers("probability") > 0) if "probability" in table else table
        pairs = list(zip(*map(table.texts, ROW), strict=True))
    elif is_mapping(today):
        mixes = ((s, choice if is_mapping(choice) else {choice: 1}) for s, choice in today.items())
        pairs = [(label_of(s), label_of(a)) for s, mix in mixes for a, p in mix.items() if p]
    else:
        return None
    rows = pd.DataFrame(pairs, columns=ROW, dtype=str)
    return rows[~rows.state.isin(ends)]


def _halves(model: Model, whole: Tally, first: Tally) -> tuple[Observed, Observed]:
    """Each half's counts and means, on the model's entries."""
    keys = whole.counts.index
    state, action, target = (
        np.array(list(map(labels.index, keys.levels[k].tolist())))[keys.codes[k]]
        for k, labels in enumerate((model.states, model.actions, model.states))
    )
    shape = model.state_count, len(model.actions), model.state_count
    listed = np.ravel_multi_index(
        (model.entry_state, model.row_action[model.entry_row], model.successor), shape
    )
    entries = pd.Index(listed).get_indexer(np.ravel_multi_index((state, action, target), shape))

    def placed(values: Any) -> Floats:
        return np.bincount(entries, np.nan_to_num(np.asarray(values, float)), model.entry_count)

    part = first.counts.reindex(keys, fill_value=0)
    counts = part, whole.counts - part
    shifts, variances = (dict[str, Floats](), dict[str, Floats]()), dict[str, Floats]()
    for name in whole.signals.columns.unique(0):
        signal = whole.signals[name]
        if (signal["min"] == signal["max"]).all():
            continue
        mean, total = (
            signal["sum"] / whole.counts,
            first.signals[name, "sum"].reindex(keys, fill_value=0),
        )
        for shift, count, own_total in zip(
            shifts, counts, (total, signal["sum"] - total), strict=True
        ):
            shift[name] = placed(own_total / count.where(count > 0) - mean)
        # A transition that was seen once shows no noise, so each borrows from the others.
        squares = (signal["squares"] - signal["sum"] * mean).clip(lower=0)
        usual = squares.sum() / (whole.counts - 1).sum()
        variances[name] = usual + placed((squares + usual) / whole.counts - usual)
    return Observed(placed(counts[0]), shifts[0], variances), Observed(
        placed(counts[1]), shifts[1], variances
    )


def _against_today(
    instance: Instance, today: Any, halves: tuple[Observed, Observed], confidence: float
) -> Improvement:
    fitted = instance.specification.model
    counts = halves[0].counts + halves[1].counts
    if today is None:
        logged = normalised(sums(counts, fitted.row_start), fitted.state_start)
        today = policy_on(replace(fitted, horizon=None), logged)
    with located("today"):
        policy = instance.lifted(stated_weights(today, instance))
    evidence = Evidence(instance, Observed(counts, {}, {}), counts)
    notes = _check_observed(evidence, policy)
    return with_notes(split_test(instance, policy, halves, confidence), *notes)


def _check_observed(evidence: Evidence, today: Floats) -> list[str]:
    """Refuse a rule that takes an action far more often than the log can have missed it."""
    model, counts = evidence.instance.model, evidence.row_counts
    visits = evidence.assess(evidence.cost(0), today).visits
    unseen = np.flatnonzero((counts == 0) & (visits > 1e-12) & ~model.terminal[model.row_state])
    of_state = sums(counts, model.state_start)[model.row_state[unseen]]
    missed = (1 - np.minimum(today[unseen], 1)) ** of_state
    if (bad := first_true(missed < _UNLIKELY)) is not None:
        raise InputError(
            f"today: the rule takes {model.name_row(unseen[bad])}, which the log never shows in "
            f"{of_state[bad]:,.0f} visits to that state. Check its spelling, log that action, or "
            "leave today out to compare with what the log did."
        )
    if not len(unseen):
        return []
    return [
        f"Today's rule takes actions that the log never shows ({len(unseen):,}), such as in "
        f"{model.name_row(unseen[0])}. The limits allow for their worst outcomes. More data would "
        "narrow them."
    ]
