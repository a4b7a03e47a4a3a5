"""Model files in TOML, and bare tables, with the settings that override them."""

from __future__ import annotations

import dataclasses
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from rgu_opt.formats.explicit.bmdp import model_from_bmdp
from rgu_opt.formats.explicit.drn import model_from_drn
from rgu_opt.formats.explicit.tra import model_from_tra
from rgu_opt.formats.expressions import constraint_list, parse_expression
from rgu_opt.formats.fields import with_fields
from rgu_opt.formats.other_formats import refuse_other_formats
from rgu_opt.formats.polyhedron_table import read_rows
from rgu_opt.formats.transitions import model_from_table
from rgu_opt.model.checks import NoTiming, check_choice
from rgu_opt.model.labels import header_key
from rgu_opt.model.mdp import Model
from rgu_opt.policies.classes import PolicyClass, class_from
from rgu_opt.sets.base import AmbiguitySet, check_shape, with_confidence
from rgu_opt.sets.confidence import confidence_in
from rgu_opt.sets.polyhedron import LinearRows
from rgu_opt.sets.registry import SETS, implied_set
from rgu_opt.sets.shared import Shared
from rgu_opt.support.errors import InputError, located, suggestion, warn
from rgu_opt.support.files import PathLike, reading, unzipped_name
from rgu_opt.terms.expression import Constraint, Expression

FORMAT = 1
MOST_BYTES = 64 * 2**20

