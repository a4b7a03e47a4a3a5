"""Labels that are valid, but hardly what was meant."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping

from rgu_opt.model.identity import usual_spelling

_MISSING = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "<NA>"}
_RARE, _RARE_SHARE = 3, 0.002  # a label with so many lines, or that share of the commonest's
_COMMON = 5  # times as many lines as the rare one


def likeness(label: str) -> str | float:
    """What is left once case, spacing and the spelling of a number are ignored."""
    if re.fullmatch(r"[-+]?[0-9]{1,15}(\.0*)?", label):
        return float(label)
    folded = unicodedata.normalize("NFKC", usual_spelling(label)).casefold().rstrip(".,;:")
    if not folded.isascii():  # a character such as a zero-width space cannot be seen
        folded = "".join(letter for letter in folded if unicodedata.category(letter) != "Cf")
    return re.sub(r"[\s_]+|(?<=[a-z])-(?=[a-z])", " ", folded)


def label_slips(labels: Iterable[str], kind: str) -> Iterator[str]:
    """Yield a warning's text for labels that look missing, or that differ only slightly."""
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
    """Return the warning's text for two labels that may be meant as one."""
    return f"{first!r} and {second!r} are different {kind}s. If they are one, write them alike."


def twin_of(name: str, labels: Iterable[str]) -> str | None:
    """Find another label that differs from this one only slightly."""
    return next(
        (label for label in labels if label != name and likeness(label) == likeness(name)), None
    )


def stray_labels(counts: Mapping[str, float], kind: str) -> Iterator[str]:
    """Yield a warning's text for each rare label that is a common one with a stray character."""
    common: dict[str, str] = {}  # by their text with at most one character left out
    rare = [
        name
        for name, count in counts.items()
        if count <= max(_RARE, _RARE_SHARE * max(counts.values()))
    ]
    for name in sorted(counts, key=counts.__getitem__) if rare else ():
        common |= dict.fromkeys(_shortened(name), name)
    for name in rare:
        for near in (common[shorter] for shorter in _shortened(name)):
            numbered = re.sub(r"[-\d]", "", name) == re.sub(r"[-\d]", "", near)
            long_enough = min(len(name), len(near)) >= 2 + (len(name) == len(near))
            if counts[near] >= _COMMON * counts[name] and long_enough and not numbered:
                if likeness(name) != likeness(near):
                    yield (
                        f"the {kind} {name!r} is rare, with {counts[name]:,.0f} against "
                        f"{counts[near]:,.0f}. Did you mean {near!r}?"
                    )
                break


def _shortened(name: str) -> list[str]:
    return [name, *(name[:k] + name[k + 1 :] for k in range(len(name) * (len(name) <= 40)))]
