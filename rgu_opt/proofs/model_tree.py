"""A tree over a list of kernels, as the plain data that `checker/model_tree.py` reads."""

import math
from collections.abc import Callable
from typing import Any

from rgu_opt.checker.fields import packed
from rgu_opt.policies.cells import ActionSplit
from rgu_opt.proofs.parts import WitnessedKernel
from rgu_opt.proofs.tree import ModelCut, ModelTreeProof, WeightedBound, Weighting, depth_first


class _Listing:
    """Writes each object once, however often it is used."""

    def __init__(self, written: Callable[[Any], Any]) -> None:
        self._written, self._places, self.records = written, dict[int, int](), list[Any]()

    def place(self, item: Any) -> int | None:
        if item is not None and id(item) not in self._places:
            self._places[id(item)] = len(self.records)
            self.records.append(self._written(item))
        return self._places.get(id(item))


def model_tree_record(
    proof: ModelTreeProof, kernel: Callable[[WitnessedKernel], Any]
) -> dict[str, Any]:
    """Write the tree depth first. The cuts and weights that leaves share are listed once."""

    def point(given: Any) -> list[Any]:
        return list(map(kernel, given)) if isinstance(given, list) else given.tolist()

    def cut(given: ModelCut) -> list[Any]:
        member = points.place(proof.points[given.member]) if proof.points else given.member
        return [given.goal, member, given.dual_point.tolist(), anchors.place(given.anchor)]

    def weighting(given: Weighting) -> dict[str, Any]:
        return {"cuts": list(map(cuts.place, given.cuts)), "weights": given.weights.tolist()}

    points, anchors = _Listing(point), _Listing(packed)
    cuts, weightings, steps = _Listing(cut), _Listing(weighting), list[Any]()
    for node in depth_first(proof.root):
        if not node.halves:
            (step,) = node.steps
            assert isinstance(step, WeightedBound)
            steps.append(["leaf", weightings.place(step.weighting), step.loss])
        elif node.split is not None:  # a family of policies has a leaf for each, and no split
            kind = "actions" if isinstance(node.split, ActionSplit) else "probability"
            steps.append([kind, *node.split])
    return {
        "kind": "models",
        "parameters": points.records,
        "cuts": cuts.records,
        "anchors": anchors.records,
        "weightings": weightings.records,
        "cutoff": None if proof.cutoff == math.inf else proof.cutoff,
        "steps": steps,
    }
