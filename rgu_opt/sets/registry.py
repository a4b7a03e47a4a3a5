"""The sets that a model file can name."""

from rgu_opt.model.mdp import Model
from rgu_opt.sets.band import Band
from rgu_opt.sets.base import AmbiguitySet
from rgu_opt.sets.contamination import Contamination
from rgu_opt.sets.interval import Interval
from rgu_opt.sets.kl import KL
from rgu_opt.sets.l1 import L1
from rgu_opt.sets.l2 import L2
from rgu_opt.sets.likelihood import Likelihood
from rgu_opt.sets.linf import Linf
from rgu_opt.sets.models import Models
from rgu_opt.sets.nominal import Nominal
from rgu_opt.sets.parameters import Parameters
from rgu_opt.sets.scenarios import Scenarios

SETS: dict[str, type[AmbiguitySet]] = {
    "none": Nominal,
    "l1": L1,
    "l2": L2,
    "linf": Linf,
    "kl": KL,
    "likelihood": Likelihood,
    "band": Band,
    "interval": Interval,
    "contamination": Contamination,
    "scenarios": Scenarios,
    "models": Models,
    "parameters": Parameters,
}


def implied_set(model: Model) -> str | None:
    """The set that a table's own columns describe."""
    if any(stage.formulas for stage in model.distinct_stages):
        return "parameters"
    if model.scenarios is not None:
        return "scenarios"
    return None if model.lower is None else "interval"
