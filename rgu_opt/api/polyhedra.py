"""The public Polyhedron and Vertices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.api.mdp import MDP, model_of
from rgu_opt.formats.polyhedron_table import read_rows, rows_frame
from rgu_opt.formats.saving import save_table
from rgu_opt.formats.sheets import TableSource
from rgu_opt.model.identity import label_of
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.oracles.polytope.vertices import Factor, Product, VertexFinder
from rgu_opt.sets.base import AmbiguitySet, Support, bind
from rgu_opt.sets.entries import Entries, Key
from rgu_opt.sets.polyhedron import LinearRows, closing_rows, hull_rows, rows_of
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError
from rgu_opt.support.files import PathLike

MOST_LISTED_NUMBERS = 20_000_000


def _on_all_successors(mdp: MDP, ambiguity: AmbiguitySet) -> RectangularNature:
    if not isinstance(mdp, MDP) or not isinstance(ambiguity, AmbiguitySet):
        raise InputError("give an MDP and then a set, such as L1(0.2).")
    if model_of(mdp).period is not None:
        raise InputError(
            "the table varies by period, and so does the set. Give one period's table."
        )
    return bind(ambiguity, model_of(mdp), all_successors=True).as_rectangular()


class Polyhedron(LinearRows):
    """Linear rows per state: `{state: [(coefficients, sense, limit), ...]}`.

    `coefficients` maps (action, next_state), or an auxiliary variable's name, to a number, and
    `sense` is "<=", ">=" or "==". What no row mentions is free: intersect with `&` to bound it.
    """

    @classmethod
    def from_vertices(cls, vertices: Mapping[Any, Any], support: Support = "listed") -> Polyhedron:
        """Each state's convex hull of a list of `{(action, next_state): probability}`."""
        if not isinstance(vertices, Mapping):
            raise InputError("from_vertices takes a mapping from states to lists of vertices.")
        return cls({s: hull_rows(label_of(s), listed) for s, listed in vertices.items()}, support)

    @classmethod
    def from_table(cls, rows: TableSource, support: Support = "listed") -> Polyhedron:
        """From a path or DataFrame with one line per coefficient. See docs/formats.md."""
        return cls(read_rows(rows), support)

    @classmethod
    def from_set(cls, mdp: MDP, ambiguity: AmbiguitySet) -> Polyhedron:
        """The rows of any polyhedral set: a built-in one, a declared one, or a combination."""
        nature, rows = _on_all_successors(mdp, ambiguity), {}
        model = nature.model
        for state in np.flatnonzero(~model.terminal).tolist():
            if not (form := nature.form(state)).polyhedral:
                raise InputError(
                    f"the set of state {model.states[state]!r} is curved. Use a linear one."
                )
            entries = Entries(model, state)
            rows[model.states[state]] = list(rows_of(form, entries))
            if model.spare is not None:
                rows[model.states[state]] += closing_rows(entries, model.state_count)
        return cls(rows, "listed" if model.spare is None else "all")

    def to_table(self, path: PathLike | None = None) -> pd.DataFrame:
        """The table that `from_table` and model files read, also saved to `path` if given."""
        frame = rows_frame(self._rows)
        if path is not None:
            save_table(frame, path)
        return frame


class Vertices:
    """The extreme points of a polyhedral set on a model.

    Iterating gives each kernel of the product, lazily, as
    `{state: {(action, next_state): probability}}`.
    """

    def __init__(self, mdp: MDP, ambiguity: AmbiguitySet) -> None:
        self._finder = VertexFinder(_on_all_successors(mdp, ambiguity))
        self._model = self._finder.nature.model

    @cached_property
    def _product(self) -> Product:
        return self._finder.product()

    @property
    def count(self) -> int:
        """Of the product over all states."""
        return self._product.count

    def at(self, state: object) -> pd.DataFrame:
        """One state's vertices, one per line, under the columns (action, next_state)."""

        place = self._model.states.index(state)
        entries, keys = self._model.entries_of(place), Entries(self._model, place).keys()
        factors = [Factor(f.entries - entries.start, f.points) for f in self._finder.factors(place)]
        product = Product(self._finder.nature.center[entries], factors)
        if product.count * len(keys) > MOST_LISTED_NUMBERS:
            raise InputError(
                f"state {label_of(state)!r} has {product.count:,} vertices, past the limit of "
                f"{MOST_LISTED_NUMBERS:,} numbers in one table. Iterate over the product instead."
            )
        names = ["action", "next_state", "outcome"][: max(map(len, keys))]
        columns = pd.MultiIndex.from_tuples([(*key, "")[: len(names)] for key in keys], names=names)
        return pd.DataFrame(product.kernels(range(product.count)), columns=columns)

    def __iter__(self) -> Iterator[dict[str, dict[Key, float]]]:
        model = self._model
        keys = {s: Entries(model, s).keys() for s in np.flatnonzero(~model.terminal).tolist()}
        for (kernel,) in self._product.batches(1):
            yield {
                model.states[s]: dict(zip(key, kernel[model.entries_of(s)].tolist(), strict=True))
                for s, key in keys.items()
            }
