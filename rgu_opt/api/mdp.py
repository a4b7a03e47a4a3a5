"""The public MDP."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from rgu_opt.api.streamed import stored_for
from rgu_opt.dynamics.building import model_from_dynamics
from rgu_opt.dynamics.description import Dynamics, Substep
from rgu_opt.dynamics.ends import NO_STATES, Terminal, final_by_state, start_of
from rgu_opt.dynamics.events import step_of_events
from rgu_opt.formats.environments import (
    model_from_environment,
)
from rgu_opt.formats.explicit.bmdp import model_from_bmdp
from rgu_opt.formats.explicit.drn import model_from_drn
from rgu_opt.formats.explicit.tra import model_from_tra
from rgu_opt.formats.fields import with_fields
from rgu_opt.formats.frames import Extra, for_a_file, transition_frame, with_successors
from rgu_opt.formats.graphs import (
    closed_classes,
    graph_of,
    table_of,
    terminal_nodes,
    unreachable_states,
)
from rgu_opt.formats.periods import with_final_payments
from rgu_opt.formats.saving import save_table
from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.table import NOT_CALCULATED
from rgu_opt.formats.transitions import model_from_table
from rgu_opt.model.build.arrays_by_period import model_by_period, warn_if_periods
from rgu_opt.model.build.from_arrays import model_from_arrays
from rgu_opt.model.build.from_lines import STAY
from rgu_opt.model.build.rates import NO_HORIZON, at_one_rate, checked_discount_rate
from rgu_opt.model.build.stacking import stacked
from rgu_opt.model.build.whole_periods import in_whole_periods
from rgu_opt.model.checks import Initial, terminal_labels, whole_number
from rgu_opt.model.formula import Parameter
from rgu_opt.model.grid import GridAxes
from rgu_opt.model.labels import Labels
from rgu_opt.model.mdp import Model
from rgu_opt.model.parameter_points import at_point, drawn_points, parameters_of, parametric_source
from rgu_opt.model.streamed import StreamedModel
from rgu_opt.sets.observed import SetKind, confidence_set, observed_laws
from rgu_opt.sets.shared import Shared
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, warn
from rgu_opt.support.files import PathLike

MOST_SAMPLED = 50_000_000

ByState: TypeAlias = "TableSource | Mapping[str, Any] | None"


class MDP:
    """A finite Markov decision process with named signals. Immutable.

    Every constructor needs a `discount`, which may be 1, or a `horizon`: a number of periods, for
    which the discount is 1 by default. `final` has signals by state, paid once on entering a
    terminal state or after the last period. It is a table, or maps signals to arrays or mappings.
    `fields` describes each state, by an age and a risk, say. It has the same forms.
    """

    def __init__(self, model: Model | StreamedModel) -> None:
        if not isinstance(model, Model | StreamedModel):
            raise InputError(
                "build an MDP with MDP.from_dynamics(...), MDP.from_table(...) or "
                "MDP.from_arrays(...)."
            )
        self._streamed = model if isinstance(model, StreamedModel) else None
        # It has the states, the actions and the start. It has the rows too, unless they stream.
        self._model = model.by_state if isinstance(model, StreamedModel) else model

    def _whole_periods(self, purpose: str) -> Model:
        return in_whole_periods(model_of(self, purpose))

    @classmethod
    def from_table(
        cls,
        transitions: TableSource,
        *,
        discount: float | None = None,
        initial: Initial = None,
        terminal: Iterable[object] | str = (),
        signals: TableSource | None = None,
        normalize: bool = False,
        horizon: int | None = None,
        period: str | None = None,
        final: ByState = None,
        fields: ByState = None,
        noise: str | None = None,
        law: str | None = None,
        columns: Mapping[str, str] | None = None,
        ignore: Iterable[str] | str = (),
        encoding: str | None = None,
        parameters: Iterable[Parameter] | Mapping[str, Any] = (),
        flows: TableSource | None = None,
        discount_rate: float | None = None,
    ) -> MDP:
        """From a path or DataFrame with state, action, next_state, probability and signals.

        `initial` maps states to probabilities, or is "uniform". The process ends in a `terminal`
        state. `signals` is a second table, keyed by state, by state and action, or by
        transition. `normalize` rescales rows that do not sum to 1. `period` names a column, of
        either table, whose sorted values are the periods; a blank there means every period.
        `noise` names the column with each line's draw of a noise that rows share. If that
        has several laws, such as one for each weekday, `law` names the column that says which.

        The table may also be a labelled square matrix, and needs no action if it is a Markov
        chain. `columns` maps our names to yours, and `ignore` lists columns to leave out. They and
        the `encoding` hold for all of the model's tables.

        With `parameters`, a cell may be a formula in their names. A table with `rate` in place of
        `probability` is in continuous time. It takes a `discount_rate`, and a table of `flows` by
        state, or by state and action.
        """
        model = model_from_table(
            transitions,
            discount=discount,
            initial=initial,
            terminal=terminal,
            signals=signals,
            normalize=normalize,
            horizon=horizon,
            period=period,
            final=final,
            noise=noise,
            law=law,
            columns=columns,
            ignore=ignore,
            encoding=encoding,
            parameters=parameters,
            flows=flows,
            discount_rate=discount_rate,
        )
        return cls(with_fields(model, fields))

    @classmethod
    def from_dynamics(
        cls,
        step: Callable[..., Any],
        *,
        initial: Any,
        actions: Iterable[Any] | Callable[..., Iterable[Any]],
        noise: Any = None,
        then: Iterable[Substep] | Substep = (),
        discount: float | None = None,
        horizon: int | None = None,
        terminal: Any = NO_STATES,
        final: Any = None,
        fields: Sequence[str] | ByState = None,
        grid: Mapping[str, Any] | None = None,
        vectorized: bool = False,
        max_states: int = 250_000,
        progress: bool = True,
    ) -> MDP:
        """From `step(state, action, draw)`, which returns the next state and a dict of signals.

        It explores the states that `initial` can reach: a state, a list of them, or a mapping to
        their chances. States and actions are your own hashable objects. `actions` may be a
        function of the state, and `terminal` a predicate or states.

        `noise` is a mapping from draws to chances, a discrete scipy distribution, an `Empirical`,
        or a function of the state and action that returns one of those. Without it,
        `step(state, action)` returns a list of (chance, next state, signals). With a horizon,
        each of these functions may have a parameter named `period`.

        `then` lists the period's later parts, each a `Substep`. Their signals add up. `grid` maps
        each continuous field to its points, between which a next value is split.

        `final` may be a function from a state to its signals. `fields` may name the parts of a
        plain tuple. A `vectorized` step gets an array in each field of its arguments, and returns
        arrays; a large model's transitions are then never stored. After a second, a `progress` bar
        is shown on stderr.
        """
        if not callable(step):
            raise InputError("step must be a function of the state, the action and the draw.")
        later = list(then) if isinstance(then, Iterable) else [then]
        if not all(isinstance(substep, Substep) for substep in later):
            raise InputError("then takes a list of Substep(function, noise).")
        dynamics, finish = _described(step, actions, terminal, final, fields, max_states)
        axes = None if grid is None else GridAxes(grid, dynamics.field_names)
        if axes is not None and isinstance(start_of(initial)[0][0], Real) and fields is None:
            dynamics = replace(dynamics, field_names=list(axes.points)[:1])
        dynamics = replace(dynamics, noise=noise, then=later, vectorised=vectorized, grid=axes)
        return cls(model_from_dynamics(dynamics, initial, discount, horizon, progress, finish))

    @classmethod
    def from_rates(
        cls,
        events: Callable[..., Any],
        *,
        initial: Any,
        actions: Iterable[Any] | Callable[..., Iterable[Any]],
        flows: Callable[..., Mapping[str, Any]] | None = None,
        discount_rate: float = 0.0,
        horizon: None = None,
        terminal: Any = NO_STATES,
        final: Any = None,
        fields: Sequence[str] | ByState = None,
        max_states: int = 250_000,
        progress: bool = True,
    ) -> MDP:
        """In continuous time, from `events(state, action)`, which yields (rate, next state).

        An event may have a dict of signals as a third part, which is paid when it happens.
        `flows(state, action)` returns the signals that are paid per unit of time. A payment at the
        time t counts exp(-discount_rate * t) times. There is no `horizon`. The other arguments
        are those of `from_dynamics`.
        """
        if horizon is not None:
            raise InputError(NO_HORIZON)
        if not (callable(events) and (flows is None or callable(flows))):
            raise InputError("events and flows must be functions of the state and the action.")
        step = step_of_events(events, flows)
        dynamics, finish = _described(step, actions, terminal, final, fields, max_states)
        dynamics = replace(dynamics, discount_rate=checked_discount_rate(discount_rate))
        return cls(model_from_dynamics(dynamics, initial, 1.0, None, progress, finish))

    @classmethod
    def from_models(cls, models: Iterable[MDP] | Mapping[Any, MDP]) -> MDP:
        """Several models as the scenarios of one, for `Models`. A mapping gives them names.

        They have the same states, actions, start, discount, horizon and final payments. Their
        probabilities and signals may differ.
        """
        given = (
            list(models.values() if isinstance(models, Mapping) else models)
            if isinstance(models, Iterable)
            else []
        )
        if not given or not all(isinstance(mdp, MDP) for mdp in given):
            raise InputError("from_models takes a list of one or more MDPs, or a mapping to them.")
        names = Labels("model", list(models) if isinstance(models, Mapping) else len(given))
        return cls(stacked(at_one_rate([model_of(mdp, "from_models") for mdp in given]), names))

    @classmethod
    def from_arrays(
        cls,
        P: Any,
        signals: Mapping[str, Any] | None = None,
        *,
        discount: float | None = None,
        initial: Initial = None,
        terminal: Iterable[object] = (),
        states: Iterable[object] | None = None,
        actions: Iterable[object] | None = None,
        available: Any = None,
        bounds: tuple[Any, Any] | None = None,
        keep_zeros: bool = False,
        normalize: bool = False,
        horizon: int | None = None,
        final: ByState = None,
        fields: ByState = None,
        layout: Literal["state-first", "action-first", "action-last"] | None = None,
        by_period: bool | None = None,
        s_indices: Any = None,
        a_indices: Any = None,
    ) -> MDP:
        """From an (S, A, S) kernel, a matrix per action in a list or dict, or one (S*A, S) matrix.

        Matrices may be dense, sparse or DataFrames, which are read by label. Where the shape does
        not tell, `layout` says where the action's axis is, in `P` and in the signals. MATLAB's
        (S, S, A) is "action-last". With `s_indices` and `a_indices`, `P` has a row for each of
        those pairs, as in QuantEcon. With one more axis in front, it is a stack of scenarios; or,
        `by_period`, the kernel of each period. Signals may then have that axis too.

        A signal has shape (S,), (S, A), or that of `P`. `available` is an (S, A) mask of the
        actions that exist, and a reward of minus infinity rules one out too.
        `bounds` is (lower, upper), for the interval set. The listed successors are the non-zeros
        of a dense `P` (all, with `keep_zeros`), or the stored entries of a sparse one.
        """
        if signals is not None and not isinstance(signals, Mapping):
            raise InputError('signals must map names to arrays, as in signals={"cost": c}.')
        model = (model_by_period if by_period else model_from_arrays)(
            P,
            signals or {},
            discount=discount,
            initial=initial,
            terminal=terminal,
            states=states,
            actions=actions,
            available=available,
            bounds=bounds,
            keep_zeros=keep_zeros,
            normalize=normalize,
            horizon=horizon,
            layout=layout,
            pairs=(s_indices, a_indices),
        )
        if by_period is None:
            warn_if_periods(P, model.horizon)
        return cls(with_fields(with_final_payments(model, final), fields))

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        *,
        discount: float | None = None,
        initial: Initial = None,
        terminal: Iterable[object] | str = (),
        slip: float | str = 0.0,
        horizon: int | None = None,
        period: str | None = None,
        final: ByState = None,
        fields: ByState = None,
    ) -> MDP:
        """From a road map, or from a graph such as `to_networkx` gives.

        On a road map an action is an edge. With probability `slip`, a number or an edge
        attribute's name, it ends at one of the node's other neighbours. Numeric attributes are
        signals: an edge's is paid for choosing it, and a node's on arrival.
        """
        nodes = dict(getattr(graph, "nodes", {}))
        single = isinstance(terminal, tuple) and terminal in nodes
        ends = terminal_labels([terminal] if single else terminal)
        ends += terminal_nodes(nodes)
        table = table_of(graph, slip, ends)
        if isinstance(initial, tuple) and initial in nodes:
            initial = {initial: 1.0}
        if initial is None:
            initial = {
                node: data["initial"] for node, data in nodes.items() if "initial" in data
            } or None
        stated = graph.graph.get("discount") if discount is None else discount
        return cls.from_table(
            table,
            discount=stated,
            initial=initial,
            terminal=ends,
            horizon=graph.graph.get("horizon") if horizon is None else horizon,
            period=period or graph.graph.get("period"),
            fields=fields,
            final=final,
        )

    @classmethod
    def from_gymnasium(
        cls,
        environment: Any,
        *,
        discount: float | None = None,
        initial: Initial = None,
        signals: Mapping[str, Callable[[int, int, int, float, bool], float]] | None = None,
        horizon: int | None = None,
        final: ByState = None,
        fields: ByState = None,
    ) -> MDP:
        """From a tabular environment, its id or its table `P`, with the signal `reward`.

        `signals` adds functions of (state, action, next_state, reward, terminated). With neither
        a `discount` nor a `horizon`, the horizon is the environment's time limit. A state that
        runs enter only as they end is terminal, so `final` can give it a payment.
        """
        model = model_from_environment(
            environment, signals or {}, discount, horizon, initial, final
        )
        return cls(with_fields(model, fields))

    @classmethod
    def from_prism(
        cls,
        path: PathLike,
        *,
        discount: float | None = None,
        initial: Initial = None,
        terminal: Iterable[object] | str = (),
        horizon: int | None = None,
        final: ByState = None,
        fields: ByState = None,
        discount_rate: float | None = None,
    ) -> MDP:
        """From a .tra file of PRISM or Storm, with the label and reward files beside it.

        Each label gives the signals `label` and `enter_label`, and may be named in `terminal`.
        A `discount_rate`, which may be 0, says that a file without a type holds rates.
        """
        settings = {"initial": initial, "terminal": terminal, "horizon": horizon, "final": final}
        return cls(
            with_fields(
                model_from_tra(path, discount=discount, discount_rate=discount_rate, **settings),
                fields,
            )
        )

    @classmethod
    def from_drn(
        cls,
        path: PathLike,
        *,
        discount: float | None = None,
        initial: Initial = None,
        terminal: Iterable[object] | str = (),
        horizon: int | None = None,
        final: ByState = None,
        fields: ByState = None,
        discount_rate: float | None = None,
    ) -> MDP:
        """From Storm's DRN format. Each reward model is a signal, and labels are as for PRISM."""
        settings = {"initial": initial, "terminal": terminal, "horizon": horizon, "final": final}
        return cls(
            with_fields(
                model_from_drn(path, discount=discount, discount_rate=discount_rate, **settings),
                fields,
            )
        )

    @classmethod
    def from_bmdp(
        cls,
        path: PathLike,
        *,
        discount: float | None = None,
        initial: Initial = None,
        horizon: int | None = None,
        final: ByState = None,
        fields: ByState = None,
    ) -> MDP:
        """From bmdp-tool's format. Its terminal states have the label `reach`."""
        settings = {"initial": initial, "horizon": horizon, "final": final}
        return cls(with_fields(model_from_bmdp(path, discount=discount, **settings), fields))

    def to_table(self, path: PathLike | None = None) -> pd.DataFrame:
        """The transition table, also saved as CSV to `path` if one is given."""
        for reason in self._model.unusable.values():
            if NOT_CALCULATED in reason:  # the table would lose that column
                raise InputError(reason)
        frame = transition_frame(self._whole_periods("to_table"))
        if self.parameters:
            warn("the table holds the parameters' nominal values, and not their formulas.")
        if self._model.final:
            warn("a transition table holds no final payments. Give final again when you read it.")
        if path is not None:
            save_table(for_a_file(frame), path)
        return frame

    def to_networkx(self) -> Any:
        """A MultiDiGraph with an edge for each line of the table."""
        return graph_of(self._whole_periods("to_networkx"))

    def with_successors(self, extra: Extra, signals: Mapping[str, float] | None = None) -> MDP:
        """A copy that lists more successors, with probability 0, for nature to move mass to.

        `extra` maps a state or (state, action) to successors, or is a function of state and
        action, or "siblings": wherever the state's other actions lead. `signals` gives their
        values on the new moves, where like moves do not show them.
        """
        model = model_of(self, "with_successors")
        if model.substep is not None or model.time is not None or self.parameters:
            raise InputError(
                "with substeps, rates or parameters, list the new outcomes in the model's own "
                "functions: as draws of chance 0, or with a Parameter that starts at 0."
            )
        return MDP(with_successors(model, extra, signals or {}))

    def confidence_set(self, confidence: float = 0.95, set: SetKind | None = None) -> Shared:
        """A `Shared` set for every `Empirical` that the model uses, at this joint `confidence`.

        The kinds of `set`, and their conditions, are those of `Empirical.confidence_set`. The
        model's other laws are taken as known.
        """
        model = self._model if self._streamed is None else self._streamed.outline
        return confidence_set(observed_laws(model), confidence, set)

    def sample(self, count: int, seed: int = 0) -> MDP:
        """Independent draws of the parameters from their priors, as the scenarios of one model.

        Solve it under `Models`. Its solutions can `validate` themselves on fresh draws.
        """
        source = parametric_source(model_of(self, "sample"))
        if (
            whole_number(count, "count", 1) * sum(s.entry_count for s in source.distinct_stages)
            > MOST_SAMPLED
        ):
            raise InputError(
                f"{count:,} draws of this model pass the limit of {MOST_SAMPLED:,} transitions. "
                "Take fewer."
            )
        points = drawn_points(
            source, count, np.random.default_rng([whole_number(seed, "seed"), *b"sample"])
        )
        drawn = stacked([at_point(source, point) for point in points], Labels("model", count))
        return MDP(drawn.each_stage(lambda model: replace(model, sampled_from=source)))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """Those on which the rates, the chances or the signals depend, by name."""
        return tuple(parameters_of(self._model))

    def unreachable_states(self) -> list[Any]:
        """Those that no policy reaches from the start, by moves of positive probability."""
        return unreachable_states(self._whole_periods("unreachable_states"))

    def closed_classes(self) -> list[list[Any]]:
        """The least groups of states that no policy can leave."""
        return closed_classes(self._whole_periods("closed_classes"))

    @property
    def states(self) -> tuple[Any, ...]:
        """The states, in the order of arrays: text, or your own objects if it is from dynamics."""
        return tuple(self._model.states.as_given[: self._model.shown_count])

    @property
    def actions(self) -> tuple[Any, ...]:
        """The actions of all states together, in the order of arrays."""
        ends = self._streamed is not None and not self._streamed.has_rows.all()
        return (*self._model.actions.as_given, *[STAY] * ends)

    @property
    def signals(self) -> tuple[str, ...]:
        """The names that terms such as `total` can use."""
        return tuple(
            self._model.shown_signals if self._streamed is None else self._streamed.signals
        )

    @property
    def fields(self) -> pd.DataFrame:
        """A line for each state, and a column for each of its fields."""
        fields, index = (
            self._model.states.fields,
            pd.Index(self.states, name="state", tupleize_cols=False),
        )
        return pd.DataFrame(
            {name: list(field[: len(index)]) for name, field in fields.items()}, index
        )

    @property
    def discount(self) -> float:
        """The weight of each step, relative to the one before. With rates, of a unit of time."""
        time = self._model.time
        return self._model.discount if time is None else float(np.exp(-time.discount_rate))

    @property
    def horizon(self) -> int | None:
        """The number of periods, or `None` if there is no last one."""
        return self._model.horizon

    @property
    def initial(self) -> dict[Any, float]:
        """The probability of starting in each state, where it is not 0."""
        model = self._model
        return {
            model.states.dict_keys[s]: float(model.initial[s])
            for s in np.flatnonzero(model.initial)
        }

    @property
    def terminal(self) -> tuple[Any, ...]:
        """The states in which the process ends."""
        return tuple(
            self._model.states.as_given[s] for s in np.flatnonzero(self._model.always_terminal)
        )

    def actions_at(self, state: object) -> tuple[Any, ...]:
        """The actions that one state offers, in any period."""
        place, stages = self._model.states.index(state), self._model.distinct_stages
        if (whole := self._streamed) is not None:
            if not whole.has_rows[place]:
                return (STAY,)
            (block,) = whole.steps[0].rows_of(np.array([place]))
            return tuple(self._model.actions.as_given[code] for code in block.row_action)
        listed = [
            stage for stage in stages if stage.absent is None or not stage.absent[place]
        ] or stages
        codes = (model.row_action[row] for model in listed for row in model.rows_of(place))
        return tuple(self._model.actions.as_given[code] for code in dict.fromkeys(codes))

    def __repr__(self) -> str:
        model = self._model
        horizon = "" if model.horizon is None else f"horizon {model.horizon}, "
        size = model.shown_count, int(model.state_start[model.shown_count]), model.entry_count
        if self._streamed is not None:
            size = model.state_count, self._streamed.row_count, self._streamed.line_count
        timing = f"discount {model.discount}"
        if model.time is not None:
            timing = f"in continuous time, discount rate {model.time.discount_rate}"
        return (
            f"MDP({size[0]:,} states, {size[1]:,} state-action rows, {size[2]:,} transitions"
            f"{' in the first period' * bool(model.stages)}, {horizon}{timing}, signals "
            f"{self.signals})"
        )


def _described(
    step: Callable[..., Any], actions: Any, terminal: Any, final: Any, fields: Any, most: int
) -> tuple[Dynamics, Callable[[Model], Model]]:
    """The dynamics of a step without noise, and the function that adds what is given by state."""
    names = list(map(str, fields)) if isinstance(fields, list | tuple) else None
    actions = list(actions) if isinstance(actions, Iterator) else actions

    def finish(model: Model) -> Model:
        model = with_final_payments(model, final_by_state(final, model.states))
        return model if names else with_fields(model, fields)

    most = whole_number(most, "max_states", 1)
    return Dynamics(step, actions, None, (), Terminal(terminal), False, most, names), finish


def model_of(mdp: MDP, purpose: str = "this") -> Model:
    """Return the arrays behind a public `MDP`. A streamed one is stored for that purpose."""
    return mdp._model if mdp._streamed is None else stored_for(mdp._streamed, purpose)


def streamed_of(mdp: MDP) -> StreamedModel | None:
    """Return the model behind a public `MDP`, if its transitions are not stored."""
    return mdp._streamed
