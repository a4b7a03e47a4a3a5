"""Labels that are valid, but hardly what was meant."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

_MISSING = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "<NA>"}


def likeness(label: str) -> str | float:
    """What is left once case, spacing and the spelling of a number are ignored."""
    if re.fullmatch(r"[-+]?[0-9]{1,15}(\.0*)?", label):
        return float(label)
    folded = unicodedata.normalize("NFKC", label).casefold()
    return re.sub(r"[\s_]+|(?<=[a-z])-(?=[a-z])", " ", folded)


def label_slips(labels: Iterable[str], kind: str) -> Iterator[str]:
    seen, told = dict[str | float, str](), False
    for name in labels:
        if name in _MISSING:
            yield (
                f"{name!r} is read like any other {kind}. If it means that the value is "
                "missing, delete those lines; otherwise rename it."
            )
        elif name == "*":
            yield f"'*' is read as one {kind}, and not as every {kind}. Write a line for each."
        if (first := seen.setdefault(likeness(name), name)) != name and not told:
            told = True
            yield twins(first, name, kind)


def twins(first: str, second: str, kind: str = "state") -> str:
    return f"{first!r} and {second!r} are different {kind}s. If they are one, write them alike."


def twin_of(name: str, labels: Iterable[str]) -> str | None:
    return next((own for own in labels if own != name and likeness(own) == likeness(name)), None)
