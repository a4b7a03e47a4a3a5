"""The targets of `kl_to` that are no column: an occupancy, or a policy."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from rgu_opt.api.policies import following_its_events, knowing_of, stated_weights
from rgu_opt.formats.periods import column_named
from rgu_opt.formats.policy_table import weights_by_row
from rgu_opt.formats.table import read_table
from rgu_opt.model.build.stages import pooled_rows
from rgu_opt.model.checks import checked_masses, float_array
from rgu_opt.model.frames import as_pandas
from rgu_opt.model.identity import is_mapping
from rgu_opt.model.labels import by_name
from rgu_opt.model.mdp import Model
from rgu_opt.policies.policy import Policy, policy_on, policy_texts
from rgu_opt.problem.specification import Specification
from rgu_opt.proofs.scores import Scored
from rgu_opt.sets.nominal import Nominal
from rgu_opt.solvers.analysis import analysis_of
from rgu_opt.support.arrays import Floats, spread, sums
from rgu_opt.support.errors import InputError, located, warn
from rgu_opt.support.files import unzipped_name
from rgu_opt.support.hashing import digest_of
from rgu_opt.terms.entropy import (
    RowTarget,
    divergence,
    kl_to,
    original_rows,
    shown_rows,
    state_divergence,
    state_entropy,
)
from rgu_opt.terms.expression import Atom, Constraint, Expression, atoms_of, with_atoms

_SMOOTHING = 1e-6  # for a target with zeros, if none is given


def with_targets(expression: Expression, model: Model, folder: Path = Path()) -> Expression:
    """Each such target as one number per row. Paths are relative to `folder`."""
    if not any(atom.make in (divergence, state_divergence) for atom in atoms_of(expression)):
        return expression
    return with_atoms(expression, partial(_resolved, model=model, folder=folder))


def with_current_targets(stated: Specification) -> Specification:
    """Work each target of `kl_to` out anew, for the problem's own model."""
    objective, *constraints = goals_with_targets(
        [stated.objective, *stated.constraints], stated.model
    )
    return stated._replace(objective=objective, constraints=constraints)


def goals_with_targets(goals: list[Any], model: Model, folder: Path = Path()) -> list[Any]:
    """Resolve the targets in expressions and constraints. Anything else stays as it is."""

    def resolved(goal: Any) -> Any:
        if isinstance(goal, Constraint):
            return replace(goal, expression=resolved(goal.expression))
        return with_targets(goal, model, folder) if isinstance(goal, Expression) else goal

    return list(map(resolved, goals))


def _resolved(atom: Atom, model: Model, folder: Path) -> Atom:
    if atom.make not in (divergence, state_divergence):
        return atom
    if isinstance(given := atom.arguments[0], RowTarget):
        if given.policy is None or given.timing == (model.discount, model.horizon):
            return atom
        given = given.policy  # its occupancy is another one now
    if atom.make is state_divergence:
        with located("kl_to"):
            return _over_states(given, atom.arguments[1], model, folder)
    if isinstance(given, str):
        is_file = re.search(r"(?i)\.(csv|tsv|txt|xlsx|parquet|json)(#.*)?\Z", unzipped_name(given))
        if not is_file or by_name(model.signals, given) is not None:
            return atom
    given = folder / given if isinstance(given, str | os.PathLike) else as_pandas(given)
    pooled, policy = pooled_rows(model), None
    with located("kl_to"):
        stated = target = _occupancy(given, pooled)
        if stated is None or target is None:
            _check_not_over_states(given, pooled)
            policy, stated, target = _occupancy_of(given, model)
    smoothing, target = atom.arguments[1], target[: shown_rows(pooled)]
    if smoothing is None and not target.all():
        warn(
            f"the target of kl_to is 0 at {pooled.name_row(int(target.argmin()))}, so "
            f"{_SMOOTHING:g} of it is spread evenly. Choose that share with smoothing=."
        )
        smoothing = _SMOOTHING
    (named,) = atoms_of(kl_to(f"target {digest_of(stated).partition(':')[2][:32]}", smoothing))
    found = RowTarget(target, policy, (model.discount, model.horizon))
    return replace(named, arguments=(found, smoothing))


def _over_states(given: Any, smoothing: float | None, model: Model, folder: Path) -> Atom:
    policy, stated = None, _shares_of_states(given, model)
    if (target := stated) is None:
        given = folder / given if isinstance(given, str | os.PathLike) else as_pandas(given)
        stated = by_row = _occupancy(given, pooled := pooled_rows(model))
        if stated is None or by_row is None:
            policy, stated, by_row = _occupancy_of(given, model)
        target = sums(by_row, pooled.state_start)[: model.shown_count]
    if smoothing is None and not target.all():
        warn(
            f"the target of kl_to is 0 in state {model.states[int(target.argmin())]!r}, so "
            f"{_SMOOTHING:g} of it is spread evenly. Choose that share with smoothing=."
        )
        smoothing = _SMOOTHING
    name = f"target {digest_of(stated).partition(':')[2][:32]}"
    (named,) = atoms_of(kl_to(name, smoothing, over="states"))
    found = RowTarget(target, policy, (model.discount, model.horizon))
    return replace(named, arguments=(found, smoothing))


