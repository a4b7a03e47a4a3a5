"""Every name that `import rgu_opt` offers. Each one is a promise: add them sparingly."""

from rgu_opt.api.loading import load
from rgu_opt.api.mdp import MDP
from rgu_opt.api.polyhedra import Polyhedron, Vertices
from rgu_opt.api.problem import Problem
from rgu_opt.api.solution import Solution
from rgu_opt.api.verification import verify
from rgu_opt.dynamics.description import Substep
from rgu_opt.dynamics.empirical import Empirical
from rgu_opt.model.formula import Parameter
from rgu_opt.policies.classes import Adaptive, Family, Monotone, Tied
from rgu_opt.policies.policy import Policy
from rgu_opt.sets.affine import AffineKernel
from rgu_opt.sets.band import Band
from rgu_opt.sets.contamination import Contamination
from rgu_opt.sets.declared import ConvexSet, Declared
from rgu_opt.sets.interval import Interval
from rgu_opt.sets.kl import KL
from rgu_opt.sets.l1 import L1
from rgu_opt.sets.l2 import L2
from rgu_opt.sets.likelihood import Likelihood
from rgu_opt.sets.linf import Linf
from rgu_opt.sets.models import Models
from rgu_opt.sets.parameters import Parameters
from rgu_opt.sets.per_state import PerState
from rgu_opt.sets.scenarios import Scenarios
from rgu_opt.sets.shared import Shared
from rgu_opt.solvers.paper.descent_ascent.method import DescentAscent
from rgu_opt.solvers.paper.descent_ascent.sampling import Sampling
from rgu_opt.solvers.paper.parameters import FeaturePolicy
from rgu_opt.solvers.paper.vertex_descent.method import VertexDescent
from rgu_opt.solvers.plan import Global, LocalSearch
from rgu_opt.solvers.pyomo_solver.method import Pyomo
from rgu_opt.studies import plot
from rgu_opt.studies.breaking import breaking_radius
from rgu_opt.studies.fitting import fit
from rgu_opt.studies.improvement.from_log import improve
from rgu_opt.studies.reporting import report
from rgu_opt.studies.simulation.steps import simulate
from rgu_opt.studies.sweeping import sweep
from rgu_opt.support.errors import InputError, ModelWarning
from rgu_opt.terms.composition import maximum, minimum, pos, square
from rgu_opt.terms.custom import Convex
from rgu_opt.terms.entropy import kl_to, policy_entropy, state_entropy
from rgu_opt.terms.expression import absolute as abs
from rgu_opt.terms.linear import per_step, per_time, probability, total
from rgu_opt.terms.tails import cvar, excess, quantile

__all__ = [
    "KL",
    "L1",
    "L2",
    "MDP",
    "Adaptive",
    "AffineKernel",
    "Band",
    "Contamination",
    "Convex",
    "ConvexSet",
    "Declared",
    "DescentAscent",
    "Empirical",
    "Family",
    "FeaturePolicy",
    "Global",
    "InputError",
    "Interval",
    "Likelihood",
    "Linf",
    "LocalSearch",
    "ModelWarning",
    "Models",
    "Monotone",
    "Parameter",
    "Parameters",
    "PerState",
    "Policy",
    "Polyhedron",
    "Problem",
    "Pyomo",
    "Sampling",
    "Scenarios",
    "Shared",
    "Solution",
    "Substep",
    "Tied",
    "VertexDescent",
    "Vertices",
    "abs",
    "breaking_radius",
    "cvar",
    "excess",
    "fit",
    "improve",
    "kl_to",
    "load",
    "maximum",
    "minimum",
    "per_step",
    "per_time",
    "plot",
    "policy_entropy",
    "pos",
    "probability",
    "quantile",
    "report",
    "simulate",
    "square",
    "state_entropy",
    "sweep",
    "total",
    "verify",
]
