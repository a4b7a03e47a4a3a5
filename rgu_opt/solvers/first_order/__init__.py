"""Local search by first-order models of the goals, under any set and within any class."""
