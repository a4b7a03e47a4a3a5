"""Convex functions of the occupancy measure, and the expressions that users write them in."""
