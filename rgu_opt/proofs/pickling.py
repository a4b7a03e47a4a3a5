"""Pickles a proof's trees as flat lists, as a deep one would pass the recursion limit."""

import copyreg
from typing import Any

from rgu_opt.proofs.parts import BoxNode
from rgu_opt.proofs.tree import TreeNode

# Breadth first: each node's fields, with the number of its halves in place of them.
Flat = list[dict[str, Any]]


def _flattened(root: BoxNode | TreeNode) -> tuple[Any, ...]:
    nodes: list[Any] = [root]
    for node in nodes:
        nodes.extend(node.halves)
    return _rebuilt, (type(root), [vars(node) | {"halves": len(node.halves)} for node in nodes])


def _rebuilt(kind: Any, flat: Flat) -> Any:
    nodes, first = [kind(**fields) for fields in flat], 1
    for node, fields in zip(nodes, flat, strict=True):
        node.halves = tuple(nodes[first : first + fields["halves"]])
        first += fields["halves"]
    return nodes[0]


copyreg.pickle(BoxNode, _flattened)
copyreg.pickle(TreeNode, _flattened)
