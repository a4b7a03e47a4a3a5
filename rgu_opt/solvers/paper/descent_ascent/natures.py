"""Nature's side of descent-ascent, for one goal: her parameters, and the gradients in them."""

import numpy as np

from rgu_opt.bellman.gradients import Gradient, exact_gradient
from rgu_opt.linalg.chain import Chain
from rgu_opt.oracles.compiled.projection import onto_box
from rgu_opt.policies.parameterisation import Parameterisation
from rgu_opt.problem.goals import Goal
from rgu_opt.problem.members import goal_in
from rgu_opt.solvers.paper.descent_ascent.sampling import Sampler, Sampling
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats


class KernelGradients:
    """Nature chooses one kernel."""

    def __init__(
        self, goal: Goal, kernels: Parameterisation, chain: Chain, sampler: Sampler | None
    ) -> None:
        self._function, self._chain, self.parameters = goal.function, chain, kernels
        self.samplers = [] if sampler is None else [sampler]

    def at(self, policy: Floats, point: Floats, exact: bool) -> Gradient:
        kernel = self.parameters.probabilities(point)
        if exact or not self.samplers:
            return exact_gradient(self._chain, self._function, policy, kernel)
        return self.samplers[0].gradient(self._function, policy, kernel)


class _ModelWeights(Parameterisation):
    def __init__(self, caps: Floats) -> None:
        self._caps, self.start = caps, caps / caps.sum()
        self.stride = float(np.sqrt(caps.max())) * bool(caps.sum() > 1 + 1e-9)

    def probabilities(self, parameters: Floats) -> Floats:
        return parameters

    def pull_back(self, parameters: Floats, gradient: Floats) -> Floats:
        return gradient - gradient.mean()

    def project(self, parameters: Floats) -> Floats:
        if not self.stride:
            return self.start
        return onto_box(parameters, 0 * parameters, self._caps, np.array([0, len(parameters)]))


class ModelGradients:
    """Nature chooses weights on a set of models, within the caps of the goal's risk."""

    def __init__(self, search: Search, goal: Goal, sampling: Sampling | None) -> None:
        instance, count = search.instance, len(search.instance.model_names or ())
        self._goals = [goal_in(instance, goal, member) for member in range(count)]
        self._chains, self._risk = [Chain(goal.model) for goal in self._goals], goal.risk
        self._offsets = np.zeros(count)
        if goal.risk.is_regret:
            self._offsets = np.nan_to_num(search.shared.own_ranges()[0], neginf=0.0)
        self.parameters = _ModelWeights(goal.risk.caps(count))
        self.samplers = [
            Sampler(goal.model, sampling, search.random) for goal in self._goals if sampling
        ]

    def at(self, policy: Floats, point: Floats, exact: bool) -> Gradient:
        found = [
            exact_gradient(self._chains[k], goal.function, policy, goal.model.probability)
            if exact or not self.samplers
            else self.samplers[k].gradient(goal.function, policy, goal.model.probability)
            for k, goal in enumerate(self._goals)
        ]
        levels = np.array([gradient.value for gradient in found]) - self._offsets
        return Gradient(
            float(point @ levels), point @ [gradient.policy for gradient in found], levels
        )

    def worst(self, policy: Floats) -> float:
        return self._risk.of(self.at(policy, self.parameters.start, True).kernel)
