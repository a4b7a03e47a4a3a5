"""Two-phase descent-ascent, with the policy's parameters theta and the kernel's xi.

    phase I,  K times:   theta <- theta_0, then T steps  theta <- project(theta - alpha g_theta);
                         one step  xi <- project(xi + beta g_xi)
    phase II, K' times:  xi <- anchor;
                         T' steps  xi <- project(xi + a (g_xi - 2 L (xi - anchor)));
                         one step  theta <- project(theta - b g_theta)

The anchor is drawn from the kernels of phase I.
Reference: Chen, Wen, Hu and Huang, NeurIPS 2024, Algorithm 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rgu_opt.bellman.gradients import Gradient
from rgu_opt.bellman.operator import Bellman
from rgu_opt.linalg.chain import Chain
from rgu_opt.model.checks import check_choice, whole_number
from rgu_opt.oracles.affine import AffineNature
from rgu_opt.oracles.nature import RectangularNature
from rgu_opt.policies.parameterisation import Parameterisation
from rgu_opt.problem.building import with_all_successors
from rgu_opt.solvers.method import DISCOUNTED, NO_CLASS, RANDOMISED
from rgu_opt.solvers.paper.descent_ascent.natures import KernelGradients, ModelGradients
from rgu_opt.solvers.paper.descent_ascent.sampling import Sampler, Sampling
from rgu_opt.solvers.paper.descent_ascent.stepping import Stepper
from rgu_opt.solvers.paper.gradient_method import GradientMethod, Iterates, check_positive
from rgu_opt.solvers.paper.parameters import (
    DirectPolicy,
    FeaturePolicy,
    SoftmaxPolicy,
    feature_matrix,
)
from rgu_opt.solvers.paper.settings import TUNING
from rgu_opt.solvers.scoring.ascent import ascend, respond_to
from rgu_opt.solvers.scoring.parametric import ParameterAscent
from rgu_opt.solvers.search import Search
from rgu_opt.support.arrays import Floats
from rgu_opt.support.clock import Clock
from rgu_opt.support.errors import InputError


@dataclass(frozen=True)
class DescentAscent(GradientMethod):
    """The paper's symbols are in the comments. A step or weight of None is set automatically."""

    policy: Literal["direct", "softmax"] | FeaturePolicy = "direct"
    sampling: Sampling | None = None  # None: exact gradients
    first_rounds: int = 40  # K
    first_steps: int = 15  # T
    first_policy_step: float | None = None  # alpha
    first_kernel_step: float | None = None  # beta
    second_rounds: int = 400  # K'
    second_steps: int = 10  # T'
    second_kernel_step: float | None = None  # a
    second_policy_step: float | None = None  # b
    proximal_weight: float | None = None  # L
    box: float = 20.0  # R, for softmax parameters
    penalty: float = 10.0  # of a squared violation, with each goal scaled to a range of 1
    keep: Literal["best", "last", "drawn"] = "best"

    name = "descent-ascent"
    _requirements = NO_CLASS, DISCOUNTED, RANDOMISED

    def __post_init__(self) -> None:
        if not isinstance(self.policy, FeaturePolicy):
            check_choice("policy", self.policy, ("direct", "softmax"))
        if not isinstance(self.sampling, Sampling | None):
            raise InputError("sampling must be None, for exact gradients, or Sampling(...).")
        check_choice("keep", self.keep, ("best", "last", "drawn"))
        for name, value in vars(self).items():
            if name.endswith(("_rounds", "_steps")):
                whole_number(value, name, 1)
            elif name in ("box", "penalty") or (
                name.endswith(("_step", "_weight")) and value is not None
            ):
                check_positive(name, value)

    @classmethod
    def published(cls, sampled: bool = False, **changes: Any) -> DescentAscent:
        """The settings of the paper's experiment, for gradients with their factor 1 - discount."""
        settings: dict[str, Any] = {
            "sampling": Sampling(15, 10, 100, baseline=False) if sampled else None,
            "first_rounds": 200,
            "first_steps": 25,
            "second_rounds": 300,
            "second_steps": 25,
            "first_policy_step": 0.04,
            "first_kernel_step": 0.02,
            "proximal_weight": 1.0,
            "second_kernel_step": 0.04,
            "second_policy_step": 0.04,
        }
        return cls(**settings | changes)

    def _descend(self, search: Search, start: Floats, clock: Clock) -> Floats:
        game = _Game(self, search, start)
        game.second_phase(*game.first_phase(clock.share(TUNING.first_phase_share)), clock)
        iterates = game.iterates
        return {"best": iterates.best, "last": iterates.last, "drawn": game.drawn}[self.keep]


