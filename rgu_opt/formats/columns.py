"""What the columns of a table are called: by us, by other tools, and by the user."""

import re
from collections.abc import Collection, Iterable, Sequence

from rgu_opt.formats.saving import unguarded
from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import header_key
from rgu_opt.model.table_options import PLAIN, TableOptions
from rgu_opt.support.errors import InputError, close_match, listing, suggestion

LABELS = ("state", "action", "next_state", "scenario")
RESERVED = (*LABELS, "probability", "lower", "upper", "terminated", "count", "radius")
CRAAM = dict(zip(("idstatefrom", "idaction", "idstateto", "idoutcome"), LABELS, strict=True))
_OURS = {header_key(name): name for name in RESERVED} | CRAAM

# The usual names, as `header_key` leaves them. Those after the bar are often signals too.
_USUAL = {
    "state": "from fromstate statefrom source sourcestate src origin currentstate s | obs current",
    "action": "act decision | a choice",
    "next_state": "to tostate stateto dest destination dst targetstate successor newstate next "
    "s' snext nexts sprime | target nextobs sp s2",
    "probability": "prob transitionprobability transitionprob | p pr chance",
    "count": "counts freq frequency | n",
    "terminated": "done terminal isdone isterminal dones terminals terminations |",
}
_SIDES = {
    "state": "start starting begin from before prev previous prior old current cur curr pre source "
    "src origin initial init last earlier former past lag",
    "next_state": "end ending to after next nxt new post final dest destination dst target "
    "following resulting result successor prime ' +",
}


def check_signal_names(names: Iterable[object], taken: Iterable[str] = ()) -> None:
    """Refuse the names of signals that would mean something else as a table's columns."""
    reserved = {*_OURS, *map(header_key, taken)} - {"radius"}
    for name in (name for name in names if header_key(str(name)) in reserved):
        raise InputError(f"a signal cannot be named {name!r} here. Rename it.")


def usual_names(column: str) -> list[list[str]]:
    """The sure ones, and then the others."""
    return [tier.split() for tier in _USUAL.get(column, "").split("|")]


def usual_column(column: str, cells: Iterable[str], tiers: int = 2) -> str | None:
    """Find the user's column that has a usual name for one of ours."""
    keys = {cell: header_key(cell).replace(".", "") for cell in cells}
    for tier in usual_names(column)[:tiers]:
        if len(found := [cell for cell, key in keys.items() if key in tier]) > 1:
            raise InputError(
                f"the columns {listing(found)} could each be {column}. Say which: "
                f"--column {column}={found[0]} (in Python: columns=)."
            )
        if found:
            return found[0]
    return None


def side_of(name: str) -> str | None:
    """Which end of a move a column's name speaks of: "state", "next_state", or neither."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+|['+]", name)
    rest = {word.casefold() for word in words} - {"state", "states"}
    rest |= {header_key(name).replace(".", "").replace("state", "")}
    sides = [side for side, known in _SIDES.items() if rest & set(known.split())]
    return sides[0] if len(sides) == 1 else None


def misspelling(column: str, cells: Iterable[str]) -> str | None:
    """A column that is nearer to this name than to any other that we know.

    It is never one whose name speaks of the other end of a move.
    """
    known = {key: name for name in _USUAL for tier in usual_names(name) for key in tier} | _OURS
    known[header_key(column)] = column
    for cell in cells:
        if column in _SIDES and side_of(cell) not in (None, column):
            continue
        key = header_key(cell)
        short = key and key not in known and header_key(column).startswith(key)
        nearest = close_match(key, known)
        if short or (nearest and known[nearest] == column and close_match(cell, [column])):
            return cell
    return None


class Names:
    """Reads a header. A column that is `wanted` and absent may go by one of its usual names.

    `names_read` are a reader's further columns, which are read as text.
    """

    def __init__(
        self,
        options: TableOptions = PLAIN,
        wanted: Collection[str] = (),
        names_read: Collection[str] = (),
    ) -> None:
        self.options, self._wanted, self.texts = options, wanted, (*LABELS, *names_read)
        self._known = _OURS | {header_key(name): name for name in names_read}
        self._ignored, self._renamed = set(map(header_key, options.ignore)), {}
        for ours, theirs in options.columns.items():
            if header_key(ours) not in _OURS and header_key(ours) != header_key(theirs):
                turned = header_key(theirs) in _OURS
                cure = f"Write {theirs}={ours}." if turned else suggestion(ours, RESERVED)
                raise InputError(f"no column can be renamed to {ours!r}. {cure}")
            self._renamed[header_key(theirs)] = _OURS.get(header_key(ours), theirs)

    def is_named(self, cell: str) -> bool:
        """Whether the user has said what this column is."""
        return header_key(cell) in self._renamed

    def is_ignored(self, cell: str) -> bool:
        return header_key(cell) in self._ignored

    def __call__(self, header: Sequence[object]) -> list[str]:
        keys = [header_key(str(cell)) for cell in header]
        taken = {self._renamed[key] for key in keys if key in self._renamed}
        names = []
        for key, cell in zip(keys, header, strict=True):
            name = self._known.get(key, unguarded(label_of(cell)))
            lost = name in taken or (key in self._ignored and name in RESERVED)
            names.append(self._renamed.get(key, f"{name} (not used)" if lost else name))
        # Beside bounds, a column such as `p` is a signal.
        wanted = [name for name in self._wanted if name != "probability" or "lower" not in names]
        for column in wanted:
            free = (n for n in names if n not in RESERVED and not self.is_named(n))
            free = (name for name in free if not self.is_ignored(name))
            if column not in names and (found := usual_column(column, free)) is not None:
                names[names.index(found)] = column
                if column == "state":  # then `to` is no signal either
                    wanted += ["action", "next_state"]
        return names
