"""From logs to a model, with a confidence set over the moves that are taken to be possible."""

from __future__ import annotations

import json
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from rgu_opt.api.mdp import MDP, model_of
from rgu_opt.api.problem import Problem, SourceFile, set_origin
from rgu_opt.formats.expressions import constraint_list
from rgu_opt.formats.frames import transition_frame
from rgu_opt.formats.model_file import implied_objective, with_averaged_signals
from rgu_opt.formats.saving import save_table
from rgu_opt.formats.sheets import TableSource
from rgu_opt.formats.table import Table, read_table
from rgu_opt.formats.transitions import model_from_table
from rgu_opt.model import checks
from rgu_opt.model.checks import check_choice
from rgu_opt.model.table_options import TableOptions
from rgu_opt.sets.base import AmbiguitySet, settings_of, with_confidence
from rgu_opt.sets.confidence import confidence_in
from rgu_opt.sets.interval import Interval
from rgu_opt.sets.l1 import L1
from rgu_opt.sets.likelihood import Likelihood
from rgu_opt.studies.audit import audit, caveats
from rgu_opt.studies.estimate import Estimate, estimate
from rgu_opt.studies.logs import KEYS, tally
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError
from rgu_opt.support.files import PathLike, check_ours, check_writable, opens_with, write_text


class Fit:
    """A transition table with its set. It prints as an audit of the evidence."""

    def __init__(self, estimate: Estimate, signals: Table | None) -> None:
        self._estimate, self._signals = estimate, signals
        self._saved: Problem | None = None
        self.table: pd.DataFrame = estimate.table
        self.evidence: pd.DataFrame = estimate.evidence  # per state and action, thinnest first
        self.never_tried: list[tuple[str, str]] = estimate.never_tried

    @property
    def ambiguity(self) -> AmbiguitySet:
        """The set around `mdp`'s kernel."""
        found, ball = self._estimate, L1 if self._estimate.kind == "l1" else Likelihood
        ambiguity = Interval() if found.kind == "interval" else ball("radius", "sa", found.support)
        return with_confidence(ambiguity, confidence_in(found.claim))

    def mdp(self, *, discount: float, initial: checks.Initial = None) -> MDP:
        given: dict[str, Any] = {
            "initial": initial,
            "terminal": self._estimate.terminal,
            "signals": self._signals,
        }
        with warnings.catch_warnings():
            # Slips in the labels were reported as the log was read.
            warnings.filterwarnings("ignore", "the transition table: '")
            model = model_from_table(self.table, discount=discount, **given)
        return MDP(with_averaged_signals(model, self._estimate.signal_notes))

    def save(
        self,
        path: PathLike,
        *,
        discount: float,
        initial: checks.Initial = None,
        minimize: str | None = None,
        maximize: str | None = None,
        subject_to: Iterable[str] | str = (),
    ) -> Problem:
        """Write the model file, and its table beside it with the suffix .csv.

        A table of that name is replaced only if an earlier `save` wrote it.
        """
        path, mdp = Path(path), self.mdp(discount=discount, initial=initial)
        beside = path.with_suffix(".csv")
        if path.suffix.lower() != ".toml":
            raise InputError(f"{path} is to be a model file. End its name in .toml.")
        if beside.resolve() in (Path(file).resolve() for file in self._estimate.files):
            raise InputError(
                f"the table would replace the input {beside}. Give the model another name."
            )
        check_ours(
            beside, lambda: _were_fitted(path, beside), "Move it, or give the model another name."
        )
        check_writable(path)
        goals = {
            verb: str(text)
            for verb, text in (("minimize", minimize), ("maximize", maximize))
            if text is not None
        }
        goals, constraints = (
            goals or implied_objective(model_of(mdp)),
            list(map(str, constraint_list(subject_to))),
        )
        problem = Problem(mdp, subject_to=constraints, ambiguity=self.ambiguity, **goals)  # type: ignore[arg-type]
        keys, joined = ["state", "action", "next_state"], transition_frame(model_of(mdp))
        save_table(
            self.table.merge(
                joined[keys + [c for c in joined if c not in self.table]], on=keys, how="left"
            ),
            beside,
        )
        start = (
            {}
            if initial is None
            else {"initial": initial if isinstance(initial, str) else mdp.initial}
        )
        sections = {
            "mdp": {
                "transitions": beside.name,
                "discount": mdp.discount,
                **start,
                "terminal": self._estimate.terminal,
            },
            "ambiguity": settings_of(self.ambiguity),
            "problem": goals | {"subject_to": constraints},
        }
        text = "".join(
            f"\n[{name}]\n" + "".join(f"{k} = {_toml(v)}\n" for k, v in section.items())
            for name, section in sections.items()
        )
        self._saved = problem
        set_origin(problem, origin := SourceFile({}, [], caveats(self._estimate)))
        notes = "".join(f"# {note}\n" for note in origin.notes)
        write_text(path, f"{notes}\nformat = 1\n{text}")
        return problem

    def audit(self, initial: checks.Initial = None) -> str:
        """With a start, it also lists the states that the logs show no way to reach.

        After `save`, it takes a few seconds to show what the set costs the saved problem.
        """
        return audit(self._estimate, self.mdp(discount=0.5, initial=initial), self._saved)

    def __str__(self) -> str:
        return self.audit()

    def __repr__(self) -> str:
        return (
            f"Fit({int(self.evidence['count'].sum()):,} transitions, {len(self.evidence):,} "
            "state-action rows)"
        )


def _were_fitted(model: Path, table: Path) -> bool:
    """Whether the two files are those of an earlier `save`."""
    ours = [*KEYS, "count", "probability"]
    headers = (
        ",".join(f"{quote}{name}{quote}" for name in (*ours, of_set))
        for of_set in ("lower", "radius")
        for quote in ("", '"')
    )
    return opens_with(model, "# Fitted:") and any(opens_with(table, header) for header in headers)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
        )
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def fit(
    logs: TableSource,
    *,
    confidence: float = 0.95,
    set: Literal["auto", "interval", "l1", "likelihood"] = "auto",
    possible: TableSource | Mapping[Any, Iterable[Any]] = "all",
    terminal: Iterable[object] | str = (),
    columns: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
    signals: TableSource | None = None,
    fixed_counts: bool = False,
    encoding: str | None = None,
    id: str | None = None,
    time: str | None = None,
) -> Fit:
    """Estimate a model from lines of state, action, next_state, and maybe count and signals.

    `columns` maps those names to the log's own. `possible` is "all", "seen", a table of state,
    next_state and maybe action, or such a mapping; what it leaves out cannot happen.
    `confidence` holds only if that is true: it does not cover a move or a state that is left out,
    such as a rare one that the log missed. With "all", the states are those of the log.
    The default `set` holds the whole true kernel. "likelihood" is several times narrower, and
    covers each goal's true level at about that confidence. `signals` is a table of known signals.
    `fixed_counts` says that the number of samples of each row was chosen beforehand, which narrows
    the set. A log may instead have a line per step, without next_state: `id` names the column of
    whose step it is, and `time` the one that orders the steps. See docs/data.md.
    """
    checks.checked_confidence(confidence)
    check_choice("set", set, ("auto", "interval", "l1", "likelihood"))
    ends, options = checks.terminal_labels(terminal), TableOptions.of(columns, ignore, encoding)
    found = estimate(
        tally(logs, options, ends, id, time), possible, ends, set, confidence, fixed_counts
    )
    files = [str(given) for given in (logs, possible, signals) if isinstance(given, str | Path)]
    known = None if signals is None else read_table(signals, "the signals table", options)
    return Fit(found._replace(files=files), known)
