"""The public ICU-Sepsis model: python examples/sepsis.py icu-sepsis-csv-tables.tar.gz

The archive is published, under the MIT licence, in the repository icu-sepsis/icu-sepsis (Choudhary,
Gupta and Thomas, 2024). It is a benchmark for algorithms, and no guide to treatment.
"""

import sys
import tarfile
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

import rgu_opt as rgu

RADII = 0.0, 0.005, 0.01, 0.02, 0.05

if len(sys.argv) != 2:
    sys.exit(__doc__)
with tarfile.open(sys.argv[1]) as archive:
    members = {PurePosixPath(member.name).name: member for member in archive}
    moves, reward, start, clinicians = (
        pd.read_csv(archive.extractfile(members[f"{name}.csv"]), header=None).to_numpy()
        for name in (
            "transitionFunction",
            "rewardFunction",
            "initialStateDistribution",
            "expertPolicy",
        )
    )
    listed = archive.extractfile(members["admissibleActions.txt"]).readlines()[1:]

states, actions = clinicians.shape
admissible = np.array([np.isin(range(actions), list(map(int, line.split()))) for line in listed])
died, survived, ended = range(states - 3, states)
mdp = rgu.MDP.from_arrays(
    moves.reshape(states, actions, states),
    {"survival": np.broadcast_to(reward, (states, actions, states))},
    discount=1,
    initial=start[0],
    available=admissible,
    terminal=[died, survived, ended],
)
# An action seen too seldom to be admissible acts as a uniform choice among the admissible ones.
rare = (clinicians * ~admissible).sum(axis=1, keepdims=True)
clinicians = admissible * (clinicians + rare / admissible.sum(axis=1, keepdims=True))

rows = {}
for radius in RADII:
    ambiguity = rgu.L1(radius, "sa") if radius else None
    problem = rgu.Problem(mdp, maximize="probability(survival)", ambiguity=ambiguity)
    best = problem.solve()
    rows[radius] = {"best policy": best.value, "clinicians": problem.evaluate(clinicians).value}
table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("L1 radius")
table["gain"] = table["best policy"] - table["clinicians"]
table["gain over the estimate"] = table["best policy"] - table["clinicians"].iloc[0]
print("The chance of survival that each policy guarantees:")
print(table.to_string(float_format="{:.6f}".format))
