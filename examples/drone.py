"""Routing a drone on a synthetic map, with a limit on the chance of passing over the school."""

import networkx as nx
import pandas as pd
from comparison import MODELS, compare

import rgu_opt as rgu

roads = nx.from_pandas_edgelist(pd.read_csv(MODELS / "drone/map.csv"), "from", "to", "minutes")
roads.nodes["school"]["overflight"] = 1.0
mdp = rgu.MDP.from_networkx(roads, discount=1, initial={"depot": 1}, terminal=["clinic"], slip=0.05)

limit = {"overflight": "probability(overflight) <= 0.2"}
goals = {"minimize": "total(minutes)", "subject_to": limit}
wind = rgu.L1(0.1)
compare("Drone", rgu.Problem(mdp, ambiguity=wind, **goals), rgu.Problem(mdp, **goals))
