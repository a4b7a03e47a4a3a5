"""A year of dosing under a toxicity limit, with and without randomisation. It is synthetic."""

from comparison import MODELS, compare_file

import rgu_opt as rgu

compare_file("Treatment", "treatment/therapy.toml")
protocol = rgu.load(MODELS / "treatment/therapy.toml").solve(deterministic=True, gap=1e-3)
print(f"The best fixed protocol guarantees {protocol.value:.4g}. By month:")
print(protocol.policy.to_frame().pivot(index="period", columns="state", values="action"))
