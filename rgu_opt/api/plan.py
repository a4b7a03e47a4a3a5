"""The plan of a solve, as users read it."""

import textwrap
from collections.abc import Iterable, Iterator

from rgu_opt.problem.description import covered_words
from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.method import Method
from rgu_opt.solvers.plan import DIAGNOSIS, PREPARATION, stages_for
from rgu_opt.solvers.run import method_name
from rgu_opt.solvers.stage import Stage


class Plan:
    """What `solve` would do, and why. Print it."""

    def __init__(self, instance: Instance, method: Method) -> None:
        stages = [*PREPARATION, *stages_for(instance, method), *DIAGNOSIS]
        reasons = [(stage, stage.declines(instance)) for stage in stages]
        self._instance = instance
        self._running = [stage for stage, reason in reasons if reason is None]
        self.method: str = method_name(instance, method)
        """The name that the solution's `method` would have."""
        self.stages: list[str] = [stage.name for stage in self._running]
        """The stages in their order. Once the gap is met, only those run that finish the result."""
        self.declined: dict[str, str] = {s.name: why for s, why in reasons if why is not None}
        """The method's other stages, each with the reason why it does not suit this problem."""

    def __repr__(self) -> str:
        instance, model = self._instance, self._instance.model
        size = f"{model.state_count:,} states and {model.entry_count:,} transitions"
        size += f" in each of {len(instance.by_period):,} periods" * bool(instance.by_period)
        changes = [
            reduction.purpose for reduction in instance.formulation.reductions if reduction.purpose
        ]
        head = f'The method "{self.method}" searches among {covered_words(instance)}.'
        parts = [
            textwrap.fill(f"{head} The model that it solves has {size}.", 96),
            _listed("Reductions", (("-", change) for change in changes)),
            _listed("Stages, in their order", self._stage_lines()),
            "* These take turns, in rounds of growing work."
            * any(stage.takes_turns for stage in self._running),
            _listed("Left out", (("-", f"{name}: {why}.") for name, why in self.declined.items())),
        ]
        return "\n\n".join(filter(None, parts))

    def _stage_lines(self) -> Iterator[tuple[str, str]]:
        seen = set()
        for place, stage in enumerate(self._running, 1):
            again = stage.name in seen
            mark = f"{place}{'*' if stage.takes_turns else '.'}"
            yield mark, f"{stage.name}, again." if again else _described(stage)
            seen.add(stage.name)


def _described(stage: Stage) -> str:
    inner = ", ".join(dict.fromkeys(inner.name for inner in stage.inner))
    return f"{stage.name}: {stage.purpose}" + f" Its stages: {inner}." * bool(inner)


def _listed(title: str, items: Iterable[tuple[str, str]]) -> str:
    lines = [
        textwrap.fill(text, 96, initial_indent=f"{mark:>4} ", subsequent_indent=" " * 5)
        for mark, text in items
    ]
    return "\n".join([title, *lines]) if lines else ""