_SLASHES = "Write a path with / in place of \\."
_DIALECTS: dict[str, Callable[..., Model]] = {
    "table": model_from_table,
    "prism": model_from_tra,
    "drn": model_from_drn,
    "bmdp": model_from_bmdp,
}
_FILES = "transitions", "signals", "final", "fields", "flows", "rows"
_NUMBER = int, float
_KEYS: dict[str, dict[str, tuple[tuple[type, ...], str]]] = {
    "mdp": {
        "transitions": ((str,), '"table.csv"'),
        "discount": (_NUMBER, "0.95"),
        "horizon": ((int,), "20"),
        "discount_rate": (_NUMBER, "0.03"),
        "flows": ((str,), '"flows.csv"'),
        "period": ((str,), '"year"'),
        "noise": ((str,), '"demand"'),
        "law": ((str,), '"weekday"'),
        "final": ((str,), '"salvage.csv"'),
        "initial": ((str, dict), '"uniform", or { new = 1.0 }'),
        "terminal": ((list, str), '["scrapped"]'),
        "signals": ((str,), '"costs.csv"'),
        "fields": ((str,), '"states.csv"'),
        "columns": ((dict,), '{ state = "before", next_state = "after" }'),
        "ignore": ((list, str), '["notes"]'),
        "encoding": ((str,), '"cp1252"'),
        "normalize": ((bool,), "true"),
        "dialect": ((str,), '"table", "prism", "drn" or "bmdp"'),
    },
    "ambiguity": {
        "set": ((str,), '"l1"'),
        "radius": ((*_NUMBER, str, dict), "0.2, or a column's name"),
        "weights": ((str, dict, list), '"a column", or { new = 1, worn = 2 } by name'),
        "lower": ((list,), "[0.1, 0.6, 1]"),
        "upper": ((list,), "[0.3, 0.8, 1]"),
        "risk": ((str,), '"worst", "mean", "cvar" or "regret"'),
        "level": (_NUMBER, "0.1"),
        "constraint_risk": ((str,), '"worst", "mean" or "cvar"'),
        "shared": ((bool,), "true"),
        "rows": ((str,), '"rows.csv"'),
        "rectangular": ((str,), '"s" or "sa"'),
        "support": ((str,), '"listed" or "all"'),
    },
    "problem": {
        "minimize": ((str,), '"total(cost)"'),
        "maximize": ((str,), '"total(reward)"'),
        "subject_to": ((list, dict, str), '["total(downtime) <= 4"]'),
        "tolerance": (_NUMBER, "1e-9"),
        "nature": ((str,), '"worst" or "best"'),
    },
    "policy": {
        "kind": ((str,), '"monotone", "tied" or "adaptive"'),
        "order": ((list,), '["wait", "start"]'),
        "increasing": ((list, str), '["age"]'),
        "decreasing": ((list, str), '["stock"]'),
        "by": ((list, str), '["risk"]'),
    },
}
_SECTION = {key: section for section, keys in _KEYS.items() for key in keys}
_SECTION["parameters"] = "mdp"  # it has a section of its own, whose keys are the user's
_SET_KEYS = {
    name: [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    + ["rows", "shared"] * (name not in ("none", "models", "parameters"))
    for name, kind in SETS.items()
} | {"polyhedron": ["rows", "rectangular", "support"]}

Sections = dict[str, dict[str, Any]]


class Declaration(NamedTuple):
    model: Model
    ambiguity: AmbiguitySet | None
    minimize: Expression | None
    maximize: Expression | None
    constraints: list[Constraint]
    tolerance: float | None
    nature: Any
    files: list[str]
    notes: list[str]
    policy_class: PolicyClass | None


def is_bare_table(path: PathLike) -> bool:
    """Say whether the file is a table by itself, and not a model file in TOML."""
    return not unzipped_name(path).lower().endswith(".toml")


def read_model(
    path: PathLike, overrides: Mapping[str, Any], polyhedron: type[LinearRows]
) -> Declaration:
    """Paths in a file are relative to it; paths in `overrides` are used as given."""
    path, bare = Path(path), is_bare_table(path)
    sections: Sections = {section: {} for section in _KEYS}
    if bare:
        if (
            not os.path.exists(str(path).partition("#")[0]) and not os.path.exists(path)
        ) or os.path.isdir(path):
            raise InputError(f"cannot read {path}: there is no such file. Check the path.")
        if "dialect" not in overrides:
            refuse_other_formats(path)
        sections["mdp"]["transitions"] = str(path)
    else:
        sections |= _read_sections(path)
    _override(sections, overrides)
    files = [str(sections[_SECTION[key]][key]) for key in _FILES if key in sections[_SECTION[key]]]
    files += [file.partition("#")[0] for file in files]  # a workbook, without its sheet
    with located(str(path)):
        model = _model(sections["mdp"], bare)
        with located("" if bare else "[ambiguity]"):
            ambiguity = _ambiguity(sections["ambiguity"], model, bare, polyhedron)
        given = any(_SECTION[key] == "problem" for key in overrides)
        with located("" if bare else "[problem], with your overrides" if given else "[problem]"):
            goals = _goals(sections["problem"], model, bare, sections["ambiguity"].get("weights"))
        as_fitted = not bare and all(_SECTION[key] != "ambiguity" for key in overrides)
        notes = _fitting_notes(path) if as_fitted else []
        if notes and ambiguity is not None:
            ambiguity = with_confidence(ambiguity, confidence_in(notes[0]))
        tolerance, nature = (
            sections["problem"].get("tolerance"),
            sections["problem"].get("nature", "worst"),
        )
        with located("[policy]"):
            policies = class_from(sections["policy"]) if sections["policy"] else None
        model = with_averaged_signals(model, notes)
        return Declaration(model, ambiguity, *goals, tolerance, nature, files, notes, policies)


def _read_sections(path: Path) -> Sections:
    with reading(path, MOST_BYTES) as file:
        text = file.read()
    with located(str(path)):
        try:
            document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not valid TOML: {error}. {_toml_cure(text, error)}") from None
        if type(version := document.pop("format", FORMAT)) is not int:
            raise InputError(f"format cannot be {version!r}. Write format = {FORMAT}.")
        if version != FORMAT:
            raise InputError(f"format is {version}, and this version reads {FORMAT}. Upgrade it.")
        if not isinstance(parameters := document.pop("parameters", {}), dict):
            raise InputError("parameters must be a section. Write [parameters] above its keys.")
        for section, values in document.items():
            _check_key(section, [*_KEYS, "parameters"], "section or key")
            if not isinstance(values, dict):
                raise InputError(f"{section} must be a section. Write [{section}] above its keys.")
            with located(f"[{section}]"):
                for key, value in values.items():
                    _check_key(key, _KEYS[section], "key")
                    kinds, example = _KEYS[section][key]
                    if not isinstance(value, kinds):
                        raise InputError(f"{key} cannot be {value!r}. Write {key} = {example}.")
    if parameters:
        document.setdefault("mdp", {})["parameters"] = parameters
    for key in _FILES:
        if key in document.get(_SECTION[key], {}):
            if not (given := document[_SECTION[key]][key]) or re.search(r"[\x00-\x1f]", given):
                raise InputError(f"{path}: {key} cannot be {given!r}. Name a file. {_SLASHES}")
            document[_SECTION[key]][key] = str(path.parent / given)
    return document


def _toml_cure(text: str, error: Exception) -> str:
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1] if found else text.rstrip().rpartition("\n")[2]
    cure = "Write each key once, as key = value, with text in straight quotes and numbers as 0.95."
    return f"The line is {line[:80]!r}. " + (_SLASHES if "\\" in line else cure)


