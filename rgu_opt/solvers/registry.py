"""The methods by name, and the choice among them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rgu_opt.problem.instance import Instance
from rgu_opt.solvers.method import Method, check_applies
from rgu_opt.solvers.paper.descent_ascent.method import DescentAscent
from rgu_opt.solvers.paper.descent_ascent.sampling import Sampling
from rgu_opt.solvers.paper.vertex_descent.method import VertexDescent
from rgu_opt.solvers.plan import ConvexProgram, DynamicProgramming, Global, LocalSearch, best_method
from rgu_opt.solvers.pyomo_solver.method import Pyomo
from rgu_opt.support.errors import InputError, suggestion

METHODS: dict[str, Any] = {
    method.name: method
    for method in (
        DynamicProgramming,
        ConvexProgram,
        LocalSearch,
        Global,
        Pyomo,
        VertexDescent,
        DescentAscent,
    )
}


def configured(name: object, settings: Mapping[str, Any]) -> Method:
    """A method from its name. The settings of `Sampling` may stand among its own."""
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"unknown method {name!r}. {suggestion(str(name), ['auto', *METHODS])}")
    keys = [field.name for field in fields(METHODS[name])]
    nested = [field.name for field in fields(Sampling)] if "sampling" in keys else []
    for key in settings:
        if key not in keys + nested:
            raise InputError(f"{name} has no setting {key!r}. {suggestion(key, keys + nested)}")
    given = {key: value for key, value in settings.items() if key in keys}
    sampling = {key: value for key, value in settings.items() if key in nested}
    if sampling or given.get("sampling") is True:
        given["sampling"] = Sampling(**sampling)
    return METHODS[name](**given)


def choose(method: str | Method, instance: Instance) -> Method:
    """The method that the user named or gave, once it is known to apply."""
    if method == "auto":
        method = best_method(instance)
    elif instance.tails is not None:
        raise InputError('the tail of a total has one method. Use "auto".')
    elif instance.is_optimistic:
        raise InputError('nature="best" has one method. Use "auto".')
    elif not isinstance(method, Method):
        method = configured(method, {})
    check_applies(method, instance)
    return method