def _shares_of_states(given: Any, model: Model) -> Floats | None:
    """None unless it has one number per state."""
    shares = np.zeros(count := model.shown_count)
    if isinstance(given, str) and (of_states := by_name(model.of_states, given)) is not None:
        shares = of_states[:count]
    elif isinstance(given, str) and not Path(given).suffix:
        signal = model.row_signal(given, "a target for the states")
        shares = signal.values[model.state_start[:count]].copy()
        if (
            signal.values[: shown_rows(model)] != spread(shares, model.state_start[: count + 1])
        ).any():
            raise InputError(
                f"{given!r} differs among a state's actions. Give one share per state."
            )
        shares[list(signal.at_terminal)] = list(signal.at_terminal.values())
    elif is_mapping(given) and not isinstance(given, Policy) and not hasattr(given, "columns"):
        if not all(isinstance(share, Real) for _, share in given.items()):
            return None
        for state, share in given.items():
            shares[model.states.index(state)] = share
    elif isinstance(given, np.ndarray | list | tuple) and np.ndim(given) == 1:
        if len(given) != count:
            raise InputError(f"the target has {len(given)} numbers. Give one per state ({count}).")
        shares = float_array(given, "the target")
    else:
        return None
    shares = checked_masses(shares, "the target", lambda state: f"state {model.states[state]!r}")
    if not abs(shares.sum() - 1) <= 1e-3:
        raise InputError(
            f"the target sums to {shares.sum():.6g}. Make the states' shares sum to 1; or, for a "
            "policy, give {state: {action: probability}}."
        )
    return shares


def _check_not_over_states(given: Any, model: Model) -> None:
    """Numbers by state that sum to 1 could be read as the actions' numbers."""
    if is_mapping(given) and not isinstance(given, Policy) and not hasattr(given, "columns"):
        given = [share for _, share in given.items()]
    elif not isinstance(given, np.ndarray | list | tuple) or len(given) != model.shown_count:
        return
    if (
        all(isinstance(share, Real) and float(share) >= 0 for share in given)
        and abs(sum(given) - 1) <= 1e-3
    ):
        raise InputError(
            "the target has one number per state, and they sum to 1, as a distribution over the "
            'states does. Add over="states"; or give an occupancy by state and action; or, for a '
            "policy, "
            "{state: {action: probability}}."
        )


def _occupancy(given: Any, model: Model) -> Floats | None:
    """None if it is a policy."""
    found, shape = None, (model.shown_count, len(model.actions))
    is_table = isinstance(given, Path) and not unzipped_name(given).lower().endswith(".json")
    if is_table or "state" in getattr(given, "columns", ()):
        table = read_table(given, "the target", model.table_options, ("state", "action"))
        if (column := column_named(table, "occupancy")) is not None:
            table.require("state", "action")
            found = weights_by_row(
                table, model, checked_masses(table.numbers(column), column, table.where)
            )
    elif isinstance(given, np.ndarray | list) and np.shape(given) == shape:
        array = np.pad(np.asarray(given, dtype=float), ((0, model.between.sum()), (0, 0)))
        if not np.allclose(array.sum(axis=1)[model.deciding], 1):
            found = checked_masses(array[model.row_state, model.row_action], "it", model.name_row)
    if found is not None and not abs(found.sum() - 1) <= 1e-3:
        raise InputError(
            f"the target sums to {found.sum():.6g}. An occupancy sums to 1, and so does each "
            "state's row of a policy."
        )
    return found


def _occupancy_of(given: Any, model: Model) -> tuple[Any, Floats, Floats]:
    """The policy in a form that serves at any horizon, its probabilities, and its occupancy."""
    stated = Specification(model, Nominal(), -state_entropy(), 1, (), None)
    instance, weights = following_its_events(stated_weights, given, knowing_of(stated))
    (reached,) = analysis_of(instance, Scored(instance.lifted(weights), []), 0.0).occupancies(None)
    count = pooled_rows(model).row_count
    visits = np.maximum(reached.of_row, 0) * reached.model.period_weights[reached.model.row_state]
    occupancy = np.bincount(original_rows(reached.model), visits, count)
    policy: Any = policy_on(instance.formulation.policy_model, weights)
    if model.horizon is not None:
        first, *others = (periods := policy_texts(policy)).values()
        policy = first if all(other == first for other in others) else periods
    return policy, weights, occupancy