def _check_key(key: str, known: Collection[str], kind: str) -> None:
    if key in known:
        return
    hint = f"Move it under [{_SECTION[key]}]." if key in _SECTION else suggestion(key, known)
    raise InputError(f"unknown {kind} {key!r}. {hint}")


def _override(sections: Sections, overrides: Mapping[str, Any]) -> None:
    if "minimize" in overrides or "maximize" in overrides:
        sections["problem"] = {
            k: v for k, v in sections["problem"].items() if not k.endswith("imize")
        }
    if (name := str(overrides.get("set", "")).lower()) in _SET_KEYS:
        kept = sections["ambiguity"].items()
        sections["ambiguity"] = {key: value for key, value in kept if key in _SET_KEYS[name]}
    if overrides.get("kind", sections["policy"].get("kind")) != sections["policy"].get("kind"):
        sections["policy"] = {}
    for key, value in overrides.items():
        _check_key(key, _SECTION, "setting")
        if key == "parameters" and isinstance(value, Mapping):
            sections["mdp"][key] = sections["mdp"].get(key, {}) | dict(value)
            continue
        sections[_SECTION[key]][key] = value


def without_set(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides that load the same file with no ambiguity."""
    return {k: v for k, v in overrides.items() if _SECTION.get(k) != "ambiguity"} | {"set": "none"}


def _model(settings: dict[str, Any], bare: bool) -> Model:
    if "transitions" not in settings:
        raise InputError('transitions is missing. Write transitions = "table.csv" under [mdp].')
    path = settings.pop("transitions")
    suffix = Path(unzipped_name(path)).suffix.lower()
    dialect = settings.pop("dialect", {".tra": "prism", ".drn": "drn"}.get(suffix, "table"))
    check_choice("dialect", dialect, tuple(_DIALECTS))
    if {"noise", "law"} & settings.keys() and dialect != "table":
        raise InputError("a noise is a column of a table. Remove it, or give the model as a table.")
    fields = settings.pop("fields", None)
    try:
        return with_fields(_DIALECTS[dialect](path, **settings), fields)
    except NoTiming:  # only the table can say that it has rates, which need none
        raise InputError(
            "a table needs a discount or a horizon. Pass --discount 0.95 (1 for none) or "
            "--horizon 20, say; or end a model file in .toml."
            if bare
            else "discount is missing. Write discount = 0.95 under [mdp], or pass --discount."
        ) from None


def implied_objective(model: Model, weights: object = None) -> dict[str, str]:
    """Return the objective of a table whose only signal is a cost or a reward."""
    of_set = header_key(weights) if isinstance(weights, str) else None
    only = [name for name in model.shown_signals if name != "radius" and header_key(name) != of_set]
    only = only or list(model.unusable)
    # Where the only other columns are faulty, one of them may be the objective that was meant.
    only += [
        name
        for name in model.unusable
        if name.lower() in {"cost", "reward"} - {*map(str.lower, only)}
    ]
    if len(only) != 1 or only[0].lower() not in ("cost", "reward"):
        return {}
    return {"minimize" if only[0].lower() == "cost" else "maximize": f"total({only[0]})"}


def _ambiguity(
    settings: dict[str, Any], model: Model, bare: bool, polyhedron: type[LinearRows]
) -> AmbiguitySet | None:
    implied = implied_set(model)
    implied = implied if bare or not model.nominal_stated or implied == "parameters" else None
    name = settings.pop("set", implied)
    if name is None:
        if settings:
            raise InputError(
                f'{next(iter(settings))} needs a set. Write set = "l1" (--set l1), say.'
            )
        if model.lower is not None:
            warn('the columns lower and upper are unused. To use them, write set = "interval".')
        return None
    if (name := str(name).lower()) not in _SET_KEYS:
        raise InputError(f"unknown set {name!r}. {suggestion(name, _SET_KEYS)}")
    for key in settings:
        if key not in _SET_KEYS[name]:
            raise InputError(f"the set {name!r} takes no {key}. Remove it, or choose another set.")
    if "radius" in _SET_KEYS[name] and not {"radius", "lower", "upper"} & settings.keys():
        raise InputError(
            f"the set {name!r} needs a radius. Write radius = 0.2 (--radius 0.2), say."
        )
    radius = settings.get("radius")
    numeric = isinstance(radius, str) and re.fullmatch(r"[-+\d.,% ]+", radius)
    if numeric and radius not in model.signals:
        raise InputError(f"radius is the text {radius!r}. Write a number, as 0.2, without quotes.")
    if name == "polyhedron":
        if "rows" not in settings:
            raise InputError('a polyhedron needs its table. Write rows = "rows.csv" (--rows).')
        check_shape(settings.get("rectangular", "s"), support := settings.get("support", "listed"))
        return polyhedron(read_rows(settings["rows"], model.table_options), support)
    rows, shared = settings.pop("rows", None), settings.pop("shared", False)
    ambiguity = SETS[name](**settings)
    if shared:
        if rows is not None:
            raise InputError("a shared set takes no rows. Remove one of the two.")
        return Shared(ambiguity)
    if rows is None:
        return ambiguity
    return ambiguity & polyhedron(read_rows(rows, model.table_options), "listed")


def _goals(
    settings: dict[str, Any], model: Model, bare: bool, weights: object
) -> tuple[Expression | None, Expression | None, list[Constraint]]:
    if bare and not {"minimize", "maximize"} & settings.keys():
        settings |= implied_objective(model, weights)
    verbs = [verb for verb in ("minimize", "maximize") if verb in settings]
    if len(verbs) != 1:
        raise InputError(
            'give exactly one of minimize and maximize, as in minimize = "total(cost)" '
            '(flag: --minimize "total(cost)").'
        )
    objective = settings[verbs[0]]
    with located(verbs[0]):
        objective = parse_expression(objective) if isinstance(objective, str) else objective
    with located("subject_to"):
        constraints = constraint_list(settings.get("subject_to", ()))
    return (
        (objective, None, constraints) if verbs == ["minimize"] else (None, objective, constraints)
    )


def with_averaged_signals(model: Model, notes: list[str]) -> Model:
    """Mark the signals that the notes of a fit call noisy."""
    noisy = [name for name in model.signals if any(f"{name!r} is noisy" in note for note in notes)]
    return replace(model, averaged=tuple(noisy)) if noisy else model


def _fitting_notes(path: PathLike) -> list[str]:
    """The comments with which `fit` opens a model file."""
    with reading(path, MOST_BYTES) as file:
        notes = [line[1:].strip() for line in takewhile(lambda line: line[0] == "#", file)]
    if not (notes and notes[0].startswith("Fitted:")):
        return []
    if "provided that" not in notes[0]:  # release 0.1.0 left the condition out
        notes[0] += (
            " This holds provided that the model allows every move and state that can occur. "
            "The confidence does not cover a rare one that the log missed."
        )
    return notes
