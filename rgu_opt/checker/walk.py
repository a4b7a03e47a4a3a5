"""Walks a tree that a certificate lists depth first, first halves first."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from rgu_opt.checker.fields import Field, Rejected

Node = TypeVar("Node")


def leaves(
    steps: Field, root: Node, replays: Mapping[str, Callable[[Node, Field], list[Node]]]
) -> Iterator[tuple[Node, Field]]:
    """Each leaf with its step. `replays` gives, by a step's name, the nodes that replace one."""
    pending = [root]
    for step in steps:
        if not pending:
            step.malformed("inside the tree")
        kind, node = step[0].one_of(*replays, "leaf"), pending.pop()
        if kind == "leaf":
            yield node, step
        else:
            pending += reversed(replays[kind](node, step))
    if pending:
        raise Rejected("the tree leaves a node without a bound")