class _Game:
    """Each goal has a kernel of its own. Constraints enter by an augmented Lagrangian."""

    def __init__(self, settings: DescentAscent, search: Search, start: Floats) -> None:
        instance = with_all_successors(search.instance)
        self._settings, self._random, self._goals = settings, search.random, instance.goals
        self._nature, model = instance.nature, instance.model
        self._bellman = Bellman(self._nature) if instance.rectangular else None
        self._policies: Parameterisation = DirectPolicy(model, start)
        if (kind := settings.policy) != "direct":
            features = feature_matrix(kind, model) if isinstance(kind, FeaturePolicy) else None
            self._policies = SoftmaxPolicy(model, start, settings.box, features)
        self._natures: list[KernelGradients | ModelGradients]
        if isinstance(self._nature, RectangularNature | AffineNature):
            sampling = settings.sampling
            sampler = None if sampling is None else Sampler(model, sampling, search.random)
            shared = self._nature.parameterisation(), Chain(model), sampler
            self._natures = [KernelGradients(goal, *shared) for goal in self._goals]
        else:
            self._natures = [
                ModelGradients(search, goal, settings.sampling) for goal in self._goals
            ]
        self._kernels = [nature.parameters for nature in self._natures]
        self._samplers = {sampler for nature in self._natures for sampler in nature.samplers}
        self._limits = np.array([goal.limit for goal in instance.constraints])
        self._stiffness = settings.penalty * search.scales.units[0] / search.scales.units[1:] ** 2
        self._prices = np.zeros(len(instance.constraints))
        self.drawn = self._policies.probabilities(self._policies.start)
        self.iterates = Iterates(search, self.drawn)

    def _gradient(self, goal: int, theta: Floats, xi: Floats, exact: bool = False) -> Gradient:
        return self._natures[goal].at(self._policies.probabilities(theta), xi, exact)

    def _weights(self, levels: Any) -> Floats:
        violation = np.asarray(levels)[1:] - self._limits
        return np.concatenate(([1.0], np.maximum(self._prices + self._stiffness * violation, 0.0)))

    def _policy_slope(self, theta: Floats, gradients: list[Gradient]) -> Floats:
        weights = self._weights([gradient.value for gradient in gradients])
        return self._policies.pull_back(
            theta, weights @ [gradient.policy for gradient in gradients]
        )

    def _descent(self, theta: Floats, xis: list[Floats]) -> Floats:
        return -self._policy_slope(
            theta, [self._gradient(k, theta, xi) for k, xi in enumerate(xis)]
        )

    def _ascent(self, goal: int, theta: Floats, xi: Floats) -> Floats:
        return self._kernels[goal].pull_back(xi, self._gradient(goal, theta, xi).kernel)

    def first_phase(self, clock: Clock) -> tuple[Floats, list[Floats]]:
        """Nature climbs against a policy that answers her afresh. Returns a drawn iterate."""
        settings, xis = self._settings, [kernel.start for kernel in self._kernels]
        climbers = [
            Stepper(kernel, settings.first_kernel_step, TUNING.outer_step)
            for kernel in self._kernels
        ]
        for turn in range(settings.first_rounds):
            theta, stepper = (
                self._policies.start,
                Stepper(self._policies, settings.first_policy_step),
            )
            for _ in range(settings.first_steps):
                theta = stepper.along(theta, self._descent(theta, xis))
                if clock.expired:
                    break
            if self._random.integers(turn + 1) == 0:
                drawn = theta, xis
            following = [
                climbers[k].along(xi, self._ascent(k, theta, xi)) for k, xi in enumerate(xis)
            ]
            self._record(1, theta, xis, stepper.size, climbers[0].size, clock)
            xis = following
            if clock.expired:
                break
        return drawn

    def second_phase(self, theta: Floats, anchors: list[Floats], clock: Clock) -> None:
        """The policy descends against a nature who answers it afresh, near her anchor."""
        settings = self._settings
        if settings.sampling is not None:
            for sampler in self._samplers:
                sampler.batch = settings.sampling.second_batch
        stepper = Stepper(self._policies, settings.second_policy_step, TUNING.outer_step)
        for turn in range(settings.second_rounds):
            xis, sizes = zip(
                *(self._answer(k, theta, xi, clock) for k, xi in enumerate(anchors)), strict=True
            )
            following = stepper.along(theta, self._descent(theta, list(xis)))
            levels = self._record(2, theta, list(xis), stepper.size, sizes[0], clock)
            self._prices += TUNING.price_step * (self._weights(levels)[1:] - self._prices)
            if self._random.integers(turn + 1) == 0:
                self.drawn = self.iterates.last
            theta = following
            if clock.expired:
                break

    def _answer(
        self, goal: int, theta: Floats, anchor: Floats, clock: Clock
    ) -> tuple[Floats, float]:
        settings, xi = self._settings, anchor
        stepper, weight = (
            Stepper(self._kernels[goal], settings.second_kernel_step, TUNING.inner_kernel_step),
            settings.proximal_weight,
        )
        for _ in range(settings.second_steps):
            slope = self._ascent(goal, theta, xi)
            weight = weight or TUNING.proximal_weight * float(np.linalg.norm(slope)) / (
                self._kernels[goal].stride or 1.0
            )
            xi = stepper.along(xi, slope - 2 * weight * (xi - anchor))
            if clock.expired:
                break
        return xi, stepper.size

    def _record(
        self, phase: int, theta: Floats, xis: list[Floats], down: float, up: float, clock: Clock
    ) -> Floats:
        """Measure an iterate with exact gradients. Returns each goal's worst level found."""
        down = self._settings.second_policy_step or down or 1.0
        up = self._settings.second_kernel_step or up or 1.0
        gradients = [self._gradient(k, theta, xi, exact=True) for k, xi in enumerate(xis)]
        moves = [
            (theta - self._policies.project(theta - down * self._policy_slope(theta, gradients)))
            / down
        ]
        for kernels, xi, gradient in zip(self._kernels, xis, gradients, strict=True):
            ahead = kernels.project(xi + up * kernels.pull_back(xi, gradient.kernel))
            moves.append((ahead - xi) / up)
        policy = self._policies.probabilities(theta)
        levels = np.array([self._worst(k, policy, xi, clock) for k, xi in enumerate(xis)])
        self.iterates.add(
            policy,
            levels,
            phase=phase,
            samples=sum(sampler.samples for sampler in self._samplers),
            objective=self._goals[0].sign * gradients[0].value,
            progress_norm=math.hypot(*map(np.linalg.norm, moves)),
        )
        return levels

    def _worst(self, goal: int, policy: Floats, xi: Floats, clock: Clock) -> float:
        bellman, function = self._bellman, self._goals[goal].function
        if isinstance(nature := self._natures[goal], ModelGradients):
            return nature.worst(policy)
        if bellman is None:
            assert isinstance(self._nature, AffineNature)
            ascent = ParameterAscent(self._nature.parameters, self._goals[goal], policy)
            return ascent.run(xi, clock)[0]
        kernel = bellman.center._replace(probability=xi)
        tangent = function.tangent_at(bellman.occupancy(policy, kernel))
        if function.as_linear():
            return respond_to(bellman, function, policy, tangent, clock).value
        worst = respond_to(bellman, function, policy, tangent, clock, gap=TUNING.ranking_gap)
        if goal == 0 and self.iterates.beats(worst.value):
            return worst.value
        return ascend(bellman, function, worst, clock, TUNING.ranking_gap).value
