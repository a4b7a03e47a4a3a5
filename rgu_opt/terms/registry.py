"""The terms that an expression's text can name."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

Takes = Literal["nothing", "one column", "one term", "terms"]
Builder = TypeVar("Builder", bound=Callable[..., Any])


class Term(NamedTuple):
    build: Callable[..., Any]
    takes: Takes


TERMS: dict[str, Term] = {}


def named(name: str, takes: Takes) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        TERMS[name] = Term(build, takes)
        return build

    return register
