"""Writes the case studies' synthetic tables: python models/make_tables.py"""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
KEYS = ["state", "action", "next_state", "probability"]


def pump_logs(weeks: int = 6000) -> pd.DataFrame:
    """Operators who try everything now and then, on the pump of pump.csv."""
    table, random = pd.read_csv(HERE / "maintenance/pump.csv"), np.random.default_rng(0)
    rows = dict(list(table.groupby(["state", "action"])))
    state, lines = "new", []
    for _ in range(weeks):
        action = random.choice([a for s, a in rows if s == state])
        row = rows[state, action]
        lines.append(row.index[random.choice(len(row), p=row.probability)])
        state = table.next_state[lines[-1]]
    return table.loc[lines].drop(columns="probability")


def treatment() -> pd.DataFrame:
    """Invented numbers, of no clinical meaning. A stronger dose works better, and harms more."""
    stages = ["remission", "mild", "moderate", "severe", "refractory"]
    quality = {"remission": 1.0, "mild": 0.85, "moderate": 0.6, "severe": 0.35}
    doses = {
        "pause": (0.03, 0.30, 0.0),
        "low dose": (0.25, 0.15, 0.04),
        "high dose": (0.50, 0.06, 0.18),
    }
    lines = []
    for place, stage in enumerate(stages[:-1]):
        for dose, (better, worse, harm) in doses.items():
            moves = {
                stages[max(place - 1, 0)]: 0.0,
                stage: 0.0,
                stages[place + 1]: worse / (3 if place == 0 else 1),
            }
            moves[stages[max(place - 1, 0)]] += better
            moves[stage] += 1 - sum(moves.values())
            for target, chance in moves.items():
                lines.append(
                    (
                        stage,
                        dose,
                        target,
                        round(chance, 6),
                        quality[stage],
                        round(harm * (1 + place / 2), 3),
                    )
                )
    return pd.DataFrame(lines, columns=[*KEYS, "quality", "toxicity"])


def admission(room: int = 6) -> pd.DataFrame:
    """Each step brings one event. An urgent job is always let in, unless the queue is full."""
    lines = []
    for length in range(room + 1):
        full, waiting = length == room, 0.05 * length
        for action in ["refuse"] + ["admit"] * (not full):
            let_in = action == "admit"
            events = [
                (length + (not full), 0.2, 2 * (not full), 1, int(full)),  # an urgent job
                (length + let_in, 0.35, 3 * let_in, 0, 0),  # a routine one
                (max(length - 1, 0), 0.45, 0, 0, 0),  # a service ends
            ]
            for target, chance, fee, urgent, blocked in events:
                lines.append(
                    (length, action, target, chance, round(fee - waiting, 2), urgent, blocked)
                )
    return pd.DataFrame(lines, columns=[*KEYS, "profit", "urgent", "blocked"])


def river(length: int = 6) -> pd.DataFrame:
    """Swimming upstream is slow and tiring, and the prize is at the top."""
    lines = []
    for place in range(length):
        below, above = max(place - 1, 0), min(place + 1, length - 1)
        lines.append((place, "drift", below, 1.0, 0.05 * (place == 0), 0))
        for target, chance in ((above, 0.5), (place, 0.4), (below, 0.1)):
            lines.append(
                (
                    place,
                    "swim",
                    target,
                    chance,
                    1.0 * (place == length - 1),
                    1 + 0.5 * (0 < place < length - 1),
                )
            )
    return pd.DataFrame(lines, columns=[*KEYS, "reward", "effort"])


def rooms() -> pd.DataFrame:
    """A patrol through five rooms, whose doors sometimes stick."""
    doors = {
        "hall": ["lab", "store"],
        "lab": ["hall", "vault"],
        "store": ["hall", "yard"],
        "vault": ["lab"],
        "yard": ["store"],
    }
    lines = []
    for room, others in doors.items():
        for other in others:
            share = 0.2 / len(others)
            lines += [
                (room, f"to {other}", other, 0.8, share),
                (room, f"to {other}", room, 0.2, share),
            ]
    return pd.DataFrame(lines, columns=[*KEYS, "demonstration"])


TABLES = {
    "maintenance/logs.csv": pump_logs,
    "treatment/therapy.csv": treatment,
    "queue/admission.csv": admission,
    "river/river.csv": river,
    "exploration/rooms.csv": rooms,
}

if __name__ == "__main__":
    for name, make in TABLES.items():
        make().to_csv(HERE / name, index=False, lineterminator="\n")
