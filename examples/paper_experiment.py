"""The paper's exploration experiment, and vertex descent's error beside 1/k.

Usage: python examples/paper_experiment.py [FIGURE.png [SHARE]]
A SHARE such as 0.1 shortens every run, for a quick look.
"""

import sys
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

import rgu_opt as rgu

MODELS = Path(__file__).resolve().parents[1] / "models/paper"
SHARE = float(sys.argv[2]) if len(sys.argv) > 2 else 1.0
published = rgu.DescentAscent.published
RUNS = {
    "exact gradients": published(),
    "published batches": published(sampled=True),
    "larger batches, with a baseline": published(
        sampling=rgu.Sampling(300, 300, 100),
        first_rounds=200,
        first_steps=1,
        second_rounds=60,
        second_steps=5,
    ),
}


def shortened(method, *counts):
    return replace(method, **{name: round(SHARE * getattr(method, name)) for name in counts})


figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subplots(1, 2)
problem = rgu.load(MODELS / "exploration.toml")
histories = {
    name: problem.solve(
        method=shortened(method, "first_rounds", "second_rounds"), gap=1e-3, time_limit=None
    ).history
    for name, method in RUNS.items()
}
# Exact gradients draw no samples, and are plotted where the published run draws its own.
histories["exact gradients"]["samples"] = histories["published batches"].samples
for name, history in histories.items():
    (line,) = left.semilogy(history.samples / 1e6, history.progress_norm, label=name)
    left.axvline(history.samples[history.phase == 1].max() / 1e6, color=line.get_color(), ls=":")
    print(
        f"{name}: progress norm {history.progress_norm.iloc[0]:.2g} to "
        f"{history.progress_norm.iloc[-1]:.2g} in {history.samples.max():,} samples"
    )
left.set(
    xlabel="million samples (dotted: phase II begins)",
    ylabel="progress norm",
    title="Descent-ascent",
)
left.legend()

problem = rgu.load(MODELS / "entropy_robust.toml")
optimum = problem.solve().attained
for direction, steps in (
    ("cvxpy", "schedule"),
    ("subgradient", "schedule"),
    ("subgradient", "line-search"),
):
    method = shortened(rgu.VertexDescent(direction=direction, steps=steps), "iterations")
    history = problem.solve(method=method).history
    error, k = history.worst_found.cummin() - optimum, history.iteration + 1
    right.loglog(k, error, label=f"{direction}, {steps}")
    print(
        f"vertex descent, {direction}, {steps}: error {error.iloc[-1]:.1e} after {k.max()} "
        "iterations"
    )
right.loglog([1, 500], [error[0], error[0] / 500], "k:", label="1/k")
right.set(xlabel="iteration k", ylabel="error", title="Vertex descent")
right.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "paper_experiment.png", dpi=100)
