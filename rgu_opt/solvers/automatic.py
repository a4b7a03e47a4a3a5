"""The method that proves most."""

from rgu_opt.problem import Instance
from rgu_opt.solvers.convex import ConvexProgram
from rgu_opt.solvers.dynamic_programming import DynamicProgramming
from rgu_opt.solvers.global_solver.method import Global
from rgu_opt.solvers.method import Method


def best_method(instance: Instance) -> Method:
    if instance.is_dynamic_program:
        return DynamicProgramming()
    return ConvexProgram() if instance.is_convex else Global()
